"""An evaluation's plan, the index of its journal, and the results that are read from that."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from statistics import fmean
from typing import Any, Literal, Self

from harness_jax.chat import stable_hash
from harness_jax.concurrency import AsyncLruCache
from harness_jax.harness.seeds import TOOL_LOOP
from harness_jax.harness.trial import mean_score, read_trial, recall, strict_score
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.tasks.task import Split, StartingPoint

FAILED = "failed edit"

ArmKind = Literal["model", "scripted", "portfolio", "harness"]
MainMeasure = Literal["final", "mean"]  # Of the sequential and of the independent protocol.

_KEYS = {
    "proposer": ("label",),
    "reply": ("proposer", "request"),
    "trials": ("task", "harness", "split", "index", "again"),
    "traces": ("task", "harness", "traces", "index"),
    "proposals": ("task", "proposer", "report"),
    "round": ("task", "proposer", "run", "number"),
    "questions": ("task",),
    "heldout": ("task", "harness"),
    "plan": (),
}
"""Each kind of record, and the fields that tell one from another. The newest counts."""


class JournalIndex:
    """The journal as a table of finished work, looked up by a record's kind and key."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._tables: dict[str, dict[tuple[Any, ...], Record]] = {}
        self._under_way = AsyncLruCache[Record](0)

    def get(self, kind: str, *key: Any) -> Record:
        """The record with this key, which is empty if that work is still to do."""
        return self._table(kind).get(key, {})

    async def fetch(
        self, kind: str, key: tuple[Any, ...], work: Callable[[], Coroutine[Any, Any, Record]]
    ) -> Record:
        """The record with this key, or else the result of `work`, which callers at once share."""
        return self.get(kind, *key) or await self._under_way.get(stable_hash(kind, *key), work)

    def all(self, kind: str) -> list[Record]:
        return list(self._table(kind).values())

    def put(self, kind: str, *key: Any, **fields: Any) -> Record:
        """Journals a record, unless the same one is there already."""
        table, record = self._table(kind), dict(zip(_KEYS[kind], key, strict=True)) | fields
        if table.get(key) != record:
            self.folder.journal.append(kind, **record)
            table[key] = record
        return record

    def catch_up(self) -> None:
        """Waits for the other hosts, and takes in what they have finished."""
        self.folder.hosts.barrier()
        self._tables.clear()

    def _table(self, kind: str) -> dict[tuple[Any, ...], Record]:
        if kind not in self._tables:
            records = sorted(self.folder.journal.read(kind), key=_scored)
            self._tables[kind] = {tuple(r[name] for name in _KEYS[kind]): r for r in records}
        return self._tables[kind]


def _scored(record: Record) -> int:
    """How many trials have a score. This orders hosts' records, since a retry only adds scores."""
    return sum(trial["score"] is not None for trial in record.get("trials", ()))


@dataclass(frozen=True)
class FixedHarness:
    """A harness that was found elsewhere, and the solver calls that its search took."""

    start: StartingPoint
    calls: int


@dataclass(frozen=True)
class Arm:
    """One entry of `proposers`. The seeds of a proposer are arms with the same label."""

    label: str
    kind: ArmKind
    identity: str  # What a resume must find again under this `key`.
    seed: int = 1
    role: str = ""  # The name under which its model is opened.
    harnesses: Mapping[str, FixedHarness] = field(default_factory=dict)  # By task.
    control_of: str = ""  # The label of the arm that it repeats with one change, as below.
    greedy: bool = False
    traces: str = ""  # twin, other or blank. Empty is its own.
    lenders: Mapping[str, str] = field(default_factory=dict)  # By task, whose traces it gets.

    @property
    def key(self) -> str:
        """Its name in the journal. The first seed has the bare label, so a resume may add more."""
        return self.label if self.seed == 1 else f"{self.label}, seed {self.seed}"

    @property
    def is_fixed(self) -> bool:
        """Whether it gives one harness for a task, and revises no further."""
        return self.kind in ("portfolio", "harness")


