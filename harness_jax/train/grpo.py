"""GRPO, single-step and multistep.

context -> prompt -> G responses -> Apply -> trials -> rewards -> advantages -> Eq. 2 -> adapter
"""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import asdict

from harness_jax.episode import Episode, Group, Turn
from harness_jax.errors import UnavailableError
from harness_jax.learner import group_advantages
from harness_jax.learner.batches import Target
from harness_jax.models.decoder import Adapter
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.sampler.local import on_devices
from harness_jax.train import multistep
from harness_jax.train.job import Job
from harness_jax.train.metrics import group_metrics, summary
from harness_jax.train.pool import Pool
from harness_jax.train.trainer import Metrics, Trainer


async def train_grpo(job: Job, trainer: Trainer, publish: Callable[[Adapter], None]) -> None:
    """`publish` hands an adapter to the proposer's sampler."""
    settings, pool = job.reviser.settings, Pool.from_json(trainer.pool)
    finished = {  # Groups that were waiting for their update when the run stopped.
        record["index"]: record
        for record in job.folder.journal.read("group")
        if record["index"] // settings.contexts == trainer.step and None not in record["rewards"]
    }

    async def group(index: int) -> Record:
        if index in finished:
            return finished[index]
        record = await sample_group(job, pool, index)
        job.folder.journal.append("group", **record)
        return record

    def learn(records: list[Record]) -> Metrics:
        groups = [targets(episodes(record)) for record in records]
        return trainer.update(groups, group_metrics(records), asdict(pool))

    with progress("GRPO", total=settings.steps, completed=trainer.step) as bar:
        for step in range(trainer.step, settings.steps):
            if multistep.is_due(pool, step, settings):
                await on_devices(publish, trainer.start)
                pool = await multistep.stock(pool, step, job)
            await on_devices(publish, trainer.state.adapter)
            indices = range(step * settings.contexts, (step + 1) * settings.contexts)
            records = await asyncio.gather(*map(group, indices))
            if all(reward is None for record in records for reward in record["rewards"]):
                raise UnavailableError("No candidate of this update could be scored.")
            pool = multistep.advance(pool, records, settings)
            metrics = await on_devices(learn, records)
            bar.note(summary(trainer.step, metrics))
            bar.advance()


async def sample_group(job: Job, pool: Pool, index: int) -> Record:
    """One context's G revisions with their rewards. Its index decides its questions and keys."""
    reviser, state = job.reviser, pool.states[pool.position(index)]
    task = job.starts[state.task].task
    started = time.perf_counter()
    context = await reviser.context(task, state.parent, index, state.history)
    reported = time.perf_counter()
    proposals = await reviser.propose(context, reviser.settings.group_size, index)
    completions, proposed = [each.completion for each in proposals], time.perf_counter()
    candidates = await reviser.score(context, [each.text for each in completions], index)
    heir = await multistep.find_heir(reviser, pool, index, context, candidates)
    scored = time.perf_counter()

    turns = [completion.turn for completion in completions if completion.turn]
    terms = [None if candidate.unavailable else job.reward(candidate) for candidate in candidates]
    return {
        "index": index,
        "task": task.name,
        "parent": job.folder.save_harness(state.parent),
        "feedback": [asdict(trial) for trial in context.feedback],
        "prompt_ids": turns[0].prompt_ids,
        "token_ids": [turn.token_ids for turn in turns],
        "logprobs": [turn.logprobs for turn in turns],
        "finish_reasons": [completion.finish_reason for completion in completions],
        "candidates": [candidate.record(job.folder) for candidate in candidates],
        "terms": terms,
        "rewards": [None if each is None else math.fsum(each.values()) for each in terms],
        "heir": heir,
        "seconds": {
            "feedback": reported - started,
            "proposing": proposed - reported,
            "trials": scored - proposed,
        },
    }


def episodes(record: Record) -> Group:
    """The very ids that were sampled: text is never encoded again."""
    prompt_ids = tuple(record["prompt_ids"])
    responses = zip(record["token_ids"], record["logprobs"], record["rewards"], strict=True)
    return tuple(
        Episode((Turn(prompt_ids, tuple(ids), tuple(logprobs)),), reward)
        for ids, logprobs, reward in responses
    )


def targets(group: Group) -> list[Target]:
    """Every token gets its episode's advantage. An episode without a reward is left out."""
    rewards = [math.nan if episode.reward is None else episode.reward for episode in group]
    (advantages,) = group_advantages([rewards]).tolist()
    return [
        Target(turn, advantage)
        for episode, advantage in zip(group, advantages, strict=True)
        if episode.reward is not None
        for turn in episode.turns
    ]
