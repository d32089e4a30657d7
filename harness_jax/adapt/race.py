"""Scores a round's candidates a few questions at a time, and drops those that cannot win.

A candidate is dropped only if full marks on all its other questions, at no cost, would not get it
kept. So the round keeps the same harness as if all had finished.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from harness_jax.at_once import at_once
from harness_jax.harness.trial import Trial
from harness_jax.revise.candidate import Candidate, Ending, worth
from harness_jax.revise.reviser import Reviser
from harness_jax.tasks.task import Task

_MIN_STEP = 4  # Trials. Smaller steps would save few calls, and take many waits.


@dataclass
class _Lane:
    """One program's trials, by the place of their question. Equal programs share a lane."""

    source: str
    trials: dict[int, Trial] = field(default_factory=dict)
    dropped: bool = False

    @property
    def lost_a_trial(self) -> bool:
        return any(trial.score is None for trial in self.trials.values())


class Race:
    """`candidates` can be read at any time, also after `run` was cut short."""

    def __init__(
        self, reviser: Reviser, task: Task, parent: Candidate, applied: Sequence[Candidate]
    ) -> None:
        self._reviser, self._task, self._settings = reviser, task, reviser.settings
        self._parent, self._applied = parent, applied
        self._questions, self._draw = reviser.sample(task, "scoring")
        # The parent's failures come first: a candidate that mends none cannot beat it.
        places = range(len(self._questions))
        self._order = sorted(places, key=lambda n: worth(parent.trials[n], self._settings.cost))
        self._lanes = {c.source: _Lane(c.source) for c in applied if c.source and not c.error}
        if parent.source in self._lanes:
            self._lanes[parent.source].trials.update(enumerate(parent.trials))

    async def run(self, one_by_one: bool, after_step: Callable[[], None] = lambda: None) -> None:
        """`one_by_one` finishes each before the next, so that a budget buys whole candidates."""
        while running := [lane for lane in self._lanes.values() if self._goes_on(lane)]:
            if one_by_one:
                running = running[:1]
            elif self._settings.drop_early:  # The leaders, whose scores may end the others.
                running.sort(key=self._ceiling, reverse=True)
                running = running[: math.ceil(len(running) / 2)]
            await at_once(len(running), self._step, running)
            after_step()

    def candidates(self, out_of_budget: bool) -> list[Candidate]:
        def scored(candidate: Candidate) -> Candidate:
            if candidate.source is None or candidate.error:
                return candidate
            lane = self._lanes[candidate.source]
            trials = [trial for _, trial in sorted(lane.trials.items())]
            ending: Ending = "dropped" if lane.dropped else ""
            if out_of_budget and not (lane.dropped or self._is_scored(lane)):
                trials, ending = [trial for trial in trials if trial.score is not None], "budget"
            return replace(candidate, trials=trials, ended_early=ending)

        return [scored(candidate) for candidate in self._applied]

    def _goes_on(self, lane: _Lane) -> bool:
        if lane.lost_a_trial or len(lane.trials) == len(self._questions):
            return False
        lane.dropped = self._settings.drop_early and self._ceiling(lane) <= self._bar(lane)
        return not lane.dropped

    async def _step(self, lane: _Lane) -> None:
        """As many questions as it must fail before it can be dropped, within bounds."""
        size = count = len(self._questions)
        if self._settings.drop_early:
            slack = (self._ceiling(lane) - self._bar(lane)) * count
            size = max(math.ceil(min(slack - 1e-9, count // 2)), count // 8, _MIN_STEP)
        if self._settings.budget.seconds:  # Small steps would leave the solver half idle.
            size = max(size, self._settings.solver_endpoint.max_concurrent // 2)
        places = self._order[len(lane.trials) :][:size]
        questions = [self._questions[place] for place in places]
        trials = await self._reviser.runner.trials(lane.source, self._task, questions, self._draw)
        lane.trials.update(zip(places, trials, strict=True))

    def _ceiling(self, lane: _Lane) -> float:
        """The highest objective that it can still reach. Rounding is as in the objective's own."""
        so_far = [worth(trial, self._settings.cost) for trial in lane.trials.values()]
        return statistics.fmean(so_far + [1.0] * (len(self._questions) - len(so_far)))

    def _bar(self, lane: _Lane) -> float:
        """What it must exceed. Among candidates, the first wins a tie."""
        # A proposer that reads the history is told of the best candidate, even if that lost.
        told = self._settings.revision.history
        bars = [-math.inf if told else self._parent.objective(self._settings.cost)]
        earlier = True
        for other in self._lanes.values():
            earlier = earlier and other is not lane
            if self._is_scored(other):
                objective = self._ceiling(other)
                bars.append(objective if earlier else math.nextafter(objective, -math.inf))
        return max(bars)

    def _is_scored(self, lane: _Lane) -> bool:
        return len(lane.trials) == len(self._questions) and not lane.lost_a_trial