@dataclass(frozen=True)
class Family:
    """One task. Its harnesses are named by digest."""

    spec: str
    name: str  # The shortest that tells it from the others.
    corpus: bool
    seed: str
    tool_loop: str | None

    @property
    def source(self) -> str:
        """Its task without the #2 of a second entry. Such entries are not independent."""
        return re.sub(r"#\d+$", "", self.spec)

    @property
    def gym(self) -> str | None:
        """Its name in Reasoning Gym."""
        kind, _, rest = self.source.partition(":")
        return rest.partition("?")[0] if kind == "gym" else None

    @property
    def wording(self) -> str:
        options = self.source.partition("?")[2].split("&")
        return "varied" if "wording=varied" in options else "canonical"


@dataclass(frozen=True)
class Plan:
    """What an evaluation covers: its tasks, its proposers and the sizes of its protocols."""

    families: Sequence[Family]
    proposers: Sequence[str]  # Labels. Gains are over the first.
    rules: Literal["gym", "qa"]
    reports: int  # 0 without the independent protocol.
    proposals: int  # In all, for each family and proposer.
    runs: int  # 0 without the sequential protocol.
    rounds: int
    candidates: int
    left_out: Sequence[str] = ()  # The names of families that an outage left unfinished.
    seeds: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Keys, where several.
    controls: Mapping[str, str] = field(default_factory=dict)  # What each is a control of.
    unsampled: Sequence[str] = ()  # The labels of arms that have no model.

    def keys(self, label: str) -> Sequence[str]:
        """The journal's name for each seed of a label."""
        return self.seeds.get(label, [label])

    @property
    def all_keys(self) -> list[str]:
        return [key for label in self.proposers for key in self.keys(label)]

    @property
    def measures(self) -> list[MainMeasure]:
        """What ranks the arms under each protocol that is run. The first gives the headline."""
        sizes: dict[MainMeasure, int] = {"final": self.runs, "mean": self.reports}
        return [measure for measure, size in sizes.items() if size]

    @property
    def best_of(self) -> int:
        """The m of the Oracle@m beside each mean: Table 9's 8, if there are that many."""
        return min(self.proposals, 8)


def make_plan(
    starts: Mapping[str, StartingPoint],
    arms: Sequence[Arm],
    settings: Settings,
    folder: RunFolder,
) -> Plan:
    asked, names = settings.evaluate, _names(starts)
    families = []
    for spec, start in starts.items():
        corpus = start.task.corpus is not None
        loop = folder.save_harness(TOOL_LOOP) if asked.tool_loop and not corpus else None
        families.append(Family(spec, names[spec], corpus, folder.save_harness(start.harness), loop))
    reports = 0 if asked.protocol == "sequential" else asked.reports
    keys = {arm.label: [each.key for each in arms if each.label == arm.label] for arm in arms}
    return Plan(
        families,
        proposers=list(keys),
        rules=asked.rules,
        reports=reports,
        proposals=reports * asked.proposals,
        runs=0 if asked.protocol == "independent" else asked.runs,
        rounds=settings.rounds,
        candidates=settings.candidates,
        seeds={label: each for label, each in keys.items() if len(each) > 1},
        controls={arm.label: arm.control_of for arm in arms if arm.control_of},
        unsampled=list(dict.fromkeys(arm.label for arm in arms if arm.kind != "model")),
    )


def report_index(report: int) -> int:
    """The seed of the feedback and the proposals of one report of the independent protocol."""
    return stable_hash("independent", report)


def round_index(run: int, number: int) -> int:
    return stable_hash("sequential", run, number)


def shown_sample(rules: str, index: int) -> tuple[Split, int]:
    """The questions of a report. Reasoning Gym's stay the same, and also serve to score."""
    return ("scoring", 0) if rules == "gym" else ("feedback", index)


