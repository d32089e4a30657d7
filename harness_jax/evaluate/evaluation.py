"""Runs an evaluation: first every proposal and selection, and then the held-out scores.

Trials and replies go through the journal. So proposers get the same reports, and identical programs
the same scores, even from a solver that does not repeat itself, and even across a resume. No seed
depends on a proposer's label, so all get the same questions and solver seeds.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import cycle, product

from harness_jax.chat import Completion, Feature, LanguageModel, Message, Sampling, stable_hash
from harness_jax.concurrency import map_concurrently
from harness_jax.errors import UnavailableError
from harness_jax.evaluate.results import (
    Arm,
    Family,
    JournalIndex,
    Plan,
    Results,
    make_plan,
    report_index,
    round_index,
    scoring_sample,
    shown_sample,
)
from harness_jax.harness import classify
from harness_jax.harness.report import excerpt
from harness_jax.harness.runner import TrialRunner
from harness_jax.harness.trial import Trial, mean_score, read_trial, require_scores
from harness_jax.revise.candidate import Candidate, History, read_history, unchanged
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser, seed_was_refused
from harness_jax.revise.round import (
    Draft,
    Drafter,
    Round,
    portfolio,
    run_round,
    score_in_full,
    scripted,
    single_revisions,
)
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import Bar, progress
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings
from harness_jax.tasks.constant import best_constant
from harness_jax.tasks.task import Question, Split, StartingPoint, Task

_PATIENCE = 8  # Outages in a row, after which no more jobs are started.
_CALL_CHARS = 400
_ANSWER_CHARS = 400

_Job = tuple[str, Callable[[Bar], Awaitable[None]]]  # A task's spec, and some work on it.


class JournalledProposer:
    """A proposer whose replies are kept in the journal, so that a resume asks for none again."""

    def __init__(self, arm: Arm, model: LanguageModel, journal: JournalIndex) -> None:
        self.name, self._arm, self._model, self._journal = model.name, arm, model, journal

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        if self._arm.greedy:  # With one key for all, each prompt is answered only once.
            sampling = replace(sampling, temperature=0.0, key=0)
        key = self._arm.key, f"{stable_hash(messages, sampling.key):016x}"

        async def ask() -> Record:
            reply = replace(await self._model.complete(messages, sampling), reasoning="", turn=None)
            # Only now is the label taken, so that a mistyped model can still be corrected.
            self._journal.put("proposer", self._arm.key, model=self._arm.identity)
            return self._journal.put("reply", *key, completion=asdict(reply))

        return Completion(**(await self._journal.fetch("reply", key, ask))["completion"])

    async def lacks(self) -> frozenset[Feature]:
        return await self._model.lacks()


@dataclass(frozen=True)
class JournalledReviser(Reviser):
    """A `Reviser` for one task and one arm, whose trials are kept in the journal."""

    spec: str
    starts: Mapping[str, StartingPoint]
    arm: Arm
    journal: JournalIndex

    @property
    def start(self) -> StartingPoint:
        return self.starts[self.spec]

    @property
    def drafter(self) -> Drafter:
        return scripted if self.arm.kind == "scripted" else single_revisions

    def own_index(self, index: int) -> int:
        """The index that seeds the proposer on this task and its twins.

        With one index for all, a proposer's luck would repeat in every task, and pass for evidence.
        """
        tasks = list(dict.fromkeys(start.entry.task for start in self.starts.values()))
        place = tasks.index(self.start.entry.task)
        return stable_hash(index, place) if place else index

    async def trials(
        self, task: Task, source: str, split: Split, index: int = 0, repeat: int = 0
    ) -> list[Trial]:
        assert split != "heldout"
        key = self.spec, self.journal.folder.save_harness(source), split, index, repeat

        async def run() -> Record:
            trials = await Reviser.trials(self, task, source, split, index, repeat)
            if split != shown_sample(self.settings.evaluate.rules, index)[0]:
                trials = [*map(_with_short_calls, trials)]
            if seed_was_refused(task, source, trials) or any(t.score is None for t in trials):
                return {"trials": [*map(asdict, trials)]}  # Not kept, so a resume tries again.
            return self.journal.put("trials", *key, trials=[*map(asdict, trials)])

        return [*map(read_trial, (await self.journal.fetch("trials", key, run))["trials"])]

    async def report(self, parent: str, index: int, earlier: History = ()) -> Context:
        """The context of a parent, with the traces that this arm may see."""
        split, sample = shown_sample(self.settings.evaluate.rules, index)
        context = await self.context(self.start.task, parent, sample, earlier, split)
        require_scores(trials := context.feedback)
        if self.arm.traces == "blank":
            trials = [Trial(each.question, each.expected, None, 0.0, "ok") for each in trials]
        elif self.arm.traces:
            borrowed = await self._borrowed(parent, split, sample)
            trials = [_with_trace(own, other) for own, other in zip(trials, cycle(borrowed))]
        return replace(context, feedback=trials)

    async def _borrowed(self, parent: str, split: Split, sample: int) -> list[Trial]:
        """The parent's trials on the lender's task. Their record is ours, as is this host."""
        key = self.spec, self.journal.folder.save_harness(parent), self.arm.traces, sample

        async def run() -> Record:
            plain = Reviser(self.runner, self.solver, self.proposer, self.settings)
            lender = self.starts[self.arm.lenders[self.spec]].task
            trials = (await plain.context(lender, parent, sample, split=split)).feedback
            require_scores(trials)
            return self.journal.put("traces", *key, trials=[*map(asdict, trials)])

        return [*map(read_trial, (await self.journal.fetch("traces", key, run))["trials"])]

    async def choose(self) -> tuple[Round, int]:
        """A fixed arm's only round, and the solver calls that it took to find its harness."""
        task, seed = self.start.task, self.start.harness
        context = Context(task, seed, (), examples=self.runner.examples(task))
        if fixed := self.arm.harnesses.get(self.spec):
            only = Candidate("", "rewritten", True, fixed.start.harness)
            return Round(context, unchanged(seed), [only], winner=only), fixed.calls
        score = score_in_full(self, scoring_sample(self.settings.evaluate.rules, 1))
        played = await run_round(self, [context], 0, score, portfolio)
        programs = {each.source: each.trials for each in (played.parent, *played.candidates)}
        require_scores(trials := [trial for each in programs.values() for trial in each])
        return played, sum(trial.model_calls for trial in trials)

    def put(self, kind: str, *place: int, **fields: object) -> None:
        """Journals one of this arm's reports or rounds."""
        self.journal.put("proposer", self.arm.key, model=self.arm.identity)
        self.journal.put(kind, self.spec, self.arm.key, *place, **fields)


