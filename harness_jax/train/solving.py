"""Joint training's second source: the solver's own calls, inside the harnesses just proposed.

A group is G trials of one harness on one question. Each is an episode, whose turns are the
solver's replies and whose reward is the trial's score.
"""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from harness_jax.agents.environment import Problem
from harness_jax.chat import Completion, Feature, LanguageModel, Message, Sampling, address
from harness_jax.episode import Episode, Step, Verdict
from harness_jax.harness.analysis import syntax
from harness_jax.harness.trial import require_scores
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.train.attempts import Attempts
from harness_jax.train.revisions import Revisions
from harness_jax.train.source import Place


class Solving(Attempts):
    def __init__(self, revisions: Revisions, folder: RunFolder) -> None:
        super().__init__(folder, revisions.job.reviser.settings)
        self._revisions, self._job = revisions, revisions.job
        self._groups: dict[int, Record] = {}

    async def begin(self, step: int) -> None:
        self._groups = self._revisions.groups_of(step)

    async def problem_at(self, place: Place) -> Problem:
        """A feedback question, since the scoring ones are what rewards the proposer."""
        group = self._groups[place.index]
        task = self._job.starts[group["start"]].task
        sample = address("solver", place.number)
        harness = best_caller(group, self._job.folder.harness)
        (question,) = task.draw("feedback", 1, self._settings.seed, sample)
        name, item = f"{task.name}, harness {harness}", (harness, task, question)
        return Problem(name, question.text, gold=question.expected or "", item=item)

    async def play(self, problem: Problem, place: Place, member: int) -> Episode:
        reviser, (harness, task, question) = self._job.reviser, problem.item
        solver = _Overheard(reviser.solver, self._settings.solver_sampling.temperature)
        source, draw = self._job.folder.harness(harness), address("solver", place.number, member)
        (trial,) = await reviser.runner.with_solver(solver).trials(source, task, [question], draw)
        require_scores([trial])
        verdict = Verdict(trial.score or 0.0, output=trial.detail, artefact=trial.answer or "")
        # A harness may call from threads, so their order says nothing.
        replies = [reply for _, reply in sorted(solver.replies.items())]
        steps = [
            Step(
                reply.text, "", "", reply.reasoning, verdict=verdict if n == len(replies) else None
            )
            for n, reply in enumerate(replies, 1)
        ]
        turns = tuple(reply.turn for reply in replies if reply.turn)
        return Episode(turns, trial.score, tuple(steps))


def best_caller(group: Record, source_of: Callable[[str], str]) -> str:
    """The best revision whose calls the solver can learn from, or else the parent."""
    callers = [
        each
        for each in group["candidates"]
        if each["score"] is not None
        and any(call["kind"] == "model" for trial in each["trials"] for call in trial["calls"])
        and not _sets_temperature(source_of(each["harness"]))
    ]
    return max(callers, key=lambda each: each["score"])["harness"] if callers else group["parent"]


def _sets_temperature(source: str) -> bool:
    nodes = ast.walk(syntax.parse(source))
    return any(isinstance(node, ast.keyword) and node.arg == "temperature" for node in nodes)


@dataclass(frozen=True)
class _Overheard:
    """Keeps the replies that were drawn at `temperature`. Others are not the learner's policy."""

    model: LanguageModel
    temperature: float
    replies: dict[tuple[int, int], Completion] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.model.name

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        reply = await self.model.complete(messages, sampling)
        if (sampling.temperature, sampling.top_p, sampling.top_k) == (self.temperature, 1, 0):
            self.replies[reply.prompt_tokens, sampling.key] = reply
        return reply

    async def lacks(self) -> frozenset[Feature]:
        return await self.model.lacks()