def scoring_sample(rules: str, number: int) -> int:
    """The scoring questions of a round."""
    return 0 if rules == "gym" else number


def _names(starts: Mapping[str, StartingPoint]) -> dict[str, str]:
    """Each task's name without its options, or else with them, or else its whole spec."""
    forms = {}
    for spec, start in starts.items():
        name, number = start.task.name.removeprefix("gym:"), spec.removeprefix(start.entry.task)
        forms[spec] = dict.fromkeys([name.partition("?")[0] + number, name + number, spec])
    uses = Counter(form for each in forms.values() for form in each)
    return {spec: next((f for f in each if uses[f] == 1), spec) for spec, each in forms.items()}


@dataclass(frozen=True)
class Heldout:
    """One program's result on the held-out questions."""

    score: float = 0.0
    strict: float = 0.0
    kind: str = FAILED
    structural: bool = False  # C of Eq. 9.
    functional: float = 0.0  # F of Eq. 10.
    recall: float | None = None  # Of supporting documents.
    unavailable: int = 0  # Trials that an outage cost, which the means leave out.
    grader_faults: int = 0
    calls: float = 0.0  # Of the solver, for each question.


@dataclass(frozen=True)
class ProposalResult:
    """One independent proposal, numbered from 1 within its report."""

    report: int
    proposal: int
    status: str
    failed: bool  # Its edit did not apply, or its program does not load.
    attempts: int
    finish_reason: str
    harness: str | None  # A digest. None if the edit did not apply.
    error: str


@dataclass(frozen=True)
class RoundResult:
    """One round of sequential revision. Its scores are on the scoring questions."""

    kept: str  # A digest.
    parent_score: float | None = None
    kept_score: float | None = None
    failed: Sequence[bool] = ()  # For each candidate, as `scores` is.
    scores: Sequence[float | None] = ()
    search_calls: int = 0  # The run's solver calls so far, as if it had run alone.


