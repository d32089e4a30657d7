"""A run folder and its trials as they are at one moment, though it may be live or damaged."""

import functools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from statistics import fmean

from etils import epath

from harness_jax.errors import InputError
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Journal, Record
from harness_jax.runs.storage import names_in

MAX_TRIALS = 20_000  # That a page lists.

_SEGMENT = re.compile(r"\d{8}-([\w.-]+)\.json")


class LenientJournal(Journal):
    """A journal that is listed once, and skips damaged records, which a resume would refuse."""

    def __init__(self, path: epath.Path) -> None:
        super().__init__(path)
        self.unreadable: set[str] = set()
        self.segments: dict[str, list[epath.Path]] = defaultdict(list)  # By kind.
        for series in (path / name for name in names_in(path) if name.startswith("host")):
            for name in names_in(series):
                if match := _SEGMENT.fullmatch(name):
                    self.segments[match[1]].append(series / name)
        gone = {path / name for record in self.read("withdrawal") for name in record["names"]}
        for segments in self.segments.values():
            segments[:] = [segment for segment in segments if segment not in gone]

    def read(self, kind: str) -> Iterator[Record]:
        return self.load(self.segments[kind])

    def last(self, kind: str) -> Record:
        """The newest record of a kind, or an empty one."""
        return next(self.load(reversed(self.segments[kind])), {})

    def load(self, segments: Iterable[epath.Path]) -> Iterator[Record]:
        for segment in segments:
            try:
                record = json.loads(segment.read_bytes())
            except (OSError, ValueError):
                record = None
            if isinstance(record, dict):
                yield record
            else:
                self.unreadable.add(f"journal/{segment.parent.name}/{segment.name}")


class Snapshot(RunFolder):
    """A run folder for reading, which notes what is damaged and goes on without it."""

    journal: LenientJournal

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder.path, folder.command, folder.config)
        self.journal = LenientJournal(folder.path / "journal")
        self._sources: dict[str, str] = {}

    def harness(self, name: str) -> str:
        """A harness's source, or an empty string if it is lost."""
        if name not in self._sources:
            try:
                self._sources[name] = super().harness(name)
            except InputError:
                self._sources[name] = ""
                self.journal.unreadable.add(f"harnesses/{name}.py")
        return self._sources[name]


@dataclass(frozen=True, eq=False)
class Batch:
    """The trials of one harness on one set of questions."""

    title: str
    split: str
    trials: Sequence[Record]  # As stored. Making a `Trial` of each would double a page's time.

    @functools.cached_property
    def score(self) -> float | None:
        scores = [trial["score"] for trial in self.trials if trial["score"] is not None]
        return fmean(scores) if scores else None

    @functools.cached_property
    def used(self) -> Counter[str]:
        """Counts of `trials`, of `tokens` and of each kind of call."""
        calls = [call for trial in self.trials for call in trial["calls"]]
        totals = Counter(trials=len(self.trials), tokens=sum(call["tokens"] for call in calls))
        return totals + Counter(call["kind"] for call in calls)

    @functools.cached_property
    def cost(self) -> tuple[float, float]:
        """Solver calls and tokens for each question, without trials that were lost or refused."""
        used = replace(self, trials=[*filter(was_served, self.trials)]).used
        return used["model"] / max(used["trials"], 1), used["tokens"] / max(used["trials"], 1)


def was_served(trial: Record) -> bool:
    return trial["outcome"] not in ("unavailable", "refused")


@dataclass(frozen=True, eq=False)
class PairedTrials:
    """Two batches, compared question by question."""

    title: str
    before: Batch
    after: Batch

    @functools.cached_property
    def pairs(self) -> list[tuple[int, int, float]]:
        """For each question that both have a score on: its place in each, and the gain."""
        question = itemgetter("question", "expected")
        old = {question(t): (i, t["score"]) for i, t in enumerate(self.before.trials)}
        pairs = []
        for new_place, trial in enumerate(self.after.trials):
            place, score = old.get(question(trial), (0, None))
            if score is not None and trial["score"] is not None:
                pairs.append((place, new_place, trial["score"] - score))
        return pairs

    @property
    def fixed(self) -> int:
        return sum(gain > 0 for _, _, gain in self.pairs)

    @property
    def broken(self) -> int:
        return sum(gain < 0 for _, _, gain in self.pairs)

    @property
    def only_failures(self) -> bool:
        """Whether `after` ran only on questions that `before` failed, though it solved others."""
        solved = {n for n, trial in enumerate(self.before.trials) if (trial["score"] or 0) >= 1}
        return bool(solved and self.pairs) and solved.isdisjoint(old for old, _, _ in self.pairs)

    @property
    def caveat(self) -> str:
        """Why the counts of fixed and broken questions are incomplete, if they are."""
        ran, total = len(self.after.trials), len(self.before.trials)
        if ran >= total:
            return ""
        which = ", all of which its parent had failed" * self.only_failures
        return (
            f"It ran on only {ran:,} of its parent's {total:,} questions{which}. "
            "It may have broken some of the others."
        )


def paired(title: str, before: Batch | None, after: Batch | None) -> PairedTrials | None:
    """The comparison of two batches, if there are two."""
    return PairedTrials(title, before, after) if before and after and before is not after else None
