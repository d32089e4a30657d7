"""Where a pool's states come from: the starting harness, a teacher corpus, or revision runs."""

import math
from collections.abc import Mapping

from harness_jax.at_once import at_once
from harness_jax.chat import address
from harness_jax.revise import history
from harness_jax.revise.round import run_round, score_in_full
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.settings import Settings
from harness_jax.train.job import Job
from harness_jax.train.pool import State


async def make_states(job: Job, positions: range) -> list[State]:
    """A position alone decides its state, given the proposer that training began with."""
    settings = job.reviser.settings
    rounds, wanted = settings.pool.rounds, [origin(position, settings) for position in positions]
    lengths = {  # A later round overwrites an earlier one, which leaves each run's length.
        (task, number // rounds): number % rounds + 1
        for task, number in wanted
        if number is not None and task not in job.parents
    }
    revised = await _revision_runs(job, lengths) if lengths else {}

    def state(task: str, number: int | None) -> State:
        if number is None:
            return State(task, job.starts[task].harness)
        if stored := job.parents.get(task):
            return State(task, stored[number % len(stored)])
        return revised[task, number // rounds, number % rounds]

    return [state(*each) for each in wanted]


def origin(position: int, settings: Settings) -> tuple[str, int | None]:
    """A state's task, and which of that task's revised parents it has, if any.

    Tasks come in turn, and a task's revised states are spread evenly among its others.
    """
    tasks, pool = settings.tasks, settings.pool
    lap, place = divmod(position, len(tasks))
    task = tasks[place]
    if pool.revised_tasks and task not in pool.revised_tasks:
        return task, None
    earlier = lap * tasks.count(task) + tasks[:place].count(task)
    before, after = (math.floor(n * pool.revised_share + 1e-9) for n in (earlier, earlier + 1))
    return task, before if after > before else None


async def _revision_runs(
    job: Job, lengths: Mapping[tuple[str, int], int]
) -> dict[tuple[str, int, int], State]:
    """The state after each round of each (task, run), by Eq. 7. Every round is journalled."""
    reviser, folder, settings = job.reviser, job.folder, job.reviser.settings
    played = _played(job)
    due = folder.hosts.deal([run for run, n in lengths.items() if (*run, n - 1) not in played])

    async def revise(run: tuple[str, int]) -> None:
        start, scoring_index = job.starts[run[0]], address("pool", run)
        state = State(run[0], start.harness)
        for number in range(lengths[run]):
            at, index = (*run, number), address("pool", run, number)
            if at not in played:
                context = await reviser.context(start.task, state.parent, index, state.history)
                result = await run_round(
                    reviser, [context], index, score_in_full(reviser, scoring_index)
                )
                record = {"at": at, **result.record(folder)}
                folder.journal.append("pool_round", **record)
                played[at] = _state_after(record, job)
            state = played[at]
            bar.advance()

    with progress("Revised parents", total=sum(lengths[run] for run in due)) as bar:
        await at_once(settings.at_once, revise, due)
        folder.hosts.meet()
        states = _played(job)
        still = sum(state.parent == job.starts[state.task].harness for state in states.values())
        bar.note(f"{still} of these {len(states)} states are still at the starting harness.")
    return states


def _played(job: Job) -> dict[tuple[str, int, int], State]:
    rounds = job.folder.journal.read("pool_round")
    return {tuple(record["at"]): _state_after(record, job) for record in rounds}


def _state_after(record: Record, job: Job) -> State:
    kept = job.folder.harness(record["kept"])
    return State(record["at"][0], kept, history.from_json(record["history"]))
