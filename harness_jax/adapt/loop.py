"""Test-time adaptation: both models are frozen, and only the harness changes (Eq. 4 and 7)."""

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from statistics import fmean

from harness_jax.adapt import findings
from harness_jax.adapt.budget import Cost
from harness_jax.adapt.findings import HeldoutRows, Pair, find_leak
from harness_jax.adapt.records import Finalist, HeldoutFindings, ResultRecord, WiderScore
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
from harness_jax.harness.trial import Trial, refused_if_cut_off
from harness_jax.revise.candidate import Standing
from harness_jax.runs import upgrade
from harness_jax.runs.folder import digest
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.constant import best_constant
from harness_jax.tasks.rows import splits_of
from harness_jax.tasks.task import Question

_SEED = stable_hash("heldout")  # The solver's.
_FIRST_PAIRS = 4  # Under a budget, only this many start at first, in case they cost far more.
_MOST_FREE_ROWS = 2000  # The most held-out rows that a harness without solver calls is scored on.


class Adaptation:
    """One run of `adapt`: the search, and then the held-out comparison of its result."""

    def __init__(self, search: Search, sandbox: Sandbox) -> None:
        self._search, self._sandbox, self._start = search, sandbox, search.start
        self._runner, self._settings = search.reviser.runner, search.reviser.settings
        self._folder, self._tracker = search.folder, search.tracker

    async def run(self, report: Callable[[], None]) -> ResultRecord:
        """Runs or resumes the search, calling `report` after each round, and judges its winner."""

        def on_round() -> None:
            self._write_leader()
            report()

        self._write_leader()
        await self._search.run(on_round)
        self._write_leader()
        stored = self._stored_result()
        if stored and not upgrade.is_released_result(stored):
            return ResultRecord.from_json(stored)
        record = (await self._result(run_trials=not stored)).to_json()
        if stored:  # The release's trials were judged by today's rules, which cost nothing.
            record |= {"budget": stored["budget"], "spent": stored["spent"]}
            record["comparison_calls"] = self._search.allowance.comparison_calls
        self._folder.journal.append("result", **record)
        return ResultRecord.from_json(record)

    def _stored_result(self) -> Record:
        """The journal's last result, or {} if the search has moved on or a rerun could add rows."""
        *_, result = {}, *self._folder.journal.read("result")
        same = len(self._search.rounds), digest(self._search.leader), self._search.stopped
        if tuple(map(result.get, ("rounds", "final", "stopped"))) != same:
            return {}
        budget = asdict(self._settings.budget)
        more_affordable = result["heldout_unaffordable"] and result["budget"] != budget
        missing = result["heldout_unavailable"] or result.get("heldout_refused")
        return {} if more_affordable or missing else result

    async def _result(self, run_trials: bool) -> ResultRecord:
        """The finished search's result. Without `run_trials`, stored held-out trials are reused."""
        search, final, played = self._search, self._search.leader, self._search.played
        rows = HeldoutRows.of_task(self._start.task, self._settings, played)
        other_calls = self._tracker.spent.calls - search.allowance.comparison_calls
        finalists = [*map(self._write_finalist, search.finalists())]
        leak = await find_leak(rows, self._start, final, self._settings.tools)
        heldout = None if leak else await self._heldout_findings(final, rows, run_trials)
        looks = findings.looks(self._folder.journal.read("result"))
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
            budget=self._settings.budget,
            spent=self._tracker.record(),
            comparison_calls=int(self._tracker.spent.calls - other_calls),
        )

    async def _heldout_findings(
        self, final: str, rows: HeldoutRows, run_trials: bool
    ) -> HeldoutFindings:
        """Compares the starting and the final harness with each other, and with the baselines."""
        task, rows = self._start.task, rows.without_quoted(self._start.harness, final)
        stored = [] if run_trials else self._stored_pairs(rows)
        pairs, exceeded = (stored, "") if stored else await self._compare(final, rows.heldout)
        asked = {trial.question for trial, _ in findings.counted(pairs)}
        counted = [row for row in rows.heldout if row.text in asked]
        constant = None if exceeded else await best_constant(task, self._sandbox, counted)
        found = findings.heldout_findings(pairs, rows, final != self._start.harness, constant)
        baselines = {"constant": found.constant.score if found.constant else None}
        examples = self._runner.examples(task) or task_examples(task, self._settings)
        if examples.labels:
            baselines["no_model"] = await self._classifier_score(examples, counted)
        free = run_trials and not found.final_cost.calls
        return replace(
            found,
            baselines=baselines,
            outside_labels=findings.outside_labels(pairs, examples.labels),
            all_heldout=await self._all_heldout(final, rows) if free else None,
        )

    async def _classifier_score(self, examples: ExampleStore, rows: Sequence[Question]) -> float:
        """The score of a linear classifier of the labelled rows, with no model."""
        task, scores = self._start.task, []
        grade = getattr(task, "grade_for_free", task.grade)
        for row in rows:
            (label, _), *_ = await examples.seen_by(row).predict(row.text)
            scores.append((await grade(self._sandbox, row, label)).score)
        return fmean(scores)

    async def _all_heldout(self, final: str, rows: HeldoutRows) -> WiderScore | None:
        """The score of a harness that makes no call, on more rows than the comparison took."""
        task = self._start.task
        if "judge" in self._tracker.accounts or not splits_of(task):
            return None
        drawn = task.sample("heldout", _MOST_FREE_ROWS, self._settings.seed)
        every = replace(rows, heldout=drawn).without_quoted(final, final).heldout
        if len(every) <= len(rows.heldout):
            return None
        with contextlib.suppress(BudgetExceeded):  # It made a call after all, or time ran out.
            async with self._tracker.deadline():
                ran = await self._runner.with_solver(_NoCalls()).trials(final, task, every, _SEED)
            if all(trial.score is not None for trial in ran):
                return WiderScore(fmean(trial.score or 0 for trial in ran), len(every))
        return None

    def _stored_pairs(self, rows: HeldoutRows) -> list[Pair]:
        """The stored held-out pairs that still count. They are journalled again if some do not."""
        *_, last = {}, *self._folder.journal.read("heldout")
        if (pairs := findings.stored_pairs(last, rows)) and len(pairs) < len(last["seed"]):
            self._folder.journal.append("heldout", **findings.pairs_record(pairs))
        return pairs

    async def _compare(self, final: str, rows: Sequence[Question]) -> tuple[list[Pair], str]:
        """Runs both harnesses on the held-out rows, and stores their trials."""
        allowance, cost = self._search.allowance, Cost()
        for source in {self._start.harness, final}:
            cost = cost.plus(allowance.heldout(self._search.board.of(source)))
        pairs, exceeded = await self._run_pairs(final, rows, cost.times(1 / len(rows)))
        if findings.counted(pairs):
            self._folder.journal.append("heldout", **findings.pairs_record(pairs))
            return pairs, exceeded
        if exceeded:
            need = cost.plus(allowance.heldout(())).with_margin()
            figure = math.ceil(getattr(self._tracker.spent.plus(need), exceeded))
            raise InputError(
                f"The budget ran out before any held-out question was scored. That needs about "
                f"--budget_{exceeded}={figure}, and each round more. The same command resumes."
            )
        if lost := [trial for pair in pairs for trial in pair if trial.score is None]:
            raise UnavailableError(f"No held-out question could be run: {lost[0].detail}")
        refusal = pairs[0][0].refusal or pairs[0][1].refusal or pairs[0][0].detail
        raise InputError(f"Every held-out row was refused. The same command asks again. {refusal}")

    async def _run_pairs(
        self, final: str, rows: Sequence[Question], each: Cost
    ) -> tuple[list[Pair], str]:
        """Runs the starting and the final harness on each row, while the budget lasts.

        Returns the pairs of trials in order, and the budget's measure that ran out, if one did.
        `each` is the estimated cost of a pair.
        """
        pairs: dict[int, Pair] = {}
        exceeded: list[str] = []

        async def run(place: int) -> None:
            async def trial(source: str) -> Trial:
                (ran,) = await self._runner.trials(source, self._start.task, [rows[place]], _SEED)
                return refused_if_cut_off(ran)

            try:
                old, new = await map_concurrently(2, trial, [self._start.harness, final])
                pairs[place] = old, new
            except BudgetExceeded as error:
                exceeded.append(error.measure)
            bar.advance(2)

        tracker, waiting = self._tracker, list(range(len(rows)))
        tracker.reserve = Cost()
        with progress("Held-out trials", total=2 * len(rows)) as bar:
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

    def _write_leader(self) -> None:
        self._folder.save_harness(self._search.leader)
        self._write("harness.py", self._search.leader)

    def _write_finalist(self, each: Standing) -> Finalist:
        file = "finalists/" + re.sub(r"\W+", "_", each.name) + ".py"
        self._write(file, each.source)
        return Finalist(each.name, each.score or 0.0, each.rows, each.calls, each.tokens, file)

    def _write(self, name: str, source: str) -> None:
        """Writes a harness, with the rows that it needs. A file that the user edited is kept."""
        folder, path = self._folder, self._folder.path / name
        if path.exists():
            edited = digest(path.read_bytes().decode(errors="replace"))
            if not folder.has_harness(edited):
                path.replace(path.parent / f"{path.stem}.edited-{edited}.py")
        folder.write(name, source)
        if may_use_examples(source) and (examples := self._runner.examples(self._start.task)):
            beside = name.removesuffix(path.name) + EXAMPLES_FILE
            if not (len(folder.journal) and (folder.path / beside).exists()):
                folder.write(beside, examples.jsonl())


def _safe_count(left: Cost, each: Cost, most: int) -> int:
    """How many pairs to start: half of what should fit, so that few can be left half done."""
    fits = [have / need for have, need in zip(left[:2], each[:2], strict=True) if need]
    return max(int(min([most, *(count / 2 for count in fits)])), 1)


class _NoCalls:
    """A solver that refuses every call as over budget."""

    name = ""

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        raise BudgetExceeded("calls")

    async def lacks(self) -> frozenset[Feature]:
        return frozenset()
