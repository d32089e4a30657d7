"""What `audit` prints without --json."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

_NAMES_SHOWN = 5


def describe(summary: Mapping[str, Any], writing: bool) -> str:
    items, task = summary["items"], summary["task"]
    lines = [line for finding in summary["findings"] for line in _finding(finding, task)]
    lines += summary["notes"]
    if unchecked := [item for item in items if item["unchecked"]]:
        first = f"{unchecked[0]['name']}: {unchecked[0]['unchecked']}"
        lines.append(f"Not fully checked, and so not kept: {len(unchecked)}. The first is {first}")
    if tried := [item["oracle"] for item in items if item["oracle"] is not None]:
        lines.append(f"The oracle passes {sum(tried)} of {len(tried)} within two attempts.")
    if summary["path"]:
        kept = f"Kept {summary['kept']} of {len(items)}."
        lines.append(f"{kept} The TASK to train on is {summary['kept_task']}")
    elif writing:
        lines.append("Nothing is written." if summary["kept"] else "Nothing is kept or written.")
    counts = Counter(item["verdict"] or "without a verdict" for item in items)
    each = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    return "\n".join([*lines, f"{summary['verdict'] or 'No verdict'}: {task} ({each})"])


def _finding(finding: Mapping[str, Any], task: str) -> Iterator[str]:
    names = finding["items"]
    more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
    where = ", ".join(names[:_NAMES_SHOWN]) + more or "the whole task"
    if finding["task"] != task:
        where = f"{finding['task']}, the package's own grader, which is not the one in use"
    yield f"{finding['verdict']} ({finding['probe']}): {where}"
    yield f"  {finding['detail']}"