class Results:
    """Reads proposals, rounds and held-out scores from the journal. `key` is an `Arm.key`."""

    def __init__(self, plan: Plan, journal: JournalIndex) -> None:
        self.plan, self.journal = plan, journal
        self.runs, self.heldout = cache(self._runs), cache(self._heldout)

    @classmethod
    def read(cls, journal: JournalIndex) -> Self:
        plan = journal.get("plan")
        families = [Family(**each) for each in plan["families"]]
        return cls(Plan(**{**plan, "families": families}), journal)

    def questions(self, family: Family) -> list[Record]:
        """The held-out questions, each with its `question` and `expected`."""
        return list(self.journal.get("questions", family.spec)["heldout"])

    def constant(self, family: Family) -> Record:
        """The `score` and `strict` score of the best constant answer."""
        return dict(self.journal.get("questions", family.spec)["constant"])

    def proposals(self, family: Family, key: str) -> Iterator[ProposalResult]:
        for report in range(1, self.plan.reports + 1):
            candidates = self.journal.get("proposals", family.spec, key, report)["candidates"]
            for number, candidate in enumerate(candidates, 1):
                known = {"report": report, "proposal": number} | candidate
                yield ProposalResult(*(known[each.name] for each in fields(ProposalResult)))

    def report_calls(self, family: Family, key: str) -> Iterator[int]:
        """For each report, the solver calls that came before its proposals."""
        for report in range(1, self.plan.reports + 1):
            shown = shown_sample(self.plan.rules, report_index(report))
            calls = sum(self._calls(family, family.seed, *shown).values())
            yield self.journal.get("proposals", family.spec, key, report).get("calls", calls)

    def _runs(self, family: Family, key: str) -> list[list[RoundResult]]:
        """Each run's rounds. Round 0 keeps the seed."""
        return [[*self._rounds(family, key, run)] for run in range(1, self.plan.runs + 1)]

    def _rounds(self, family: Family, key: str, run: int) -> Iterator[RoundResult]:
        rules, parent, used = self.plan.rules, family.seed, dict[object, int]()
        yield RoundResult(parent)
        for number in range(1, self.plan.rounds + 1):
            record = self.journal.get("round", family.spec, key, run, number)
            candidates, sample = record["candidates"], scoring_sample(rules, number)
            used |= self._calls(family, parent, *shown_sample(rules, round_index(run, number)))
            for harness in (parent, *(each["harness"] for each in candidates)):
                used |= self._calls(family, harness, "scoring", sample, passes=1)
            parent = record["kept"]
            yield RoundResult(
                parent,
                record["parent_score"],
                record["kept_score"],
                [each["failed"] for each in candidates],
                [each["score"] for each in candidates],
                record.get("calls", sum(used.values())),
            )

    def _calls(
        self, family: Family, harness: str, split: Split, sample: int, passes: int | None = None
    ) -> dict[object, int]:
        """The solver calls of a program on a sample, by the key of each pass."""
        calls: dict[object, int] = {}
        for again in itertools.islice(itertools.count(), passes):
            key = family.spec, harness, split, sample, again
            if not (trials := self.journal.get("trials", *key).get("trials")):
                break
            calls[key] = sum(call["kind"] == "model" for t in trials for call in t["calls"])
        return calls

    def harnesses(self, family: Family) -> list[str]:
        """Every distinct program that needs a held-out score."""
        names = [family.seed, family.tool_loop]
        for key in self.plan.all_keys:
            names += [p.harness for p in self.proposals(family, key) if not p.failed]
            names += [each.kept for run in self.runs(family, key) for each in run]
        return [name for name in dict.fromkeys(names) if name]

    def _heldout(self, family: Family, harness: str) -> Heldout:
        record, refused = self.journal.get("heldout", family.spec, harness), self.refused(family)
        counted = [each for place, each in enumerate(record["trials"]) if place not in refused]
        scored = [dict(each) for each in counted if each["score"] is not None]
        functional = [each.pop("functional") for each in scored]
        trials = [*map(read_trial, scored)]
        return Heldout(
            mean_score(trials) or 0.0,
            strict_score(trials) or 0.0,
            record["harness_kind"],
            record["composes"],
            fmean(functional or [0]),
            recall(trials),
            len(counted) - len(trials),
            sum(trial.grader_fault for trial in trials),
            fmean([trial.model_calls for trial in trials] or [0]),
        )

    def refused(self, family: Family) -> dict[int, str]:
        """The held-out rows that the provider refuses even the seed, by place, with its words.

        They count for no program. Any other refusal is a program's own, and scores 0.
        """
        trials = enumerate(self.journal.get("heldout", family.spec, family.seed)["trials"])
        return {place: trial["detail"] for place, trial in trials if trial["outcome"] == "refused"}

    def counted(self, family: Family, proposal: ProposalResult) -> Heldout:
        """A proposal's result. A failed edit gets the seed's score, or 0 under QA's rules."""
        if proposal.harness and not proposal.failed:
            return self.heldout(family, proposal.harness)
        if self.plan.rules == "qa":
            return Heldout()
        seed = self.heldout(family, family.seed)
        return Heldout(seed.score, seed.strict, calls=seed.calls)

    def kept(self, family: Family, *keys: str) -> list[list[Heldout]]:
        """For each round from 0, the result of each run's harness."""
        rounds = zip(*(run for key in keys for run in self.runs(family, key)), strict=True)
        return [[self.heldout(family, each.kept) for each in runs] for runs in rounds]

    def faults(self) -> dict[str, int]:
        """How many held-out trials met each kind of fault, over distinct programs."""
        scored = [self.heldout(f, name) for f in self.plan.families for name in self.harnesses(f)]
        return {
            "unavailable": sum(each.unavailable for each in scored),
            "grader_faults": sum(each.grader_faults for each in scored),
            "refused": sum(len(self.refused(family)) for family in self.plan.families),
        }