def _with_trace(own: Trial, other: Trial) -> Trial:
    """A trial with its own question and gold answer, and all that the harness did from another."""

    def moved(text: str) -> str:
        return text.replace(other.question, own.question) if other.question else text

    calls = (replace(c, request=moved(c.request), earlier=moved(c.earlier)) for c in other.calls)
    return replace(other, question=own.question, expected=own.expected, calls=tuple(calls))


async def independent(reviser: JournalledReviser, report: int, bar: Bar) -> None:
    """Journals the proposals from one report on the seed. A fixed arm proposes its harness."""
    cost = {}
    if reviser.arm.is_fixed:
        played, cost["calls"] = await reviser.choose()
        drafts = [Draft(played.kept)]
    else:
        index, members = report_index(report), range(reviser.settings.evaluate.proposals)
        context = await reviser.report(reviser.start.harness, index)
        drafts = await reviser.drafter(reviser, context, reviser.own_index(index), members)
    records = []
    for draft in drafts:
        ending = draft.completions[-1].finish_reason if draft.completions else "stop"
        record = _record(draft.candidate, reviser.journal.folder)
        records.append(record | {"attempts": draft.attempts, "finish_reason": ending})
    reviser.put("proposals", report, candidates=records, **cost)
    bar.advance()


async def sequential(reviser: JournalledReviser, run: int, bar: Bar) -> None:
    """Runs and journals the rounds that one run lacks. A fixed arm moves only in the first."""
    journal, rules = reviser.journal, reviser.settings.evaluate.rules
    key = reviser.spec, reviser.arm.key, run
    for number in range(1, reviser.settings.rounds + 1):
        if journal.get("round", *key, number):
            continue
        last, cost = journal.get("round", *key, number - 1), {}
        parent = journal.folder.harness(last["kept"]) if last else reviser.start.harness
        if reviser.arm.is_fixed:
            scored, cost["calls"] = await reviser.choose()
            if last:
                scored = Round(scored.context, parent=scored.kept, candidates=[])
        else:
            index = round_index(run, number)
            context = await reviser.report(parent, index, read_history(last.get("history", ())))
            score = score_in_full(reviser, scoring_sample(rules, number), always_move=rules == "qa")
            index = reviser.own_index(index)
            scored = await run_round(reviser, [context], index, score, reviser.drafter)
            require_scores(trial for each in scored.candidates for trial in each.trials)
        reviser.put(
            "round",
            run,
            number,
            parent_score=mean_score(scored.parent.trials),
            candidates=[_record(each, journal.folder) for each in scored.candidates],
            kept=journal.folder.save_harness(scored.kept.source or parent),
            kept_score=mean_score(scored.kept.trials),
            history=[asdict(each) for each in scored.history],
            **cost,
        )
        bar.advance()


