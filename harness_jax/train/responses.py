"""A group's report and responses, each made on one host and known to all.

An update's responses are dealt out in stretches, so a host holds few groups, and reads the prompt
of each once. A response's trials run on its host, as soon as it is written.
"""

import time
from dataclasses import asdict

from harness_jax.adapt.prompt import Context
from harness_jax.harness.trial import read_trial
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.train.job import Job
from harness_jax.train.pool import Pool


def host_of(job: Job, index: int, member: int = 0) -> int:
    """That of a group's first response also makes its report, and journals it."""
    contexts, size = job.reviser.settings.contexts, job.reviser.settings.group_size
    return job.folder.hosts.owner(index % contexts * size + member, contexts * size)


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

    made = await job.folder.hosts.on(host_of(job, index), f"report {index}", work)
    feedback, lacks = [*map(read_trial, made["feedback"])], frozenset(made["lacks"])
    tools = job.reviser.runner.tools.describe()
    return Context(task, state.parent, feedback, state.history, lacks, tools)


async def respond(job: Job, context: Context, index: int, member: int) -> Record:
    """One revision: sampled, applied, run and rewarded."""
    scoring_index = scoring_index_of(index, job.reviser.settings)

    async def work() -> Record:
        started = time.perf_counter()
        (proposal,) = await job.reviser.propose(context, 1, index, first=member)
        completion, seconds = proposal.completion, time.perf_counter() - started
        (candidate,) = await job.reviser.score(context, [completion.text], scoring_index)
        assert completion.turn
        return {
            **vars(completion.turn),
            "finish_reason": completion.finish_reason,
            "candidate": asdict(candidate),
            "terms": None if candidate.unavailable else job.reward(candidate),
            "proposing_seconds": seconds,
        }

    name = f"response {member} of group {index}"
    return await job.folder.hosts.on(host_of(job, index, member), name, work)
