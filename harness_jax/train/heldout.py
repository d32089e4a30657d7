"""Evaluates the policy on held-out problems while it trains.

Every evaluation has the same problems and seeds, and the same prompts as training. So only the
weights differ between two of them.
"""

import time
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any, NotRequired, TypedDict, cast

from harness_jax.concurrency import map_concurrently
from harness_jax.errors import InputError, UnavailableError
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import Bar
from harness_jax.stats import best_validation
from harness_jax.train.rollouts import HeldoutProblem, RolloutSource, retried
from harness_jax.train.trainer import Trainer


class ProblemResult(TypedDict):
    """One attempt at a held-out problem. If it was lost to a `fault`, it has no score."""

    name: str
    score: float | None
    solved: bool | None
    tokens: int
    steps: list[Record]
    fault: NotRequired[str]


class PolicyEvaluation(TypedDict):
    """An `evaluation` or `validation` record. Gains and losses are against the first evaluation."""

    step: int
    score: float
    solved: float
    newly_solved: list[str]
    newly_lost: list[str]
    problems: list[ProblemResult]
    seconds: float


class PeriodicEvaluator:
    """Evaluates on the training tasks' held-out problems: first, last, and every few updates."""

    kind, label, metric = "evaluation", "Held-out", "heldout"

    def __init__(self, trainer: Trainer, rollouts: RolloutSource[Any], count: int, every: int):
        self._trainer, self._rollouts, self._count, self._every = trainer, rollouts, count, every
        records = trainer.folder.journal.read(self.kind)
        self._by_step = {record["step"]: cast(PolicyEvaluation, record) for record in records}
        trainer.folder.hosts.barrier()  # Before any host adds to the journal.

    @property
    def evaluations(self) -> list[Record]:
        """The records of the evaluations so far, in order."""
        steps = [step for step in sorted(self._by_step) if step <= self._trainer.step]
        return [dict(self._by_step[step]) for step in steps]

    async def after(self, step: int, last: bool, bar: Bar) -> None:
        """Evaluates, if that is due once `step` updates are done."""
        due = last or step == 0 or (self._every > 0 and step % self._every == 0)
        if due and self._count and self._trainer.step == step and step not in self._by_step:
            await self._trainer.sync_weights()
            done = await self.evaluate()
            self._trainer.log(self.metric, {"score": done["score"], "solved": done["solved"]})
            bar.note(f"{self.label} {heldout_summary(done)}")

    async def evaluate(self) -> PolicyEvaluation:
        """Attempts every held-out problem with the current weights, and journals the result."""
        folder, settings, step = self._trainer.folder, self._trainer.settings, self._trainer.step
        started = time.perf_counter()
        if not (problems := await self._rollouts.heldout(self._count)):
            raise InputError(
                "The environment has no held-out problem, for agent.heldout or validation.tasks."
            )
        most = settings.contexts * settings.group_size
        own = await map_concurrently(most, _attempt, folder.hosts.share(problems))
        results = [each for share in folder.hosts.all_gather(own) for each in share]
        if not (scored := [each for each in results if each["score"] is not None]):
            raise UnavailableError(f"No held-out problem could be run: {results[0]['fault']}")
        first = self._by_step[0]["problems"] if step else results
        if [each["name"] for each in first] != [each["name"] for each in results]:
            raise InputError(
                "The held-out problems are not those of the first evaluation. An environment's "
                "`heldout` must always give the same ones. Fix it, and choose another --workdir."
            )
        self._by_step[step] = PolicyEvaluation(
            step=step,
            score=fmean(each["score"] or 0 for each in scored),
            solved=fmean(bool(each["solved"]) for each in scored),
            newly_solved=_newly_solved(first, results),
            newly_lost=_newly_solved(results, first),
            problems=results,
            seconds=max(folder.hosts.all_gather(time.perf_counter() - started)),
        )
        folder.journal.append_once(self.kind, **self._by_step[step])
        return self._by_step[step]


class Validator(PeriodicEvaluator):
    """Evaluates on tasks that are never trained on, and keeps the best checkpoint."""

    kind, label, metric = "validation", "Validation", "validation"

    def __init__(
        self, trainer: Trainer, rollouts: RolloutSource[Any], solver: Trainer | None = None
    ) -> None:
        asked = trainer.settings.validation
        super().__init__(trainer, rollouts, asked.problems * len(asked.tasks), asked.every)
        self._solver = solver  # In joint training, the score is that of both checkpoints.

    async def after(self, step: int, last: bool, bar: Bar) -> None:
        await super().after(step, last, bar)
        if evaluations := self.evaluations:
            best = best_validation(evaluations)["step"]
            for trainer in filter(None, (self._trainer, self._solver)):
                trainer.keep_best(best)


def heldout_summary(evaluation: PolicyEvaluation) -> str:
    """One line about an evaluation, for the terminal."""
    step, gained, lost = evaluation["step"], evaluation["newly_solved"], evaluation["newly_lost"]
    line = f"after {step} updates: score {evaluation['score']:.3g}"
    line += f", solved {evaluation['solved']:.0%}"
    return f"{line} ({len(gained)} newly solved, {len(lost)} newly lost)" if step else line


def _newly_solved(before: Sequence[ProblemResult], after: Sequence[ProblemResult]) -> list[str]:
    """The problems that `after` solves and `before` failed. One lost to an outage did not fail."""
    pairs = zip(before, after, strict=True)
    return [new["name"] for old, new in pairs if new["solved"] and old["solved"] is False]


async def _attempt(problem: HeldoutProblem) -> ProblemResult:
    name = problem.name
    faults: list[str] = []
    if (outcome := await retried(problem.attempt, faults)) is None:
        return ProblemResult(
            name=name, score=None, solved=None, tokens=0, steps=[], fault=faults[-1]
        )
    episode, solved = outcome
    assert episode.verdict
    tokens = sum(len(turn.token_ids) for turn in episode.turns)
    score, steps = episode.verdict.score, [asdict(step) for step in episode.steps]
    return ProblemResult(name=name, score=score, solved=solved, tokens=tokens, steps=steps)
