"""Test-time adaptation: both models are frozen, and only the harness changes (Eq. 4 and 7)."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean

from harness_jax.adapt import findings
from harness_jax.adapt.budget import BudgetTracker, Cost
from harness_jax.adapt.findings import HeldoutRows, Pair, find_leak
from harness_jax.adapt.records import Finalist, HeldoutFindings, ResultRecord
from harness_jax.adapt.search import Search
from harness_jax.chat import Completion, Feature, Message, Sampling, stable_hash
from harness_jax.concurrency import map_concurrently
from harness_jax.errors import BudgetExceeded, InputError, UnavailableError
from harness_jax.harness.examples import (
    EXAMPLES_FILE,
    ExampleStore,
    may_use_examples,
    task_examples,
)
from harness_jax.harness.runner import TrialRunner
from harness_jax.harness.trial import Trial, refused_if_cut_off
from harness_jax.revise.reviser import Reviser
from harness_jax.revise.round import Drafter
from harness_jax.runs import upgrade
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.constant import best_constant
from harness_jax.tasks.rows import splits_of
from harness_jax.tasks.task import Question, StartingPoint, Task

_FIRST_PAIRS = 4  # Under a budget, only this many start at first, in case they cost far more.
_MOST_FREE_ROWS = 2000  # The most held-out rows that a harness without solver calls is scored on.


@dataclass(frozen=True)
class Adaptation:
    """One run of `adapt`: the search, and then the held-out comparison of its result."""

    reviser: Reviser
    draft: Drafter
    start: StartingPoint
    sandbox: Sandbox
    folder: RunFolder
    tracker: BudgetTracker
    on_round: Callable[[], None]

    async def run(self) -> ResultRecord:
        """Runs or resumes the search, and then compares its winner on held-out questions."""

        def on_round(leader: str) -> None:
            self._keep(leader)
            self.on_round()

        search = Search(self.reviser, self.draft, self.start, self.folder, self.tracker, on_round)
        self._keep(search.leader)
        await search.run()
        self._keep(search.leader)
        stored = self._stored_result(search)
        if stored and not upgrade.is_released_result(stored):
            return ResultRecord.from_json(stored)
        result = await self._result(search, run_trials=not stored)
        if stored:  # An older release's trials were judged by today's rules, which cost nothing.
            paid = {key: stored[key] for key in ("budget", "spent")}
            result = replace(result, **paid, comparison_calls=search.allowance.comparison_calls)
        self.folder.journal.append("result", **result.to_json())
        return result

    def _stored_result(self, search: Search) -> Record:
        """The journal's last result, or {} if the search has moved on or a rerun could add rows."""
        *_, result = {}, *self.folder.journal.read("result")
        same = len(search.rounds), digest(search.leader), search.stopped
        if tuple(map(result.get, ("rounds", "final", "stopped"))) != same:
            return {}
        budget = asdict(self.reviser.settings.budget)
        more_affordable = result["heldout_unaffordable"] and result["budget"] != budget
        missing = result["heldout_unavailable"] or result.get("heldout_refused")
        return {} if more_affordable or missing else result

    async def _result(self, search: Search, run_trials: bool) -> ResultRecord:
        """The finished search's result. Without `run_trials`, stored held-out trials are reused."""
        settings, final, played = self.reviser.settings, search.leader, search.played
        rows = HeldoutRows.of_task(self.start.task, settings, played)
        calls = self.tracker.spent.calls
        finalists = self._write_finalists(search)
        leak = await find_leak(rows, self.start, final, settings.tools)
        heldout = None if leak else await self._heldout_findings(search, rows, run_trials)
        looks = findings.looks(self.folder.journal.read("result"))
        rose = any(each.number >= 0 and not each.kept_parent for each in played[-1:])
        return ResultRecord(
            rounds=len(search.rounds),
            final=digest(final),
            stopped=search.stopped,
            ended=search.ended,
            still_rising=rose and search.ended in ("rounds", "budget"),
            finalists=finalists,
            scoring=findings.scoring_findings(played, rows),
            copying=findings.copying_findings(final, rows, played),
            heldout=heldout,
            heldout_void=leak,
            heldout_duplicates=rows.duplicates,
            heldout_looks=len(looks if leak else looks | {len(search.rounds)}),
            budget=asdict(settings.budget),
            spent=self.tracker.record(),
            comparison_calls=search.allowance.comparison_calls
            + int(self.tracker.spent.calls - calls),
        )

    def _write_finalists(self, search: Search) -> list[Finalist]:
        written = []
        for each in search.finalists():
            file = "finalists/" + re.sub(r"\W+", "_", each.name) + ".py"
            self._write(file, each.source)
            figures = each.score or 0.0, each.rows, each.calls, each.tokens
            written.append(Finalist(each.name, *figures, file))
        return written

    async def _heldout_findings(
        self, search: Search, rows: HeldoutRows, run_trials: bool
    ) -> HeldoutFindings:
        """Compares the starting and the final harness with each other, and with the baselines."""
        task, final = self.start.task, search.leader
        rows = rows.without_quoted(self.start.harness, final)
        stored = [] if run_trials else self._stored_pairs(rows)
        pairs, exceeded = (stored, "") if stored else await self._compare(search, rows)
        asked = {trial.question for trial, _ in findings.counted(pairs)}
        counted = [row for row in rows.heldout if row.text in asked]
        constant = None if exceeded else asdict(await best_constant(task, self.sandbox, counted))
        found = findings.heldout_findings(pairs, rows, final != self.start.harness, constant)
        baselines = {"constant": found.constant["score"] if found.constant else None}
        examples = self.reviser.runner.examples(task) or task_examples(task, self.reviser.settings)
        if examples.labels:
            baselines["no_model"] = await self._classifier_score(examples, counted)
        free = run_trials and not found.final_cost["calls"]
        return replace(
            found,
            baselines=baselines,
            outside_labels=findings.outside_labels(pairs, examples.labels),
            all_heldout=await self._all_heldout(final, rows) if free else None,
        )

    async def _classifier_score(self, examples: ExampleStore, rows: Sequence[Question]) -> float:
        """The score of a linear classifier of the labelled rows, with no model."""
        task, scores = self.start.task, []
        grade = getattr(task, "grade_for_free", task.grade)
        for row in rows:
            (label, _), *_ = await examples.seen_by(row).predict(row.text)
            scores.append((await grade(self.sandbox, row, label)).score)
        return fmean(scores)

    async def _all_heldout(self, final: str, rows: HeldoutRows) -> Record | None:
        """The score of a harness that makes no call, on more rows than the comparison took."""
        task, seed = self.start.task, self.reviser.settings.seed
        if "judge" in self.tracker.accounts or not splits_of(task):
            return None
        drawn = task.sample("heldout", _MOST_FREE_ROWS, seed)
        every = replace(rows, heldout=drawn).without_quoted(final, final).heldout
        if len(every) <= len(rows.heldout):
            return None
        with contextlib.suppress(BudgetExceeded):  # It made a call after all, or time ran out.
            async with self.tracker.deadline():
                ran = await _trials(self.reviser.runner.with_solver(_NoCalls()), final, task, every)
            if all(trial.score is not None for trial in ran):
                return {"score": fmean(trial.score or 0 for trial in ran), "questions": len(every)}
        return None

    def _stored_pairs(self, rows: HeldoutRows) -> list[Pair]:
        """The stored held-out pairs that still count. They are journalled again if some do not."""
        *_, last = {}, *self.folder.journal.read("heldout")
        if (pairs := findings.stored_pairs(last, rows)) and len(pairs) < len(last["seed"]):
            self.folder.journal.append("heldout", **findings.pairs_record(pairs))
        return pairs

    async def _compare(self, search: Search, rows: HeldoutRows) -> tuple[list[Pair], str]:
        """Runs both harnesses on the held-out rows, and stores their trials."""
        cost = Cost()
        for source in {self.start.harness, search.leader}:
            cost = cost.plus(search.allowance.heldout(search.board.of(source)))
        pairs, exceeded = await self._run_pairs(search.leader, rows.heldout, cost)
        if findings.counted(pairs):
            self.folder.journal.append("heldout", **findings.pairs_record(pairs))
            return pairs, exceeded
        if exceeded:
            need = cost.plus(search.allowance.heldout(())).with_margin()
            figure = math.ceil(getattr(self.tracker.spent.plus(need), exceeded))
            raise InputError(
                f"The budget ran out before any held-out question was scored. That needs about "
                f"--budget_{exceeded}={figure}, and each round more. The same command resumes."
            )
        if lost := [trial for pair in pairs for trial in pair if trial.score is None]:
            raise UnavailableError(f"No held-out question could be run: {lost[0].detail}")
        refusal = pairs[0][0].refusal or pairs[0][1].refusal or pairs[0][0].detail
        raise InputError(f"Every held-out row was refused. The same command asks again. {refusal}")

    def _keep(self, source: str) -> None:
        """Makes this the workdir's harness.py."""
        self.folder.save_harness(source)
        self._write("harness.py", source)

    def _write(self, name: str, source: str) -> None:
        """Writes a harness, with the rows that it needs. A file that the user edited is kept."""
        folder, path = self.folder, self.folder.path / name
        if path.exists():
            edited = digest(path.read_bytes().decode(errors="replace"))
            if not folder.has_harness(edited):
                path.replace(path.parent / f"{path.stem}.edited-{edited}.py")
        folder.write(name, source)
        if may_use_examples(source) and (examples := self.reviser.runner.examples(self.start.task)):
            beside = name.removesuffix(path.name) + EXAMPLES_FILE
            if not (len(folder.journal) and (folder.path / beside).exists()):
                folder.write(beside, examples.jsonl())

    async def _run_pairs(
        self, final: str, questions: Sequence[Question], cost: Cost
    ) -> tuple[list[Pair], str]:
        """Runs the starting and the final harness on each question, while the budget lasts.

        Returns the pairs of trials in order, and the budget's measure that ran out, if one did.
        `cost` is the estimate for all the pairs.
        """
        runner, start, tracker = self.reviser.runner, self.start, self.tracker
        pairs: dict[int, Pair] = {}
        exceeded: list[str] = []

        async def run(place: int) -> None:
            ask = functools.partial(_trials, runner, task=start.task, rows=[questions[place]])
            try:
                (old,), (new,) = await map_concurrently(2, ask, [start.harness, final])
                pairs[place] = old, new
            except BudgetExceeded as error:
                exceeded.append(error.measure)
            bar.advance(2)

        tracker.reserve = Cost()
        waiting, each = list(range(len(questions))), cost.times(1 / len(questions))
        with progress("Held-out trials", total=2 * len(questions)) as bar:
            try:
                async with tracker.deadline():
                    while waiting and not exceeded:
                        most = max(2 * len(pairs), _FIRST_PAIRS) if tracker.capped else len(waiting)
                        size = _safe_count(tracker.left, each, most)
                        await map_concurrently(size, run, waiting[:size])
                        del waiting[:size]
            except BudgetExceeded as error:
                exceeded.append(error.measure)
        return [pair for _, pair in sorted(pairs.items())], next(iter(exceeded), "")


def _safe_count(left: Cost, each: Cost, most: int) -> int:
    """How many pairs to start: half of what should fit, so that few can be left half done."""
    fits = [have / need for have, need in zip(left[:2], each[:2], strict=True) if need]
    return max(int(min([most, *(count / 2 for count in fits)])), 1)


async def _trials(
    runner: TrialRunner, source: str, task: Task, rows: Sequence[Question]
) -> list[Trial]:
    trials = await runner.trials(source, task, rows, stable_hash("heldout"))
    return [*map(refused_if_cut_off, trials)]


class _NoCalls:
    """A solver that refuses every call as over budget."""

    name = ""

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        raise BudgetExceeded("calls")

    async def lacks(self) -> frozenset[Feature]:
        return frozenset()
