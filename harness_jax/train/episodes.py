"""Rollouts of whole episodes: of an agent in an environment, or of the solver in a harness."""

import abc
import ast
import asyncio
import functools
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Self

from harness_jax.agents.environment import Problem
from harness_jax.agents.runner import EpisodeRunner
from harness_jax.chat import Completion, Feature, LanguageModel, Message, Sampling, stable_hash
from harness_jax.concurrency import AsyncLruCache
from harness_jax.episode import Episode, Step, Verdict
from harness_jax.errors import UnavailableError, retry_faults
from harness_jax.harness import syntax
from harness_jax.harness.trial import require_scores
from harness_jax.revise.candidate import Candidate, best
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import EPISODES
from harness_jax.settings import Settings
from harness_jax.train.revisions import RevisionGroup, RevisionRollouts
from harness_jax.train.rollouts import (
    GroupId,
    HeldoutProblem,
    RolloutGroup,
    RolloutSource,
    retried,
    time_metrics,
)
from harness_jax.train.trainer import Metrics, Trainer


@dataclass(frozen=True)
class EpisodeGroup(RolloutGroup):
    """G attempts at one problem. One that was lost to faults has no turns and no reward."""

    kind = "episodes"

    problem: Problem
    faults: list[str]  # The cause of each try that failed through no fault of the policy's.
    start_verdict: Verdict | None = None  # Before any turn, so `inspect` can judge the first.

    def to_json(self, folder: RunFolder) -> Record:
        problem = asdict(replace(self.problem, item=None))
        del problem["item"]
        return {
            **self.id.to_json(),
            "problem": problem,
            "episodes": [episode.to_json() for episode in self.episodes],
            "rewards": self.rewards,
            "faults": self.faults,
            **({"start_verdict": asdict(self.start_verdict)} if self.start_verdict else {}),
            "seconds": self.seconds,
        }

    @classmethod
    def from_json(cls, record: Record, folder: RunFolder, settings: Settings) -> Self:
        return cls(
            id=GroupId.from_json(record),
            episodes=tuple(map(Episode.from_json, record["episodes"])),
            seconds=record["seconds"],
            problem=Problem(**record["problem"]),
            faults=record["faults"],
            start_verdict=Verdict(**record["start_verdict"]) if "start_verdict" in record else None,
        )


@dataclass(frozen=True)
class _Rollout:
    episode: Episode
    faults: list[str]

    @classmethod
    def from_json(cls, fields: Record) -> Self:
        return cls(Episode.from_json(fields["episode"]), fields["faults"])


class EpisodeRollouts(RolloutSource[EpisodeGroup]):
    """A source whose subclass says what a group's problem is, and how to roll out one episode."""

    group_type = EpisodeGroup

    @abc.abstractmethod
    async def problem_at(self, group_id: GroupId) -> Problem: ...

    @abc.abstractmethod
    async def rollout(self, problem: Problem, group_id: GroupId, member: int) -> Episode: ...

    async def start_verdict(self, problem: Problem) -> Verdict | None:
        """The verifier's verdict before any turn, if the journal is to have it."""
        return None

    async def problem(self, group: EpisodeGroup) -> Problem:
        return await self.problem_at(group.id)  # The group's own may have lost its `item`.

    async def sample(self, group_id: GroupId) -> EpisodeGroup:
        started, members = time.perf_counter(), range(self.settings.group_size)
        rollouts = await asyncio.gather(*(self._sample_member(group_id, m) for m in members))

        async def assemble() -> EpisodeGroup:
            problem = await self.problem_at(group_id)
            verdict = await self.start_verdict(problem)
            episodes = tuple(each.episode for each in rollouts)
            faults = [fault for each in rollouts for fault in each.faults]
            seconds = {"playing": time.perf_counter() - started}
            return EpisodeGroup(group_id, episodes, seconds, problem, faults, verdict)

        return await self._assemble_and_journal(group_id, assemble)

    async def _sample_member(self, group_id: GroupId, member: int) -> _Rollout:
        async def work() -> _Rollout:
            problem = await self.problem_at(group_id)
            faults: list[str] = []
            episode = await retried(lambda: self.rollout(problem, group_id, member), faults)
            return _Rollout(episode or Episode(()), faults)

        host, name = self.host_of(group_id.number, member), f"attempt {member} at {group_id.number}"
        return await self.folder.hosts.run_on(host, name, work, _Rollout.from_json)

    def _finish_update(self, groups: Sequence[EpisodeGroup]) -> Metrics:
        begun = [episode for group in groups for episode in group.episodes]
        if not (finished := [episode for episode in begun if episode.reward is not None]):
            cause = groups[-1].faults[-1]
            raise UnavailableError(f"No attempt of this update could be finished: {cause}")
        turns = [turn for episode in finished for turn in episode.turns]
        steps = [step for episode in finished for step in episode.steps]
        # A trial in which the solver was never asked has no step, and its reward is its score.
        scores = [each.verdict.score if each.verdict else each.reward or 0 for each in finished]
        return {
            "reward": fmean(episode.reward or 0 for episode in finished),
            "score": fmean(scores),
            "pass_rate": fmean(score >= 1 for score in scores),
            "turns": len(steps) / len(finished),
            "error_rate": sum(step.error for step in steps) / max(len(steps), 1),
            "cut_off_share": fmean(episode.ending != "done" for episode in finished),
            "equal_reward_share": fmean(group.has_equal_rewards for group in groups),
            "missing_rewards": len(begun) - len(finished),
            "faults": sum(len(group.faults) for group in groups),
            "response_tokens": sum(len(turn.token_ids) for turn in turns) / len(begun),
            "cost/responses": len(begun),
            "cost/prompt_tokens": sum(len(turn.prompt_ids) for turn in turns),
            **time_metrics(groups),
        }


