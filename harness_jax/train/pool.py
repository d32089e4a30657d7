"""The parents that GRPO's contexts visit in turn, and how multistep RL moves them on.

Rewards stay immediate: no credit crosses from a revision to the one before it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from harness_jax.harness.trial import at_least
from harness_jax.revise import history
from harness_jax.revise.history import History
from harness_jax.runs.journal import Record
from harness_jax.settings import PoolSettings


@dataclass(frozen=True)
class State:
    task: str  # As the config names it.
    parent: str
    history: History = ()

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(fields["task"], fields["parent"], history.from_json(fields["history"]))


@dataclass(frozen=True)
class Heir:
    """The best child of a visit."""

    position: int  # Its parent's, in the pool.
    state: State
    gain: float | None  # Over its parent, where that was scored on the same questions.

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(fields["position"], State.from_json(fields["state"]), fields["gain"])


@dataclass(frozen=True)
class Pool:
    """Each checkpoint holds the pool as its update left it."""

    states: Sequence[State] = ()
    heirs: Sequence[Heir] = ()  # Offline: each state's best so far.
    first_index: int = 0  # Of the context that visits the first state.

    @classmethod
    def from_json(cls, fields: Record | None) -> Self:
        if fields is None:
            return cls()
        states, heirs = map(State.from_json, fields["states"]), map(Heir.from_json, fields["heirs"])
        return cls(tuple(states), tuple(heirs), fields["first_index"])

    @property
    def refreshed(self) -> bool:
        return self.first_index > 0

    def position(self, index: int) -> int:
        """The state that a context visits."""
        return (index - self.first_index) % len(self.states)

    def moved_to(self, heirs: Iterable[Heir]) -> Self:
        """Online, a visit's best candidate is the next parent, even if it scores below this one."""
        states = list(self.states)
        for heir in heirs:
            states[heir.position] = heir.state
        return replace(self, states=tuple(states), heirs=())

    def noting(self, heirs: Iterable[Heir], settings: PoolSettings) -> Self:
        """Offline, parents stay. Each remembers its child of the largest sufficient gain."""
        known = (heir for heir in (*self.heirs, *heirs) if heir.gain is not None)
        gaining = [heir for heir in known if at_least(heir.gain or 0, settings.min_gain)]
        best = {heir.position: heir for heir in sorted(gaining, key=lambda heir: heir.gain or 0)}
        return replace(self, heirs=tuple(best.values()))


def with_headroom(
    states: Sequence[State], scores: Sequence[float], settings: PoolSettings
) -> list[State]:
    """The states that are well below the best of their task, and so can surely be improved."""
    best: dict[str, float] = {}
    for state, score in zip(states, scores, strict=True):
        best[state.task] = max(score, best.get(state.task, score))
    return [
        state
        for state, score in zip(states, scores, strict=True)
        if at_least(best[state.task] - score, settings.min_headroom)
    ]
