"""Rollouts of single revisions, for single-step and multistep RL. Read `sample` first.

parent -> feedback trials -> prompt -> G responses -> edits applied -> scoring trials -> rewards
"""

import asyncio
import functools
import itertools
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Self

from harness_jax.agents.environment import Problem
from harness_jax.chat import Completion, Feature, stable_hash
from harness_jax.episode import Episode, Step, Turn, Verdict
from harness_jax.errors import UnavailableError
from harness_jax.harness.report import execution_report
from harness_jax.harness.trial import Trial, mean_score, read_trial, require_scores
from harness_jax.revise.candidate import Candidate, best
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser
from harness_jax.revise.rewards import Reward
from harness_jax.revise.round import Round
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.tasks.task import StartingPoint
from harness_jax.train.collect import Parents
from harness_jax.train.parent_pool import BestChild, ParentPool, PoolBuilder
from harness_jax.train.rollouts import (
    GroupId,
    HeldoutProblem,
    RolloutGroup,
    RolloutSource,
    time_metrics,
)
from harness_jax.train.trainer import Metrics, Trainer


@dataclass(frozen=True)
class ScoredResponse:
    """One response of the proposer: the ids that were sampled, the candidate, and its reward."""

    turn: Turn
    finish_reason: str
    thought: str
    candidate: Candidate
    terms: dict[str, float] | None  # They add up to the reward. None if a trial was lost.
    seconds: float = 0.0  # The time that sampling it took.

    def episode(self, settings: Settings) -> Episode:
        """The response as an episode of one turn."""
        reward = None if self.terms is None else math.fsum(self.terms.values())
        step = _as_step(self.candidate, self.candidate.trials, settings, self.thought)
        cut_off = self.finish_reason == "length"
        return Episode((self.turn,), reward, (step,), "context" if cut_off else "done")

    @classmethod
    def from_json(cls, fields: Record) -> Self:
        turn, candidate = Turn.from_json(fields["turn"]), Candidate.from_json(fields["candidate"])
        return cls(**{**fields, "turn": turn, "candidate": candidate})


@dataclass(frozen=True)
class RevisionGroup(RolloutGroup):
    """G revisions of one parent harness, which all answer the same prompt."""

    kind = "group"

    task: str
    parent: str
    feedback: Sequence[Trial]  # The parent's trials, which the prompt reports.
    responses: Sequence[ScoredResponse]
    best_child: BestChild | None  # For multistep RL.
    start: str = ""  # For joint training: the task as the config names it.

    @property
    def candidates(self) -> list[Candidate]:
        return [response.candidate for response in self.responses]

    def to_json(self, folder: RunFolder) -> Record:
        return {
            **self.id.to_json(),
            **({"start": self.start} if self.start else {}),
            "task": self.task,
            "parent": folder.save_harness(self.parent),
            "feedback": [asdict(trial) for trial in self.feedback],
            "prompt_ids": self.responses[0].turn.prompt_ids,
            "token_ids": [each.turn.token_ids for each in self.responses],
            "logprobs": [each.turn.logprobs for each in self.responses],
            "finish_reasons": [each.finish_reason for each in self.responses],
            "thoughts": [each.thought for each in self.responses],
            "candidates": [candidate.record(folder) for candidate in self.candidates],
            "terms": [each.terms for each in self.responses],
            "rewards": self.rewards,
            "heir": self.best_child and asdict(self.best_child),
            "seconds": self.seconds,
        }

    @classmethod
    def from_json(cls, record: Record, folder: RunFolder, settings: Settings) -> Self:
        def response(member: int) -> ScoredResponse:
            ids, logprobs = record["token_ids"][member], record["logprobs"][member]
            fields = dict(record["candidates"][member])
            name = fields.pop("harness")
            del fields["score"]
            return ScoredResponse(
                Turn(tuple(record["prompt_ids"]), tuple(ids), tuple(logprobs)),
                record["finish_reasons"][member],
                record["thoughts"][member],
                Candidate.from_json(fields | {"source": name and folder.harness(name)}),
                record["terms"][member],
            )

        responses = [response(member) for member in range(len(record["candidates"]))]
        return cls(
            id=GroupId.from_json(record),
            episodes=tuple(each.episode(settings) for each in responses),
            seconds=record["seconds"],
            task=record["task"],
            parent=folder.harness(record["parent"]),
            feedback=[read_trial(trial) for trial in record["feedback"]],
            responses=responses,
            best_child=record["heir"] and BestChild.from_json(record["heir"]),
            start=record.get("start", ""),
        )


