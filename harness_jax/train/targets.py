"""From a rollout group to the learner's targets, for the algorithms other than plain GRPO."""

import abc
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from harness_jax.agents.environment import Problem
from harness_jax.chat import stable_hash
from harness_jax.credit.base import Credit, CreditContext, Credits
from harness_jax.credit.methods import assign
from harness_jax.episode import Turn
from harness_jax.errors import UnavailableError
from harness_jax.learner.batches import Target, merge_turns
from harness_jax.runs.journal import Record
from harness_jax.train.rollouts import GroupId, RolloutGroup, RolloutSource, retried
from harness_jax.train.trainer import Metrics, Trainer

C = TypeVar("C")


@dataclass(frozen=True)
class _GroupCredit(Generic[C]):
    """An algorithm's result for one group, and what it cost. The journal calls it a `lesson`."""

    id: GroupId
    digest: str  # The group's, since one that was sampled again has the same id.
    credit: C | None  # None after an outage.
    spent: dict[str, int]
    faults: list[str]
    seconds: float


class Algorithm(abc.ABC, Generic[C]):
    """Turns a group into targets: one host computes its credit, and every host makes the targets.

    Credit may cost judge calls or forward passes. If it does, it is journalled, so that a resumed
    run does not pay for it again.
    """

    phase: ClassVar[str]  # The time of `compute_credit` is logged as `time/PHASE`.

    def __init__(self, trainer: Trainer, rollouts: RolloutSource[Any]) -> None:
        self.settings, self._folder, self._rollouts = trainer.settings, trainer.folder, rollouts
        self._results: list[_GroupCredit[C]] = []  # Of this update.
        self._restored = {
            record["group"]: self._from_json(record)
            for record in self._folder.journal.read("lesson")
            if record["index"] >= rollouts.indices(trainer.step).start
        }

    @abc.abstractmethod
    async def compute_credit(self, problem: Problem, group: RolloutGroup, spent: Counter[str]) -> C:
        """What to learn from a group. The resources that this takes are added to `spent`."""

    @abc.abstractmethod
    def make_targets(self, group: RolloutGroup, credit: C) -> list[Target]: ...

    @abc.abstractmethod
    def credit_to_json(self, credit: C) -> Record: ...

    @abc.abstractmethod
    def credit_from_json(self, fields: Record) -> C: ...

    def metrics(self, credits: Sequence[C]) -> Metrics:
        """The algorithm's own metrics of one update."""
        return {}

    def stop_reason(self, history: Sequence[Metrics]) -> str:
        """Why training must stop after these updates. Empty if it may go on."""
        return ""

    async def targets(self, group: RolloutGroup) -> list[Target]:
        """A group's targets. After an outage there are none."""
        host, name = self._rollouts.host_of(group.id.number), f"credit {group.id.number}"
        result = await self._folder.hosts.run_on(
            host, name, lambda: self._credit(group), self._from_json, self._to_json
        )
        self._results.append(result)
        return [] if result.credit is None else self.make_targets(group, result.credit)

    def end_update(self) -> Metrics:
        """The metrics of the groups that were given targets since the last call."""
        results, self._results = sorted(self._results, key=lambda result: result.id), []
        if not (credits := [each.credit for each in results if each.credit is not None]):
            cause = results[-1].faults[-1]
            raise UnavailableError(f"No group of this update could be learnt from: {cause}")
        spent: Counter[str] = sum((Counter(each.spent) for each in results), Counter())
        metrics = self.metrics(credits) | {f"cost/{name}": n for name, n in spent.items()}
        if spent:
            metrics[f"time/{self.phase}"] = sum(each.seconds for each in results) / len(results)
        if missing := len(results) - len(credits):
            metrics["missing_lessons"] = missing
        return metrics

    async def _credit(self, group: RolloutGroup) -> _GroupCredit[C]:
        if group.digest in self._restored:
            return self._restored.pop(group.digest)
        problem, started = await self._rollouts.problem(group), time.perf_counter()
        spent: Counter[str] = Counter()
        faults: list[str] = []
        credit = await retried(lambda: self.compute_credit(problem, group, spent), faults)
        seconds = time.perf_counter() - started
        result = _GroupCredit(group.id, group.digest, credit, dict(+spent), faults, seconds)
        if credit is not None and result.spent:
            self._folder.journal.append("lesson", **self._to_json(result))
        return result

    def _to_json(self, result: _GroupCredit[C]) -> Record:
        return {
            **result.id.to_json(),
            "group": result.digest,
            "notes": None if result.credit is None else self.credit_to_json(result.credit),
            "spent": result.spent,
            "faults": result.faults,
            "seconds": result.seconds,
        }

    def _from_json(self, record: Record) -> _GroupCredit[C]:
        credit = None if record["notes"] is None else self.credit_from_json(record["notes"])
        cost = record["spent"], record["faults"], record["seconds"]
        return _GroupCredit(GroupId.from_json(record), record["group"], credit, *cost)


class PolicyGradient(Algorithm[Credits]):
    """Eq. 2, with the advantages that `credit.method` gives to each turn or token."""

    phase = "signals"

    def __init__(
        self, trainer: Trainer, rollouts: RolloutSource[Any], context: CreditContext
    ) -> None:
        super().__init__(trainer, rollouts)
        self._context = context

    async def compute_credit(
        self, problem: Problem, group: RolloutGroup, spent: Counter[str]
    ) -> Credits:
        settings = self.settings
        key = stable_hash(settings.seed + settings.proposer_seed, "credit", group.id.number)
        update = group.id.index // settings.contexts + 1
        context = replace(self._context, update=update, key=key, spent=spent)
        return await assign(problem, group.episodes, context, settings.credit)

    def make_targets(self, group: RolloutGroup, credit: Credits) -> list[Target]:
        targets = []
        for episode, credits in zip(group.episodes, credit, strict=True):
            if episode.reward is not None:
                targets += episode_targets(episode.turns, credits)
        return targets

    def credit_to_json(self, credit: Credits) -> Record:
        def plain(each: Credit) -> Record:
            return {name: np.asarray(value).tolist() for name, value in vars(each).items()}

        return {"credits": [[*map(plain, turns)] for turns in credit]}

    def credit_from_json(self, fields: Record) -> Credits:
        def restored(each: Record) -> Credit:
            arrays: Record = {name: np.array(x) for name, x in each.items() if isinstance(x, list)}
            return Credit(**each | arrays)

        return [[*map(restored, turns)] for turns in fields["credits"]]


def episode_targets(turns: Sequence[Turn], credits: Sequence[Credit]) -> list[Target]:
    """The targets of one episode, given each turn's credit."""
    pairs = zip(turns, credits, strict=True)
    return merge_turns(Target(turn, c.advantage, c.likelihood, c.mask) for turn, c in pairs)
