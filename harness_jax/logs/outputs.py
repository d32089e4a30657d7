"""An inspection as two CSV files, and as one page."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from harness_jax.formats.delimited import to_csv
from harness_jax.harness.report import excerpt
from harness_jax.logs import NOT_A_LOG
from harness_jax.logs.behaviour import FEATURES, FLAGS, LOOP, STALL, Behaviour, CallRow
from harness_jax.logs.calls import plain_output
from harness_jax.logs.inspection import Inspected, Inspection, tally
from harness_jax.logs.judging import Agreement
from harness_jax.report.data import count
from harness_jax.report.page import render
from harness_jax.report.tables import ReportTable
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import printable

PAGE_CHARS = 30_000_000  # Shared evenly by every call's words, action and result.
_CELL_CHARS = 2000

_Rows = list[Sequence[str | int]]
_PAGE = Path(__file__).with_name("web") / "inspect.html"
_STYLES = ("theme.css", "overview.css", "inspect.css")
_LISTED = 20
_ERRORS = 6
_NAMED = 5
_OPENING = 60  # Characters that instructions may share, and still look different in a list.
_MEANINGS = {
    "improved": "The score is above the best so far",
    "kept": "The score equals the best so far",
    "regressed": "The score is below the best so far",
    "error": "The call failed",
    "empty": "It should have shown something, and its result is blank",
    "unchanged": "It changed nothing, or got the same result as last time",
    "repeat": "Its command and its result are both like an earlier call's",
    "loop": f"One of {LOOP} or more repeats in a row",
    "stall": f"One of {STALL} or more calls in a row without progress",
    "useful": "It caused a gain, in an episode that failed",
}


def calls_csv(inspection: Inspection) -> str:
    rows = [
        _episode(each)
        | _call(row)
        | {f"credit_{name}": each.credit(name, row) for name in inspection.methods}
        | {"tool": row.call.tool, "exit_code": row.call.exit_code}
        for each in inspection.episodes
        for row in each.rows
    ]
    return to_csv(rows)


def episodes_csv(inspection: Inspection) -> str:
    rows = [
        _episode(each)
        | {"reward": each.log.episode.reward, "judge_passed": each.log.judged}
        | {"calls": len(each.rows), **tally([each]), **each.features}
        | {"stopped": each.log.stopped, "format": each.log.format}
        for each in inspection.episodes
    ]
    return to_csv(rows)


def _episode(each: Inspected) -> dict[str, object]:
    return {"episode": each.log.name, "task": each.log.problem.name, "passed": each.log.passed}


def _call(row: CallRow) -> dict[str, object]:
    call, effect = row.call, row.effect
    return {
        "call": row.number,
        "step": call.step + 1,
        "kind": call.kind,
        "action": excerpt(call.action, _CELL_CHARS),
        "result": call.result and excerpt(call.result, _CELL_CHARS),
        "score": call.verdict.score if call.verdict else None,
        "best_before": effect.best,
        "progress": effect.progress,
        **{name: getattr(row, name) for name in FLAGS},
        "made_pass": "\n".join(effect.made_pass),
        "broke": "\n".join(effect.broke),
        "caused_by": " ".join(map(str, effect.causes)),
    }


def render_page(inspection: Inspection, source: str, judge: str) -> str:
    """The page's HTML. `judge` names the judge, and is empty if any verdicts came with the logs."""
    episodes, chars = inspection.episodes, min(PAGE_CHARS // (3 * inspection.calls), _CELL_CHARS)
    instructions = _distinctive([each.log.problem.instruction for each in episodes])
    tables: dict[str, list[ReportTable | None]] = {
        "Calls": [_calls_table(episodes), _tools_table(episodes)],
        "Checks": [_checks_table(episodes)],
        "Judge": [_agreement_table(inspection.agreement, judge) if inspection.agreement else None],
        "Behaviour": [_behaviour_table(inspection.behaviour)],
    }
    return render(
        _PAGE,
        _STYLES,
        ("dom.js", "inspect.js"),
        source=source,
        inspection=inspection,
        chars=chars,
        counts=tally(episodes),
        erring=sum(any(row.error for row in each.rows) for each in episodes),
        errors=_commonest_errors(episodes)[:_ERRORS],
        warnings=left_out_lines(inspection),
        sections={name: [*filter(None, own)] for name, own in tables.items() if any(own)},
        data={
            "meanings": _MEANINGS,
            "methods": inspection.methods,
            "episodes": [
                _episode_json(each, instructions[each.log.problem.instruction], inspection, chars)
                for each in _worst_first(episodes)
            ],
        },
        count=count,
    )


def _worst_first(episodes: Sequence[Inspected]) -> list[Inspected]:
    """Failures, then unknown outcomes, then passes, each by how much went wrong."""

    def badness(each: Inspected) -> tuple[int, bool, int]:
        outcome = {False: 2, None: 1, True: 0}[each.log.passed]
        return outcome, bool(each.log.stopped), sum(row.went_wrong for row in each.rows)

    return sorted(episodes, key=badness, reverse=True)


def _commonest_errors(episodes: Sequence[Inspected]) -> list[tuple[str, int, int]]:
    """Each error's gist, with the numbers of calls and of episodes that have it."""
    found = [[_gist(row.error_line) for row in each.rows if row.error] for each in episodes]
    having = Counter(gist for own in found for gist in set(own))
    calls = Counter(itertools.chain(*found))
    return [(gist, number, having[gist]) for gist, number in calls.most_common()]


def _gist(line: str) -> str:
    """An error's line without the numbers and paths that set it apart from others of its kind."""
    if re.search(r"\d fail|^FAIL|AssertionError", line):
        return "Tests failed"
    return re.sub(r"(?<!Exit code )\b\d+\b", "N", re.sub(r"[\w.~-]*/[\w./-]+", "…", line))


def left_out_lines(inspection: Inspection) -> list[str]:
    """For each reason, a sentence that names what was left out for it."""
    by_reason: dict[str, list[str]] = {}
    for name, why in inspection.left_out.items():
        by_reason.setdefault(why, []).append(name)
    lines = []
    for why, names in sorted(by_reason.items(), key=lambda each: each[0] == NOT_A_LOG):
        more = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
        lines.append(printable(f"Left out {'; '.join(names[:_NAMED])}{more}: {why.rstrip('.')}."))
    if len(lines) > _LISTED:
        lines[_LISTED:] = ["More was left out, which --json lists."]
    return lines


def _distinctive(texts: Sequence[str]) -> dict[str, str]:
    """Each text without any long opening that it shares with its neighbour in sorted order."""
    ordered, shared = sorted(set(texts)), Counter[str]()
    for pair in itertools.pairwise(ordered):
        length = len(os.path.commonprefix(pair))  # noqa: RUF071
        for text in pair:
            shared[text] = max(shared[text], length if length > _OPENING else 0)
    starts = {text: text.rfind(" ", 0, max(shared[text] - 20, 0)) + 1 for text in ordered}
    return {text: "… " * bool(at) + text[at : at + 400] for text, at in starts.items()}


def _episode_json(each: Inspected, gist: str, inspection: Inspection, chars: int) -> Record:
    log, steps = each.log, each.log.episode.steps
    calls: list[Record] = []
    unshown = 0  # The first step whose words no call has shown yet.
    for row in each.rows:
        call, effect = row.call, row.effect
        said, unshown = log.said[unshown : call.step + 1], call.step + 1
        fields = {
            "said": _shown("\n".join(said), chars),
            "action": _shown(call.action, chars),
            "result": None if call.result is None else _shown(plain_output(call.result), chars),
            "marks": [*filter(None, [effect.progress]), *row.flags],
            "wrong": row.went_wrong or None,
            "gist": _gist(row.error_line) if row.error else None,
            "line": row.error_line if row.error else None,
            "exit": call.exit_code or None,
            "score": call.verdict.score if call.verdict else None,
            "passes": _shown(", ".join(effect.made_pass), 300) or None,
            "fails": _shown(", ".join(effect.broke), 300) or None,
            "causes": effect.causes[-5:] if set(effect.causes) - {row.number} else None,
            "credits": [_rounded(each.credit(method, row)) for method in inspection.methods],
        }
        calls.append({name: value for name, value in fields.items() if value is not None})
    return {
        "name": printable(log.name),
        "task": "" if log.problem.name.startswith("prompt-") else _shown(log.problem.name, 200),
        "gist": _shown(gist, 400),
        "instruction": _shown(log.problem.instruction, chars),
        "passed": log.passed,
        "judged": log.judged,
        "reward": log.episode.reward,
        "stopped": _shown(log.stopped, 200),
        "closing": _shown(steps[-1].reply, chars) if unshown < len(steps) else "",
        "calls": calls,
    }


def _shown(text: str, chars: int) -> str:
    return printable(excerpt(text.strip(), chars).replace("\r\n", "\n"))


def _rounded(credit: float | None) -> float | None:
    return None if credit is None else round(credit, 2)


def _tools_table(episodes: Sequence[Inspected]) -> ReportTable | None:
    rows = [row for each in episodes for row in each.rows if row.call.tool]
    calls = Counter(row.call.tool for row in rows)
    errors = Counter(row.call.tool for row in rows if row.error)
    tools = sorted(calls, key=lambda tool: (-errors[tool], -calls[tool]))
    table: _Rows = [("Tool", "Calls", "Failed")]
    table += [(_line(tool), calls[tool], errors[tool]) for tool in tools[:_LISTED]]
    note = f"The first {_LISTED} of {len(tools):,}." if tools[_LISTED:] else ""
    return ReportTable("Which tools failed", table, note) if tools else None


def _calls_table(episodes: Sequence[Inspected]) -> ReportTable:
    passes, failures = ([e for e in episodes if e.log.passed is way] for way in (True, False))
    parts = [tally(each) for each in (episodes, passes, failures)]
    rows: _Rows = [
        (f"{name}: {text}", *(part[name] for part in parts)) for name, text in _MEANINGS.items()
    ]
    unscored = sum(not row.effect.progress for each in episodes for row in each.rows)
    note = (
        "A score comes from the log's verifier, or is the share of tests that passed. Calls "
        f"without one, or without an earlier one to compare it with: {unscored:,}."
    )
    header = "Mark", "Calls", "In passes", "In failures"
    table = [row if passes or failures else row[:2] for row in (header, *rows)]
    return ReportTable("What the calls did", table, note if unscored else "")


def _checks_table(episodes: Sequence[Inspected]) -> ReportTable | None:
    made, broke = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for each in episodes:
        for effect in (row.effect for row in each.rows):
            action = " or ".join(each.rows[n - 1].call.action for n in effect.causes)
            made.update((check, action) for check in effect.made_pass)
            broke.update((check, action) for check in effect.broke)
    if not (changes := made + broke):
        return None
    pairs = sorted(pair for pair, _ in changes.most_common(_LISTED))
    rows: _Rows = [(*map(_line, pair), made[pair], broke[pair]) for pair in pairs]
    note = f"The commonest {_LISTED} of {len(changes):,}." if len(changes) > _LISTED else ""
    header = "Check", "Action", "Made it pass", "Broke it"
    return ReportTable("Which action changed which check", [header, *rows], note, labels=2)


def _agreement_table(agreed: Agreement, judge: str) -> ReportTable:
    low, high = agreed.interval
    note = f"They agree on {agreed.share:.0%} (95% interval {low:.0%} to {high:.0%})."
    note += "" if agreed.kappa is None else f" Cohen's kappa is {agreed.kappa:z.2f}."
    rows: _Rows = [
        ("", "Passed", "Failed"),
        ("Judged a pass", agreed.both_pass, agreed.false_passes),
        ("Judged a failure", agreed.false_failures, agreed.both_fail),
    ]
    return ReportTable(f"{judge or 'The logged judge'} against the outcomes", rows, note)


def _behaviour_table(found: Behaviour) -> ReportTable:
    rows: _Rows = [("Feature", "Episodes", "In passes", "In failures", "AUC")]
    for name, each in found.features.items():
        figures = each.in_passes, each.in_failures, each.auc
        cells = ("n/a" if figure is None else f"{figure:.2f}" for figure in figures)
        rows.append((FEATURES[name], each.episodes, *cells))
    note = found.why_not or (
        f"Together they predict a pass with an AUC of {found.auc:.2f} on held-out tasks, from "
        f"{min(found.folds):.2f} to {max(found.folds):.2f} by fold. Chance is 0.50."
    )
    return ReportTable("Mean of each feature, by outcome", rows, note)


def _line(text: str) -> str:
    return excerpt(" ".join(text.split()), 120)
