"""The pool of parent harnesses that RL revises, and how multistep RL replaces them by children.

In single-step RL the pool never changes. In multistep RL rewards stay immediate: no credit crosses
from a revision to the one before it.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

from harness_jax.chat import stable_hash
from harness_jax.concurrency import map_concurrently
from harness_jax.harness.trial import at_least, mean_score, require_scores
from harness_jax.revise.candidate import History, read_history
from harness_jax.revise.reviser import Reviser
from harness_jax.revise.round import run_round, score_in_full
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.settings import PoolSettings, Settings
from harness_jax.tasks.task import StartingPoint
from harness_jax.train.collect import Parents


@dataclass(frozen=True)
class ParentState:
    """A harness to revise, with its task and the revisions that led to it."""

    task: str  # As the config names it.
    parent: str
    history: History = ()

    @classmethod
    def from_json(cls, fields: Record) -> Self:
        return cls(fields["task"], fields["parent"], read_history(fields["history"]))


@dataclass(frozen=True)
class BestChild:
    """The best revision of one group, as the state that may replace its parent."""

    position: int  # Its parent's, in the pool.
    state: ParentState
    gain: float | None  # Over its parent, where that was scored on the same questions.

    @classmethod
    def from_json(cls, fields: Record) -> Self:
        return cls(fields["position"], ParentState.from_json(fields["state"]), fields["gain"])


@dataclass(frozen=True)
class ParentPool:
    """The states that groups visit in turn. Each checkpoint holds it as its update left it."""

    states: Sequence[ParentState] = ()
    best_children: Sequence[BestChild] = ()  # Offline: each state's best so far.
    first_index: int = 0  # Of the group that visits the first state.

    @property
    def refreshed(self) -> bool:
        return self.first_index > 0

    def position(self, index: int) -> int:
        """The position of the state that a group visits."""
        return (index - self.first_index) % len(self.states)

    def state(self, index: int) -> ParentState:
        return self.states[self.position(index)]

    def advance(self, children: Iterable[BestChild], settings: PoolSettings) -> Self:
        """The pool after an update.

        Online, each best child replaces its parent, even if it scores lower. Offline, parents
        stay, and each remembers its child of the largest gain, if that is at least `min_gain`.
        """
        if settings.advance == "online":
            return self.replace_parents(children)
        known = (each for each in (*self.best_children, *children) if each.gain is not None)
        gaining = [each for each in known if at_least(each.gain or 0, settings.min_gain)]
        kept = {each.position: each for each in sorted(gaining, key=lambda each: each.gain or 0)}
        return replace(self, best_children=tuple(kept.values()))

    def replace_parents(self, children: Iterable[BestChild]) -> Self:
        states = list(self.states)
        for child in children:
            states[child.position] = child.state
        return replace(self, states=tuple(states), best_children=())

    def to_json(self) -> Record:
        states, children = [*map(asdict, self.states)], [*map(asdict, self.best_children)]
        return {"states": states, "heirs": children, "first_index": self.first_index}

    @classmethod
    def from_json(cls, fields: Record | None) -> Self:
        if fields is None:
            return cls()
        states = tuple(map(ParentState.from_json, fields["states"]))
        return cls(states, tuple(map(BestChild.from_json, fields["heirs"])), fields["first_index"])


@dataclass(frozen=True)
class PoolBuilder:
    """Fills the pool from starting harnesses, a teacher's corpus, or the proposer's revisions."""

    reviser: Reviser
    starts: Mapping[str, StartingPoint]  # By the task's name in the config.
    stored_parents: Parents
    folder: RunFolder

    def is_due(self, pool: ParentPool, step: int) -> bool:
        """Whether the pool needs `build` before the update that follows `step` finished ones."""
        return not pool.refreshed and (len(pool.states) < self._size or self._refreshes(step))

    async def build(self, pool: ParentPool, step: int) -> ParentPool:
        """The pool with its missing states, or after offline RL's one refresh."""
        if self._refreshes(step):
            return await self._refresh(pool, step)
        missing = await self._make_states(range(len(pool.states), self._size))
        return replace(pool, states=(*pool.states, *missing))

    @property
    def _size(self) -> int:
        """The number of states, not counting those that this run would never visit."""
        settings = self.reviser.settings
        return min(settings.pool.size or len(settings.tasks), settings.steps * settings.contexts)

    def _refreshes(self, step: int) -> bool:
        settings = self.reviser.settings.pool
        return settings.advance == "offline" and step == settings.refresh_step

    async def _make_states(self, positions: range) -> list[ParentState]:
        """The state at each position. It depends only on the proposer that training began with."""
        settings = self.reviser.settings
        rounds, wanted = settings.pool.rounds, [origin(each, settings) for each in positions]
        lengths = {  # A later round overwrites an earlier one, which leaves each run's length.
            (task, number // rounds): number % rounds + 1
            for task, number in wanted
            if number is not None and task not in self.stored_parents
        }
        revised = await self._run_revisions(lengths) if lengths else {}

        def state(task: str, number: int | None) -> ParentState:
            if number is None:
                return ParentState(task, self.starts[task].harness)
            if stored := self.stored_parents.get(task):
                return ParentState(task, stored[number % len(stored)])
            return revised[task, number // rounds, number % rounds]

        return [state(*each) for each in wanted]

    async def _run_revisions(
        self, lengths: Mapping[tuple[str, int], int]
    ) -> dict[tuple[str, int, int], ParentState]:
        """The state after each round of each (task, run), by Eq. 7. Every round is journalled."""
        reviser, folder, states = self.reviser, self.folder, self._journalled_rounds()
        due = folder.hosts.deal([run for run, n in lengths.items() if (*run, n - 1) not in states])

        async def revise(run: tuple[str, int]) -> None:
            task, _ = run
            start, score = self.starts[task], score_in_full(reviser, stable_hash("pool", run))
            state = ParentState(task, start.harness)
            for number in range(lengths[run]):
                at, index = (*run, number), stable_hash("pool", run, number)
                if at not in states:
                    context = await reviser.context(start.task, state.parent, index, state.history)
                    result = await run_round(reviser, [context], index, score)
                    record = {"at": at, **result.record(folder)}
                    folder.journal.append("pool_round", **record)
                    states[at] = self._state_after(record)
                state = states[at]
                bar.advance()

        with progress("Revised parents", total=sum(lengths[run] for run in due)) as bar:
            await map_concurrently(reviser.settings.at_once, revise, due)
            folder.hosts.barrier()
            states = self._journalled_rounds()
            still = sum(each.parent == self.starts[each.task].harness for each in states.values())
            bar.note(f"{still} of these {len(states)} states are still at the starting harness.")
        return states

    def _journalled_rounds(self) -> dict[tuple[str, int, int], ParentState]:
        records = self.folder.journal.read("pool_round")
        return {tuple(record["at"]): self._state_after(record) for record in records}

    def _state_after(self, record: Record) -> ParentState:
        kept = self.folder.harness(record["kept"])
        return ParentState(record["at"][0], kept, read_history(record["history"]))

    async def _refresh(self, pool: ParentPool, step: int) -> ParentPool:
        """Replaces parents by their best children, adds states, and keeps those with headroom."""
        folder, settings = self.folder, self.reviser.settings
        added = await self._make_states(range(len(pool.states), settings.pool.refresh_size))
        states = [*pool.replace_parents(pool.best_children).states, *added]
        keys, scores = [(each.task, digest(each.parent)) for each in states], self._scores()
        unscored = {key: each for key, each in zip(keys, states, strict=True) if key not in scores}
        due = folder.hosts.deal(list(unscored.values()))

        async def rescore(state: ParentState) -> None:
            task, index = self.starts[state.task].task, stable_hash("refresh")
            trials = await self.reviser.trials(task, state.parent, "scoring", index)
            require_scores(trials)
            name, score = folder.save_harness(state.parent), mean_score(trials)
            folder.journal.append("pool_score", task=state.task, harness=name, score=score)
            bar.advance()

        with progress("Rescoring the pool", total=len(due)) as bar:
            await map_concurrently(settings.at_once, rescore, due)
            folder.hosts.barrier()
            scores = self._scores()
            kept = with_headroom(states, [scores[key] for key in keys], settings.pool)
            bar.note(
                f"{len(pool.best_children)} parents advanced. {len(kept)} of {len(states)} states "
                f"have headroom{'' if kept else ', so all stay'}."
            )
        return ParentPool(tuple(kept or states), first_index=step * settings.contexts)

    def _scores(self) -> dict[tuple[str, str], float]:
        records = self.folder.journal.read("pool_score")
        return {(record["task"], record["harness"]): record["score"] for record in records}


def origin(position: int, settings: Settings) -> tuple[str, int | None]:
    """A state's task, and the number of its revised parent, or None for the starting harness.

    Tasks come in turn, and a task's revised states are spread evenly among its others.
    """
    tasks, pool = settings.task_names, settings.pool
    lap, place = divmod(position, len(tasks))
    task = tasks[place]
    if pool.revised_tasks and task not in pool.revised_tasks:
        return task, None
    earlier = lap * tasks.count(task) + tasks[:place].count(task)
    before, after = (math.floor(n * pool.revised_share + 1e-9) for n in (earlier, earlier + 1))
    return task, before if after > before else None


def with_headroom(
    states: Sequence[ParentState], scores: Sequence[float], settings: PoolSettings
) -> list[ParentState]:
    """The states that are well below the best of their task, and so can surely be improved."""
    highest: dict[str, float] = {}
    for state, score in zip(states, scores, strict=True):
        highest[state.task] = max(score, highest.get(state.task, score))
    return [
        state
        for state, score in zip(states, scores, strict=True)
        if at_least(highest[state.task] - score, settings.min_headroom)
    ]
