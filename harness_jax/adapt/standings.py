"""Where a search's candidates stand: for the proposer, for the terminal, and as its finalists."""

import re
import statistics
from collections.abc import Collection, Iterator, Sequence

from harness_jax.adapt.scoring import Scoreboard
from harness_jax.harness.trial import mean_score
from harness_jax.revise.history import Standing
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record

_FINALIST_ROWS = 16
_MOST_FINALISTS = 8


def name_of(record: Record, place: int) -> str:
    name = record["candidates"][place].get("name")
    return str(name or f"revision {record['number'] + 1}.{place + 1}")


def standings(
    played: Sequence[Record], board: Scoreboard, folder: RunFolder, front: Collection[str]
) -> list[Standing]:
    """Each different candidate: the front first, and then by score."""
    found: dict[str, Standing] = {}
    for name, source, diagnosis, error in _candidates(played, folder):
        trials = board.of(source) if source and not error else []
        calls, tokens = (
            statistics.fmean([getattr(trial, unit) for trial in trials] or [0])
            for unit in ("model_calls", "tokens")
        )
        crashes = [trial.detail for trial in trials if trial.outcome == "error"]
        if 2 * len(crashes) > len(trials):  # An exception's message may quote a scoring row.
            error = " ".join(re.findall(r"^\w+|\(line \d+: .*\)$", crashes[0]))
        figures = mean_score(trials), len(trials), calls, tokens
        standing = Standing(name, source, diagnosis, *figures, error, source in front)
        found.setdefault(source or name, standing)
    return sorted(found.values(), key=lambda each: (not each.on_front, -(each.score or 0)))


def finalists(every: Sequence[Standing], kept: str) -> list[Standing]:
    """The kept harness, and those others that ran on enough rows to be judged."""
    rows = min(_FINALIST_ROWS, max((each.rows for each in every), default=0))
    others = [each for each in every if each.source != kept and each.score and each.rows >= rows]
    others.sort(key=lambda each: -(each.score or 0))
    return [each for each in every if each.source == kept and each.rows] + others[
        : _MOST_FINALISTS - 1
    ]


def file_name(standing: Standing) -> str:
    return re.sub(r"\W+", "_", standing.name) + ".py"


def describe(record: Record) -> str:
    """One line on a round."""

    def outcome(place: int, candidate: Record) -> str:
        name = candidate.get("name") or f"{record['number'] + 1}.{place + 1}"
        scores = [trial["score"] for trial in candidate["trials"] if trial["score"] is not None]
        if not candidate["harness"]:
            return f"{name}: {candidate['status'].replace('_', ' ')}"
        if candidate["error"]:
            return f"{name}: does not load"
        if len(scores) < len(candidate["trials"]):
            return f"{name}: unavailable"
        if candidate["ended_early"]:
            why = "dropped" if candidate["ended_early"] == "dropped" else "over budget"
            return f"{name}: {why} after {len(scores)} rows"
        return f"{name}: {statistics.fmean(scores):.2f} on {len(scores)} rows"

    candidates = record["candidates"]
    places = (n for n, each in enumerate(candidates) if each["harness"] == record["kept"])
    kept = "the parent" if record["kept"] == record["parent"] else name_of(record, next(places))
    title = f"Round {record['number'] + 1}" if record["number"] >= 0 else "Portfolio"
    parent = statistics.fmean(record["parent_scores"] or [0])
    lines = [f"  {outcome(*each)}" for each in enumerate(candidates)]
    return "\n".join([f"{title}: the parent scores {parent:.2f}. Kept {kept}.", *lines])


def _candidates(played: Sequence[Record], folder: RunFolder) -> Iterator[tuple[str, str, str, str]]:
    for record in played[:1]:
        yield "start", folder.harness(record["parent"]), "", ""
    for record in played:
        for place, each in enumerate(record["candidates"]):
            source = folder.harness(each["harness"]) if each["harness"] else ""
            yield name_of(record, place), source, each.get("diagnosis", ""), each["error"]