class EnvRollouts(EpisodeRollouts):
    """Episodes of the policy in an environment."""

    def __init__(self, trainer: Trainer, runner: EpisodeRunner) -> None:
        super().__init__(trainer)
        self.runner = runner
        most_groups = self.settings.contexts * (self.settings.resample + 1)  # In one update.
        self._problems = AsyncLruCache[Problem](most_groups)

    async def problem_at(self, group_id: GroupId) -> Problem:
        """The group's problem. Making one may take trials, so it is made on demand, and cached."""

        async def make() -> Problem:
            try:
                return await retry_faults(lambda: self.runner.environment.problem(group_id.number))
            except UnavailableError as cause:
                raise UnavailableError(
                    f"The environment could not set a problem: {cause}"
                ) from None

        return await self._problems.get(group_id.number, make)

    async def rollout(self, problem: Problem, group_id: GroupId, member: int) -> Episode:
        seed = self.settings.seed + self.settings.proposer_seed
        key = stable_hash(seed, "play", group_id.number, member)
        with EPISODES:
            return await self.runner.rollout(problem, key)

    async def start_verdict(self, problem: Problem) -> Verdict | None:
        async def verify() -> Verdict:
            async with self.runner.environment.open(problem) as attempt:
                return await attempt.verify()

        return await retried(verify, []) if self.settings.agent.verify_turns else None

    async def heldout(self, count: int) -> list[HeldoutProblem]:
        runner = replace(self.runner, verify_turns=False)

        async def attempt(number: int, problem: Problem) -> tuple[Episode, bool]:
            key = stable_hash(self.settings.seed, "heldout", number)
            episode = await runner.rollout(problem, key)
            return episode, episode.passed

        problems = enumerate(await runner.environment.heldout(count))
        return [HeldoutProblem(p.name, functools.partial(attempt, n, p)) for n, p in problems]


class SolverRollouts(EpisodeRollouts):
    """For joint training: the solver's own calls, inside the harnesses that were just proposed.

    A group is G trials of one harness on one question. Each is an episode, whose turns are the
    solver's replies and whose reward is the trial's score.
    """

    def __init__(self, trainer: Trainer, revisions: RevisionRollouts) -> None:
        super().__init__(trainer)
        self._revisions = revisions
        self._proposed: dict[int, RevisionGroup] = {}

    async def begin_update(self, step: int) -> None:
        self._proposed = self._revisions.groups_of(step)

    async def problem_at(self, group_id: GroupId) -> Problem:
        """A feedback question, since the scoring questions are what rewards the proposer."""
        group = self._proposed[group_id.index]
        task = self._revisions.starts[group.start].task
        source = best_caller(group.candidates, group.parent)
        sample = stable_hash("solver", group_id.number)
        (question,) = task.sample("feedback", 1, self.settings.seed, sample)
        name, item = f"{task.name}, harness {digest(source)}", (source, task, question)
        return Problem(name, question.text, gold=question.expected or "", item=item)

    async def rollout(self, problem: Problem, group_id: GroupId, member: int) -> Episode:
        reviser, (source, task, question) = self._revisions.reviser, problem.item
        solver = _RecordingModel(reviser.solver, self.settings.solver_sampling.temperature)
        seed = stable_hash("solver", group_id.number, member)
        (trial,) = await reviser.runner.with_solver(solver).trials(source, task, [question], seed)
        require_scores([trial])
        # A harness may call from threads, so the order of arrival is not reproducible.
        replies = [reply for _, reply in sorted(solver.replies.items())]
        steps = [Step(reply.text, "", "", reply.reasoning) for reply in replies]
        if steps:
            verdict = Verdict(trial.score or 0.0, output=trial.detail, artefact=trial.answer or "")
            steps[-1] = replace(steps[-1], verdict=verdict)
        turns = tuple(reply.turn for reply in replies if reply.turn)
        return Episode(turns, trial.score, tuple(steps))


def best_caller(candidates: Sequence[Candidate], parent: str) -> str:
    """The best candidate that calls the solver at training's temperature, or else the parent."""
    callers = [
        each
        for each in candidates
        if any(trial.model_calls for trial in each.trials)
        and not _sets_temperature(each.source or "")
    ]
    chosen = best(callers)
    return chosen.source if chosen and chosen.source else parent


def _sets_temperature(source: str) -> bool:
    nodes = ast.walk(syntax.parse(source))
    return any(isinstance(node, ast.keyword) and node.arg == "temperature" for node in nodes)


@dataclass(frozen=True)
class _RecordingModel:
    """A model that keeps the replies it sampled at `temperature`. Any others are off-policy."""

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
