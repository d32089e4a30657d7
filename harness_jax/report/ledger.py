"""The cost ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from harness_jax.report.batches import Batch
from harness_jax.report.story import Table

_ALWAYS = {"trials": "Trials", "model": "Solver calls", "tokens": "Solver tokens"}
_IF_USED = {"python": "Python runs", "retrieve": "Retrievals", "tool": "Tool calls"}
_SPLITS = {"feedback": "Feedback", "scoring": "Scoring", "heldout": "Held-out"}
METERED = (
    "As each trial was metered. A reply that trials shared, or that came from the cache, counts "
    "for each of them, though it was paid for once."
)


def ledger(title: str, heading: str, rows: Mapping[str, Counter[str]], note: str = "") -> Table:
    total: Counter[str] = sum(rows.values(), Counter())
    units = _ALWAYS | {unit: name for unit, name in _IF_USED.items() if total[unit]}
    lines = [[name, *(used[unit] for unit in units)] for name, used in rows.items()]
    last = ["Total", *(total[unit] for unit in units)]
    return Table(title, [[heading, *units.values()], *lines, last], note)  # type: ignore[list-item]


def by_split(batches: Iterable[Batch]) -> Table:
    used: dict[str, Counter[str]] = defaultdict(Counter)
    for batch in batches:
        used[batch.split] += batch.used
    rows = {name: used[split] for split, name in _SPLITS.items() if split in used}
    return ledger("Trials by kind of question", "Questions", rows, METERED)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"
