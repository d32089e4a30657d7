"""What happens to the pool between updates. In single-step RL, nothing does."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from harness_jax.at_once import at_once
from harness_jax.chat import address
from harness_jax.harness.trial import mean_score, require_scores
from harness_jax.revise.candidate import Candidate, best
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser
from harness_jax.revise.round import Round
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.settings import Settings
from harness_jax.train.job import Job
from harness_jax.train.origins import make_states
from harness_jax.train.pool import Heir, Pool, State, with_headroom
from harness_jax.train.responses import scoring_index_of


def is_due(pool: Pool, step: int, settings: Settings) -> bool:
    """Whether the pool needs `stock` before this update."""
    return not pool.refreshed and (len(pool.states) < _size(settings) or _refreshes(step, settings))


def keeps_states(pool: Pool, step: int, settings: Settings) -> bool:
    """Whether this update's states are known before the one before it ends."""
    return settings.pool.advance != "online" and not is_due(pool, step, settings)


async def stock(pool: Pool, step: int, job: Job) -> Pool:
    settings = job.reviser.settings
    if _refreshes(step, settings):
        return await _refresh(pool, step, job)
    missing = await make_states(job, range(len(pool.states), _size(settings)))
    return replace(pool, states=(*pool.states, *missing))


def advance(pool: Pool, records: Sequence[Record], settings: Settings) -> Pool:
    """The pool after an update's visits."""
    heirs = [Heir.from_json(record["heir"]) for record in records if record.get("heir")]
    if settings.pool.advance == "online":
        return pool.moved_to(heirs)
    return pool.noting(heirs, settings.pool)


async def find_heir(
    reviser: Reviser, pool: Pool, index: int, context: Context, candidates: Sequence[Candidate]
) -> Record | None:
    """The state that a visit leads to, as the journal keeps it."""
    settings, child, position = reviser.settings, best(candidates), pool.position(index)
    if settings.pool.advance == "never" or pool.refreshed or not (child and child.source):
        return None
    state, gain = State(pool.states[position].task, child.source, context.history), None
    if settings.pool.advance == "offline" or settings.revision.history:
        (parent,) = await reviser.score(context, ["NO CHANGE"], scoring_index_of(index, settings))
        if parent.loads and not parent.unavailable:
            history = Round(context, parent, candidates, always_move=True).history
            state, gain = replace(state, history=history), child.score - parent.score
    return asdict(Heir(position, state, gain))


async def _refresh(pool: Pool, step: int, job: Job) -> Pool:
    """Parents give way to their heirs, more states join, and those with no room to gain leave."""
    reviser, settings = job.reviser, job.reviser.settings
    joining = await make_states(job, range(len(pool.states), settings.pool.refresh_size))
    states = [*pool.moved_to(pool.heirs).states, *joining]
    keys = [(state.task, digest(state.parent)) for state in states]
    known = _scores(job.folder)
    unscored = {key: state for key, state in zip(keys, states, strict=True) if key not in known}
    due = job.folder.hosts.deal(list(unscored.values()))

    async def rescore(state: State) -> None:
        task = job.starts[state.task].task
        trials = await reviser.trials(task, state.parent, "scoring", address("refresh"))
        require_scores(trials)
        name, score = job.folder.save_harness(state.parent), mean_score(trials)
        job.folder.journal.append("pool_score", task=state.task, harness=name, score=score)
        bar.advance()

    with progress("Rescoring the pool", total=len(due)) as bar:
        await at_once(settings.at_once, rescore, due)
        job.folder.hosts.meet()
        known = _scores(job.folder)
        roomy = with_headroom(states, [known[key] for key in keys], settings.pool)
        bar.note(
            f"{len(pool.heirs)} parents advanced. {len(roomy)} of {len(states)} states have "
            f"headroom{'' if roomy else ', so all stay'}."
        )
    return Pool(tuple(roomy or states), first_index=step * settings.contexts)


def _scores(folder: RunFolder) -> dict[tuple[str, str], float]:
    return {(r["task"], r["harness"]): r["score"] for r in folder.journal.read("pool_score")}


def _size(settings: Settings) -> int:
    """States that this run would never visit are not made."""
    return min(settings.pool.size or len(settings.tasks), settings.steps * settings.contexts)


def _refreshes(step: int, settings: Settings) -> bool:
    return settings.pool.advance == "offline" and step == settings.pool.refresh_step