class RevisionRollouts(RolloutSource[RevisionGroup]):
    """Revisions of the pool's parents, which the groups visit in turn."""

    group_type = RevisionGroup

    def __init__(
        self,
        trainer: Trainer,
        reviser: Reviser,
        starts: Mapping[str, StartingPoint],
        stored_parents: Parents,
        reward: Reward,
    ) -> None:
        super().__init__(trainer)
        self.reviser, self.starts = reviser, starts
        self._trainer, self._reward = trainer, reward
        self._builder = PoolBuilder(reviser, starts, stored_parents, self.folder)
        self._pool = ParentPool.from_json(trainer.pool)
        self._prefetched: dict[int, Context] = {}
        self._latest: Sequence[RevisionGroup] = ()

    async def sample(self, group_id: GroupId) -> RevisionGroup:
        """Runs a parent for its report, and then samples and rewards `group_size` revisions."""
        settings, number, started = self.settings, group_id.number, time.perf_counter()
        context = self._prefetched.pop(number, None) or await self._run_parent(number)
        reported = time.perf_counter()
        parent_score = await self._parent_score(context, number)
        respond = functools.partial(self._respond, context, number, parent_score)
        responses = await asyncio.gather(*map(respond, range(settings.group_size)))

        async def assemble() -> RevisionGroup:
            best_child = await self._best_child(context, number, [r.candidate for r in responses])
            proposing = max(each.seconds for each in responses)
            trials = time.perf_counter() - reported - proposing
            return RevisionGroup(
                id=group_id,
                episodes=tuple(each.episode(settings) for each in responses),
                seconds={"feedback": reported - started, "proposing": proposing, "trials": trials},
                task=context.task.name,
                parent=context.parent,
                feedback=context.feedback,
                responses=responses,
                best_child=best_child,
                start=self._pool.state(number).task if settings.joint else "",
            )

        return await self._assemble_and_journal(group_id, assemble)

    async def _run_parent(self, number: int) -> Context:
        """Runs a group's parent on feedback questions, and returns the proposer's context.

        Only one host runs it, since the solver might give each host different replies.
        """
        state, host = self._pool.state(number), self.host_of(number)

        async def work() -> Context:
            task = self.starts[state.task].task
            return await self.reviser.context(task, state.parent, number, state.history)

        def to_json(context: Context) -> Record:
            return {"trials": [*map(asdict, context.feedback)], "lacks": [*context.solver_lacks]}

        def from_json(fields: Record) -> Context:
            return self._context(number, [*map(read_trial, fields["trials"])], fields["lacks"])

        return await self.folder.hosts.run_on(host, f"report {number}", work, from_json, to_json)

    def _context(self, number: int, trials: Sequence[Trial], lacks: Iterable[Feature]) -> Context:
        state = self._pool.state(number)
        task, parent, history = self.starts[state.task].task, state.parent, state.history
        return self.reviser.context_from(task, parent, number, history, trials, frozenset(lacks))

    async def _parent_score(self, context: Context, number: int) -> float | None:
        """The parent's score on the scoring questions. None if unneeded, or lost to an outage."""
        if "parent_score" not in self._reward.takes:
            return None
        work = functools.partial(self._score, context, number, "NO CHANGE")
        host, name = self.host_of(number), f"parent {number}"
        parent = await self.folder.hosts.run_on(host, name, work, Candidate.from_json)
        return None if parent.unavailable else parent.score

    async def _respond(
        self, context: Context, number: int, parent_score: float | None, member: int
    ) -> ScoredResponse:
        """Samples one revision, and then at once applies, runs and rewards it on the same host."""

        async def work() -> ScoredResponse:
            started = time.perf_counter()
            (proposal,) = await self.reviser.propose(context, 1, number, first=member)
            reply, seconds = proposal.completion, time.perf_counter() - started
            candidate = await self._score(context, number, reply)
            assert reply.turn
            facts = {"task": context.task, "parent": context.parent, "parent_score": parent_score}
            lost = parent_score is None and "parent_score" in self._reward.takes
            terms = None
            if not (lost or candidate.unavailable):
                terms = self._reward(candidate, **facts, tokens=len(reply.turn.token_ids))
            return ScoredResponse(
                reply.turn, reply.finish_reason, reply.reasoning, candidate, terms, seconds
            )

        host, name = self.host_of(number, member), f"response {member} of group {number}"
        return await self.folder.hosts.run_on(host, name, work, ScoredResponse.from_json)

    async def _score(self, context: Context, number: int, response: Completion | str) -> Candidate:
        """A response, applied to the parent and run on its group's scoring questions."""
        # Fixed scoring takes the questions that other commands use, so cached replies may serve.
        index = 0 if self.settings.fixed_scoring else number
        return (await self.reviser.score(context, [response], index))[0]

    async def _best_child(
        self, context: Context, number: int, candidates: Sequence[Candidate]
    ) -> BestChild | None:
        """A group's best candidate. None if there is none, or the pool no longer advances."""
        settings, pool, child = self.settings, self._pool, best(candidates)
        if settings.pool.advance == "never" or pool.refreshed or not (child and child.source):
            return None
        state, gain = replace(pool.state(number), parent=child.source), None
        if settings.pool.advance == "offline" or settings.revision.history:
            parent = await self._score(context, number, "NO CHANGE")
            if parent.loads and not parent.unavailable:
                longer = Round(context, parent, candidates, always_move=True).history
                state, gain = replace(state, history=longer), child.score - parent.score
        return BestChild(pool.position(number), state, gain)

    async def begin_update(self, step: int) -> None:
        if self._builder.is_due(self._pool, step):
            async with self._trainer.use_reference_weights():
                self._pool = await self._builder.build(self._pool, step)

    async def prefetch(self, step: int) -> None:
        """Runs an update's parents early, if the solver is frozen and they are already known."""
        settings = self.settings
        known = settings.pool.advance != "online" and not self._builder.is_due(self._pool, step)
        if known and not settings.joint and step < settings.steps:
            due = [index for index in self.indices(step) if GroupId(index) not in self._restored]
            contexts = await asyncio.gather(*map(self._run_parent, due))
            self._prefetched.update(zip(due, contexts, strict=True))

    def _finish_update(self, groups: Sequence[RevisionGroup]) -> Metrics:
        if all(reward is None for group in groups for reward in group.rewards):
            raise UnavailableError("No candidate of this update could be scored.")
        children = [group.best_child for group in groups if group.best_child]
        self._pool, self._latest = self._pool.advance(children, self.settings.pool), groups
        return revision_metrics(groups)

    def checkpoint_state(self) -> Record:
        return self._pool.to_json()

    def groups_of(self, step: int) -> dict[int, RevisionGroup]:
        """The groups that an update learnt from, by index. After a resume, the journal has them."""
        indices, groups = self.indices(step), self._latest
        if not (groups and groups[0].id.index in indices):
            records = self.folder.journal.read(RevisionGroup.kind)
            groups = [self._from_json(record) for record in records if record["index"] in indices]
        return {group.id.index: group for group in sorted(groups, key=lambda group: group.id)}

    async def problem(self, group: RevisionGroup) -> Problem:
        task = self.starts[self._pool.state(group.id.number).task].task
        lacks = await self.reviser.solver_lacks(task)
        context = self._context(group.id.number, group.feedback, lacks)
        system, user = (message["content"] for message in context.messages(self.settings))
        return Problem(f"{group.task}, {digest(group.parent)}", user, system)

    async def heldout(self, count: int) -> list[HeldoutProblem]:
        """Each asks for one revision of a starting harness, from a new report. Tasks take turns."""
        problems = []
        for number, start in zip(range(count), itertools.cycle(self.starts.values())):
            index = stable_hash("heldout", number)
            attempt = functools.partial(self._attempt_heldout, start, index)
            problems.append(HeldoutProblem(f"{start.task.name}, report {number + 1}", attempt))
        return problems

    async def _attempt_heldout(self, start: StartingPoint, index: int) -> tuple[Episode, bool]:
        """One revision, and whether it beats its parent on the task's held-out questions."""
        reviser = self.reviser
        context = await reviser.context(start.task, start.harness, index)
        require_scores(context.feedback)  # Or this evaluation's prompt would differ from others'.
        (proposal,) = await reviser.propose(context, 1, index)
        candidate = await reviser.apply(context, proposal.completion)
        before, after = [], []
        if candidate.source and not candidate.error:
            sources = start.harness, candidate.source
            runs = (reviser.trials(start.task, source, "heldout") for source in sources)
            before, after = await asyncio.gather(*runs)
            require_scores([*before, *after])
        assert proposal.completion.turn
        step = _as_step(candidate, after, self.settings)
        gain = (mean_score(after) or 0) - (mean_score(before) or 0)
        return Episode((proposal.completion.turn,), steps=(step,)), gain > 1e-9


