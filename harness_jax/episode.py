"""What a policy did, in token ids and in words: everything trainable is an `Episode`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

Ending = Literal["done", "turns", "context"]
"""Why an episode ended: the environment ended it, or it ran out of turns or of context."""


@dataclass(frozen=True)
class Turn:
    """One prompt and its continuation, as the very ids that the model read and wrote."""

    prompt_ids: tuple[int, ...]
    token_ids: tuple[int, ...]
    logprobs: tuple[float, ...] | None = None  # The sampler's; a teacher's text has none.

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Undoes `dataclasses.asdict`."""
        logprobs = None if fields["logprobs"] is None else tuple(fields["logprobs"])
        return cls(tuple(fields["prompt_ids"]), tuple(fields["token_ids"]), logprobs)


@dataclass(frozen=True)
class Verdict:
    """A verifier's judgement of a state. The policy does not see it while it acts."""

    score: float  # In [0, 1], where 1 is a pass.
    checks: Mapping[str, bool] = field(default_factory=dict)  # Its separate tests, by name.
    output: str = ""  # What it printed.
    artefact: str = ""  # What it judged: an answer, a patch or a program.
    reward: float | None = None  # A shaped reward to train on, in place of the score.


@dataclass(frozen=True)
class Step:
    """One turn as text: the policy's reply, and the environment's response to it."""

    reply: str
    action: str  # The part of the reply that was executed. Empty if none was.
    observation: str
    thought: str = ""  # Reasoning that the reply does not hold.
    error: bool = False  # The action was malformed, was refused or failed.
    state: str = ""  # Names the state that it started from. The first has the empty name.
    verdict: Verdict | None = None  # Of the state that it reached, if that was asked for.
    cut_off: bool = False  # The reply ran into its token limit.


@dataclass(frozen=True)
class Episode:
    """One attempt at a problem. A single revision is an episode of one turn."""

    turns: tuple[Turn, ...]  # Empty for an endpoint, or a transcript.
    reward: float | None = None  # None is a missing reward, which is not a zero.
    steps: tuple[Step, ...] = ()  # One for each turn. The last has the final verdict.
    ending: Ending = "done"

    @property
    def verdict(self) -> Verdict | None:
        return self.steps[-1].verdict if self.steps else None

    @property
    def passed(self) -> bool:
        return self.verdict is not None and self.verdict.score >= 1

    def to_json(self) -> dict[str, Any]:
        """As `dataclasses.asdict`, which would copy every token id, one call at a time."""
        return asdict(replace(self, turns=())) | {"turns": [vars(turn) for turn in self.turns]}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Undoes `to_json`."""
        turns = map(Turn.from_json, fields["turns"])
        steps = (
            Step(**each | {"verdict": each["verdict"] and Verdict(**each["verdict"])})
            for each in fields["steps"]
        )
        return cls(tuple(turns), fields["reward"], tuple(steps), fields["ending"])


Group = tuple[Episode, ...]
"""The attempts at one context, whose rewards are compared with each other."""