def _record(candidate: Candidate, folder: RunFolder) -> Record:
    """A candidate's record without its trials, which have a record of their own."""
    record = replace(candidate, trials=()).record(folder)
    del record["trials"]
    failed = candidate.source is None or bool(candidate.error)
    return record | {"failed": failed, "score": candidate.score if candidate.loads else None}


@dataclass
class HeldoutScorer:
    """Scores each distinct program of one task once, with the same solver seed for all."""

    family: Family
    task: Task
    runner: TrialRunner
    sandbox: Sandbox
    settings: Settings
    journal: JournalIndex

    @cached_property
    def _questions(self) -> list[Question]:
        return self.task.sample("heldout", self.settings.questions.heldout, self.settings.seed)

    def has_scored(self, harness: str) -> bool:
        record = self.journal.get("heldout", self.family.spec, harness)
        return bool(record) and all(trial["score"] is not None for trial in record["trials"])

    async def score(self, harness: str, bar: Bar) -> None:
        """Runs the trials that have no score yet: all at first, and then those lost to outages."""
        key, source = (self.family.spec, harness), self.journal.folder.harness(harness)
        earlier = self.journal.get("heldout", *key)
        records = dict(enumerate(earlier.get("trials", ())))
        due = [i for i in range(len(self._questions)) if records.get(i, {}).get("score") is None]
        questions = [self._questions[i] for i in due]
        trials = await self.runner.trials(source, self.task, questions, stable_hash("heldout"))
        scored = [trial for trial in trials if trial.score is not None]
        if not (scored or earlier):
            raise UnavailableError(trials[0].detail)
        is_new_seed = harness == self.family.seed and not earlier
        if is_new_seed and all(trial.outcome == "refused" for trial in scored):
            raise UnavailableError(f"Every held-out row was refused. {scored[0].detail}")
        bar.advance()
        if not scored:
            return
        composes = classify.composes(source)
        for i, trial in zip(due, trials, strict=True):
            functional = classify.functional_composition(source, [trial]) if composes else 0.0
            records[i] = asdict(_shortened(trial)) | {"functional": functional}
        kind = earlier.get("harness_kind") or classify.kind(source, scored)
        stored = list(records.values())
        self.journal.put("heldout", *key, harness_kind=kind, composes=composes, trials=stored)

    async def find_constant(self, bar: Bar) -> None:
        """Journals the held-out questions, and the best constant answer to them."""
        constant = asdict(await best_constant(self.task, self.sandbox, self._questions))
        questions = [{"question": q.text, "expected": q.expected} for q in self._questions]
        self.journal.put("questions", self.family.spec, heldout=questions, constant=constant)


def _shortened(trial: Trial) -> Trial:
    """The trial without its question, which is stored once for all programs."""
    answer = trial.answer and excerpt(trial.answer, _ANSWER_CHARS)
    return replace(_with_short_calls(trial), question="", expected=None, answer=answer)


def _with_short_calls(trial: Trial) -> Trial:
    """The trial with excerpts of its calls, which are most of its size."""
    calls = (
        replace(
            call, request=excerpt(call.request, _CALL_CHARS), reply=excerpt(call.reply, _CALL_CHARS)
        )
        for call in trial.calls
    )
    return replace(trial, calls=tuple(calls))