def revision_metrics(groups: Sequence[RevisionGroup]) -> Metrics:
    """What an update's revisions earned and cost."""
    responses = [response for group in groups for response in group.responses]
    rewards = [reward for group in groups for reward in group.rewards]
    terms = [each.terms for each in responses if each.terms is not None]
    names = dict.fromkeys(name for each in terms for name in each)
    feedback = [trial for group in groups for trial in group.feedback]
    scoring = [trial for each in responses for trial in each.candidate.trials]
    return {
        "reward": fmean(reward for reward in rewards if reward is not None),
        **{f"reward/{name}": fmean(each.get(name, 0) for each in terms) for name in names},
        "parent_score": fmean(trial.score for trial in feedback if trial.score is not None),
        "failed_edit_rate": fmean(bool(each.candidate.error) for each in responses),
        "equal_reward_share": fmean(group.has_equal_rewards for group in groups),
        "missing_rewards": rewards.count(None),
        "grader_faults": sum(trial.grader_fault for trial in scoring),
        "response_tokens": fmean(len(each.turn.token_ids) for each in responses),
        "cut_off_share": fmean(each.finish_reason == "length" for each in responses),
        "cost/responses": len(responses),
        "cost/prompt_tokens": sum(len(group.responses[0].turn.prompt_ids) for group in groups),
        "cost/trials": len(feedback + scoring),
        "cost/model_calls": sum(trial.model_calls for trial in feedback + scoring),
        "cost/tokens": sum(trial.tokens for trial in feedback + scoring),
        **time_metrics(groups),
    }


def _as_step(
    candidate: Candidate, trials: Sequence[Trial], settings: Settings, thought: str = ""
) -> Step:
    """A revision as the one step of an episode, whose verdict comes from `trials`."""
    score, response, error = mean_score(trials), candidate.response, candidate.error
    output = error if score is None else execution_report(trials, settings.report)
    verdict = Verdict(score or 0.0, output=output, artefact=candidate.source or "")
    observation = error or "The revised harness loads."
    return Step(response, response, observation, thought, error=bool(error), verdict=verdict)
