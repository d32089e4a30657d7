"""GRPO, single-step and multistep.

context -> prompt -> G responses -> Apply -> trials -> rewards -> advantages -> Eq. 2 -> adapter
"""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Callable
from dataclasses import asdict

from harness_jax.adapt.candidate import Candidate
from harness_jax.adapt.prompt import Context
from harness_jax.chat import address
from harness_jax.episode import Episode, Group, Turn
from harness_jax.errors import UnavailableError
from harness_jax.learner import group_advantages
from harness_jax.learner.batches import Target
from harness_jax.models.decoder import Adapter
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.sampler.local import on_devices
from harness_jax.settings import Settings
from harness_jax.train import multistep
from harness_jax.train.job import Job
from harness_jax.train.metrics import group_metrics, summary
from harness_jax.train.pool import Pool
from harness_jax.train.responses import host_of, report, respond
from harness_jax.train.trainer import Trainer


async def train_grpo(job: Job, trainer: Trainer, publish: Callable[[Adapter], None]) -> None:
    """`publish` hands an adapter to the proposer's sampler."""
    settings, pool = job.reviser.settings, Pool.from_json(trainer.pool)
    finished = finished_groups(job, trainer.step)
    reported: dict[int, Context] = {}

    def indices(step: int) -> range:
        return range(step * settings.contexts, (step + 1) * settings.contexts)

    async def group(index: int) -> Record:
        context = reported.pop(index, None)
        return finished.pop(index, None) or await sample_group(job, pool, index, context)

    async def report_ahead(step: int) -> None:
        """The solver is frozen, so a parent's trials need not wait for the update before them."""
        if step < settings.steps and multistep.keeps_states(pool, step, settings):
            due = [index for index in indices(step) if index not in finished]
            contexts = await asyncio.gather(*(report(job, pool, index) for index in due))
            reported.update(zip(due, contexts, strict=True))

    async def learn(groups: list[asyncio.Task[Record]]) -> None:
        """Early groups are learnt from during later ones' trials. A fixed order fixes rounding."""
        for start in range(0, len(groups), at_once := job.folder.hosts.count):
            records = [await group for group in groups[start : start + at_once]]
            if settings.shuffle_rewards:
                records = [shuffled(record, settings) for record in records]
            await on_devices(trainer.learn, [targets(episodes(record)) for record in records])

    with progress("GRPO", total=settings.steps, completed=trainer.step) as bar:
        for step in range(trainer.step, settings.steps):
            if multistep.is_due(pool, step, settings):
                await on_devices(publish, trainer.start)
                pool = await multistep.stock(pool, step, job)
            with trainer.profiled():
                await on_devices(publish, trainer.state.adapter)
                groups = [asyncio.create_task(group(index)) for index in indices(step)]
                await asyncio.gather(*groups, learn(groups), report_ahead(step + 1))
                records = [group.result() for group in groups]
                if all(reward is None for record in records for reward in record["rewards"]):
                    raise UnavailableError("No candidate of this update could be scored.")
                pool = multistep.advance(pool, records, settings)
                metrics = await on_devices(trainer.update, group_metrics(records), asdict(pool))
            bar.note(summary(trainer.step, metrics))
            bar.advance()


async def sample_group(job: Job, pool: Pool, index: int, made: Context | None) -> Record:
    """One context's G revisions with their rewards. Its index decides its questions and keys."""
    folder, members = job.folder, range(job.reviser.settings.group_size)
    started = time.perf_counter()
    context = made or await report(job, pool, index)
    reported = time.perf_counter()
    responses = await asyncio.gather(*(respond(job, context, index, m) for m in members))

    async def conclude() -> Record:
        candidates = [Candidate.from_json(each["candidate"]) for each in responses]
        heir = await multistep.find_heir(job.reviser, pool, index, context, candidates)
        terms = [each["terms"] for each in responses]
        proposing = max(each["proposing_seconds"] for each in responses)
        record = {
            "index": index,
            "task": context.task.name,
            "parent": folder.save_harness(context.parent),
            "feedback": [asdict(trial) for trial in context.feedback],
            "prompt_ids": responses[0]["prompt_ids"],
            "token_ids": [each["token_ids"] for each in responses],
            "logprobs": [each["logprobs"] for each in responses],
            "finish_reasons": [each["finish_reason"] for each in responses],
            "candidates": [candidate.record(folder) for candidate in candidates],
            "terms": terms,
            "rewards": [None if each is None else math.fsum(each.values()) for each in terms],
            "heir": heir,
            "seconds": {
                "feedback": reported - started,
                "proposing": proposing,
                "trials": time.perf_counter() - reported - proposing,
            },
        }
        folder.journal.append("group", **record)
        return record

    return await folder.hosts.on(host_of(job, index), f"group {index}", conclude)


def finished_groups(job: Job, step: int) -> dict[int, Record]:
    """Those that the checkpoint does not cover, up to the first update that lacks one."""
    contexts = job.reviser.settings.contexts
    found = {
        record["index"]: record
        for record in job.folder.journal.read("group")
        if record["index"] >= step * contexts and None not in record["rewards"]
    }
    job.folder.hosts.meet()  # Before any host adds to the journal.
    gap = next(index for index in itertools.count(step * contexts) if index not in found)
    return {index: found[index] for index in found if index // contexts <= gap // contexts}


def shuffled(record: Record, settings: Settings) -> Record:
    """The same rewards, which now say nothing of their responses. The journal has the true ones."""
    rewards = [*record["rewards"]]
    key = address(settings.seed + settings.proposer_seed, "shuffle", record["index"])
    random.Random(key).shuffle(rewards)
    return record | {"rewards": rewards}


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
