"""Single revisions as a source of groups, in single-step and in multistep RL.

context -> prompt -> G responses -> Apply -> trials -> rewards
"""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, replace

from harness_jax.agents.environment import Problem
from harness_jax.episode import Ending, Episode, Group, Turn
from harness_jax.errors import UnavailableError
from harness_jax.harness.trial import read_trial
from harness_jax.revise.candidate import Candidate
from harness_jax.revise.prompt import Context
from harness_jax.runs.journal import Record
from harness_jax.train import multistep
from harness_jax.train.job import Job
from harness_jax.train.metrics import Metrics, group_metrics
from harness_jax.train.policy import Policy
from harness_jax.train.pool import Pool, State
from harness_jax.train.responses import as_step, context_of, report, respond
from harness_jax.train.source import Place, Source, host_of


class Revisions(Source):
    kind = "group"

    def __init__(self, job: Job, policy: Policy) -> None:
        self.job, self._policy, self._settings = job, policy, job.reviser.settings
        self._pool = Pool.from_json(policy.trainer.pool)
        self._reported: dict[int, Context] = {}
        self._latest: Sequence[Record] = ()

    async def begin(self, step: int) -> None:
        if multistep.is_due(self._pool, step, self._settings):
            async with self._policy.as_it_began():
                self._pool = await multistep.stock(self._pool, step, self.job)

    async def sample(self, place: Place) -> Record:
        made = self._reported.pop(place.number, None)
        return await sample_group(self.job, self._pool, place, made)

    async def look_ahead(self, step: int, indices: Sequence[int]) -> None:
        """While the solver is frozen, a parent's trials need not wait for the update before."""
        if not self._settings.joint and multistep.keeps_states(self._pool, step, self._settings):
            contexts = await asyncio.gather(*(report(self.job, self._pool, n) for n in indices))
            self._reported.update(zip(indices, contexts, strict=True))

    async def problem(self, record: Record) -> Problem:
        feedback, lacks = record["feedback"], await self.job.reviser.solver.lacks()
        context = context_of(self.job, self._state(record), feedback, lacks)
        system, user = (message["content"] for message in context.messages(self._settings))
        return Problem(f"{record['task']}, {record['parent']}", user, system)

    def episodes(self, record: Record) -> Group:
        """The very ids that were sampled: text is never encoded again."""
        prompt_ids, group = tuple(record["prompt_ids"]), []
        for member, fields in enumerate(record["candidates"]):
            ids, logprobs = record["token_ids"][member], record["logprobs"][member]
            trials = [*map(read_trial, fields["trials"])]
            source = fields["harness"] and self.job.folder.harness(fields["harness"])
            step = as_step(fields["response"], source, fields["error"], trials, self._settings)
            if "thoughts" in record:  # An older run's groups have none.
                step = replace(step, thought=record["thoughts"][member])
            turn = Turn(prompt_ids, tuple(ids), tuple(logprobs))
            ending: Ending = "context" if record["finish_reasons"][member] == "length" else "done"
            group.append(Episode((turn,), record["rewards"][member], (step,), ending))
        return tuple(group)

    def conclude(self, records: Sequence[Record]) -> tuple[Metrics, Record | None]:
        if all(reward is None for record in records for reward in record["rewards"]):
            raise UnavailableError("No candidate of this update could be scored.")
        self._pool, self._latest = multistep.advance(self._pool, records, self._settings), records
        return group_metrics(records), asdict(self._pool)

    def groups_of(self, step: int) -> dict[int, Record]:
        """Those that an update learnt from, by index. After a resume, the journal has them."""
        contexts, records = self._settings.contexts, self._latest
        if not (records and records[0]["index"] // contexts == step):
            journalled = self.job.folder.journal.read(self.kind)
            records = [record for record in journalled if record["index"] // contexts == step]
        in_order = sorted(records, key=lambda record: Place.of(record).redraw)
        return {record["index"]: record for record in in_order}

    def _state(self, record: Record) -> State:
        return self._pool.states[self._pool.position(Place.of(record).number)]


async def sample_group(job: Job, pool: Pool, place: Place, made: Context | None) -> Record:
    """One context's G revisions with their rewards. Its place decides its questions and keys."""
    folder, settings, index = job.folder, job.reviser.settings, place.number
    started = time.perf_counter()
    context = made or await report(job, pool, index)
    reported = time.perf_counter()
    members = range(settings.group_size)
    responses = await asyncio.gather(*(respond(job, context, index, m) for m in members))

    async def conclude() -> Record:
        candidates = [Candidate.from_json(each["candidate"]) for each in responses]
        heir = await multistep.find_heir(job.reviser, pool, index, context, candidates)
        terms = [each["terms"] for each in responses]
        proposing = max(each["proposing_seconds"] for each in responses)
        record = {
            **place.fields,
            **({"start": pool.states[pool.position(index)].task} if settings.joint else {}),
            "task": context.task.name,
            "parent": folder.save_harness(context.parent),
            "feedback": [asdict(trial) for trial in context.feedback],
            "prompt_ids": responses[0]["prompt_ids"],
            "token_ids": [each["token_ids"] for each in responses],
            "logprobs": [each["logprobs"] for each in responses],
            "finish_reasons": [each["finish_reason"] for each in responses],
            "thoughts": [each["thought"] for each in responses],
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

    return await folder.hosts.on(host_of(folder.hosts, settings, index), f"group {index}", conclude)
