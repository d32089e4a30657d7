"""A group's report and responses, each made on one host and known to all.

An update's responses are dealt out in stretches, so a host holds few groups, and reads the prompt
of each once. A response's trials run on its host, as soon as it is written.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from harness_jax.chat import Feature
from harness_jax.episode import Step, Verdict
from harness_jax.harness.report import execution_report
from harness_jax.harness.trial import Trial, mean_score, read_trial
from harness_jax.revise.prompt import Context
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.train.job import Job
from harness_jax.train.pool import Pool, State
from harness_jax.train.source import host_of


def scoring_index_of(index: int, settings: Settings) -> int:
    """Sample 0 is also that of `collect`, `adapt` and `evaluate`, whose replies may be cached."""
    return 0 if settings.fixed_scoring else index


async def report(job: Job, pool: Pool, index: int) -> Context:
    """The parent runs only once: a group has one prompt, and a solver need not repeat itself."""
    state = pool.states[pool.position(index)]
    task = job.starts[state.task].task

    async def work() -> Record:
        context = await job.reviser.context(task, state.parent, index, state.history)
        return {"feedback": [*map(asdict, context.feedback)], "lacks": [*context.solver_lacks]}

    host = host_of(job.folder.hosts, job.reviser.settings, index)
    made = await job.folder.hosts.on(host, f"report {index}", work)
    return context_of(job, state, made["feedback"], made["lacks"])


def context_of(
    job: Job, state: State, feedback: Iterable[Record], lacks: Iterable[Feature]
) -> Context:
    task, tools = job.starts[state.task].task, job.reviser.runner.tools.describe()
    trials = [*map(read_trial, feedback)]
    return Context(task, state.parent, trials, state.history, frozenset(lacks), tools)


async def respond(job: Job, context: Context, index: int, member: int) -> Record:
    """One revision: sampled, applied, run and rewarded."""
    scoring_index = scoring_index_of(index, job.reviser.settings)

    async def work() -> Record:
        started = time.perf_counter()
        (proposal,) = await job.reviser.propose(context, 1, index, first=member)
        completion, seconds = proposal.completion, time.perf_counter() - started
        (candidate,) = await job.reviser.score(context, [completion], scoring_index)
        assert completion.turn
        return {
            **vars(completion.turn),
            "finish_reason": completion.finish_reason,
            "thought": completion.reasoning,
            "candidate": asdict(candidate),
            "terms": None if candidate.unavailable else job.reward(candidate),
            "proposing_seconds": seconds,
        }

    host = host_of(job.folder.hosts, job.reviser.settings, index, member)
    return await job.folder.hosts.on(host, f"response {member} of group {index}", work)


def as_step(
    response: str, source: str | None, error: str, trials: Sequence[Trial], settings: Settings
) -> Step:
    """A revision as the one step of an episode. Its verifier is its trials."""
    score = mean_score(trials)
    output = error if score is None else execution_report(trials, settings.report)
    verdict = Verdict(score or 0.0, output=output, artefact=source or "")
    observation = error or "The revised harness loads."
    return Step(response, response, observation, error=bool(error), verdict=verdict)