async def evaluate(
    starts: Mapping[str, StartingPoint],
    arms: Sequence[Arm],
    models: Mapping[str, LanguageModel],
    runner: TrialRunner,
    sandbox: Sandbox,
    folder: RunFolder,
    settings: Settings,
) -> Results:
    """Does the work that the journal lacks, and returns the results. `models` are by role.

    A task that an outage leaves unfinished is left out for every arm.
    """
    journal, plan = JournalIndex(folder), make_plan(starts, arms, settings, folder)
    solver, revisers = models["solver"], []
    # Arms must share a task's reports and scores, so one host makes all of its revisions.
    for spec, arm in product(folder.hosts.share(list(starts)), arms):
        # An arm without a model never calls its proposer.
        proposer = JournalledProposer(arm, models[arm.role], journal) if arm.role else solver
        own = starts[spec].entry.applied_to(settings)
        revisers.append(
            JournalledReviser(runner, solver, proposer, own, spec, starts, arm, journal)
        )
    lost = await _revise(revisers, plan, journal, settings)
    scorers = [
        HeldoutScorer(family, starts[family.spec].task, runner, sandbox, settings, journal)
        for family in plan.families
        if family.spec not in lost
    ]
    if scorers:
        lost |= await _score_heldout(scorers, Results(plan, journal), settings)
    if len(lost) == len(starts):
        raise UnavailableError(
            f"An outage left every task unfinished: {next(iter(lost.values()))}\n"
            "Run the same command again. It repeats no finished work."
        )
    finished = [family for family in plan.families if family.spec not in lost]
    left_out = [family.name for family in plan.families if family.spec in lost]
    if folder.hosts.is_primary:
        journal.put("plan", **asdict(replace(plan, families=finished, left_out=left_out)))
    journal.catch_up()
    return Results.read(journal)


async def _revise(
    revisers: Sequence[JournalledReviser], plan: Plan, journal: JournalIndex, settings: Settings
) -> dict[str, str]:
    """Makes the missing proposals and rounds. Returns the unfinished tasks, with the causes."""
    jobs: list[_Job] = []
    due, numbers = 0, range(1, plan.rounds + 1)
    for reviser in revisers:
        key = reviser.spec, reviser.arm.key
        for report in range(1, plan.reports + 1):
            if not journal.get("proposals", *key, report):
                jobs.append((reviser.spec, partial(independent, reviser, report)))
                due += 1
        for run in range(1, plan.runs + 1):
            if rounds := sum(not journal.get("round", *key, run, number) for number in numbers):
                jobs.append((reviser.spec, partial(sequential, reviser, run)))
                due += rounds
    total = len(revisers) * (plan.reports + plan.runs * plan.rounds)
    with progress("Reports and rounds", total=total, completed=total - due) as bar:
        return await _despite_outages(jobs, settings.at_once, journal, bar)


async def _score_heldout(
    scorers: Sequence[HeldoutScorer], results: Results, settings: Settings
) -> dict[str, str]:
    """Scores the programs and constants that lack a score. Returns as `_revise` does."""
    programs: list[_Job] = []
    constants: list[_Job] = []
    journal, completed = results.journal, 0
    for scorer in scorers:
        spec, harnesses = scorer.family.spec, results.harnesses(scorer.family)
        due = [harness for harness in harnesses if not scorer.has_scored(harness)]
        completed += len(harnesses) - len(due)
        programs += [(spec, partial(scorer.score, harness)) for harness in due]
        if not journal.get("questions", spec):
            constants.append((spec, scorer.find_constant))
    programs, constants = journal.folder.hosts.deal(programs), journal.folder.hosts.deal(constants)
    with progress("Held-out programs", total=completed + len(programs), completed=completed) as bar:
        return await _despite_outages(programs + constants, settings.at_once, journal, bar)


async def _despite_outages(
    jobs: Iterable[_Job], most: int, journal: JournalIndex, bar: Bar
) -> dict[str, str]:
    """Runs the jobs. Returns the tasks of those that failed on some host, with the causes."""
    lost: dict[str, str] = {}
    streak: list[str] = []

    async def attempt(job: _Job) -> None:
        spec, work = job
        if len(streak) >= _PATIENCE:
            lost.setdefault(spec, streak[-1])
            return
        try:
            await work(bar)
            streak.clear()
        except UnavailableError as error:
            if spec not in lost:
                bar.note(f"An outage interrupted {spec}: {error}")
            lost[spec] = str(error)
            streak.append(str(error))

    await map_concurrently(most, attempt, jobs)
    journal.catch_up()
    return {
        spec: why for each in journal.folder.hosts.all_gather(lost) for spec, why in each.items()
    }
