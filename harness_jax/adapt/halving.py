"""Successive halving: a round's candidates share an allowance, and the better ones get more rows.

All take the scoring rows in the same order, so any two can be compared on the same rows.
"""

import asyncio
import contextlib
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from harness_jax.adapt.budget import Allowance, Cost, HeldoutCostEstimate
from harness_jax.adapt.scoring import Scoreboard, unchanged
from harness_jax.errors import BudgetExceeded
from harness_jax.revise.candidate import Candidate, Ending, cost_adjusted_score
from harness_jax.revise.prompt import Context
from harness_jax.revise.round import Round
from harness_jax.settings import CostSettings, Settings

_FIRST_ROWS = 4
_FEWEST_ROWS = 8  # On fewer, no candidate is halved away, and only a clear winner is kept.
_CALLS_EACH = 24  # A round may take this many for each candidate, up to half of what is left.
_ENOUGH_ROWS = 25  # For a harness that has no rival left.
_CLEAR = 2.2  # Standard errors, by which a harness is clearly behind another.
_LEVEL = 0.02  # Two harnesses are level within this, or within half a standard error if less.
_DOUBT = 0.75  # Standard errors, by which one must lead another that has run more rows.
_CHEAPER = 0.8
_CALL_TOKENS = 50  # What a call weighs beside its tokens.


class Comparisons:
    """Compares programs on the scoring rows that both have run."""

    def __init__(self, board: Scoreboard, cost: CostSettings) -> None:
        self._board, self._cost = board, cost

    def scores(self, source: str) -> dict[int, float]:
        trials = self._board.trials[source].items()
        return {n: cost_adjusted_score(t, self._cost) for n, t in trials if t.score is not None}

    def lead(self, source: str, other: str) -> tuple[float, float]:
        """The mean difference, and its standard error as if one more row had differed."""
        ours, theirs = self.scores(source), self.scores(other)
        if not (gains := [score - theirs[n] for n, score in ours.items() if n in theirs]):
            return 0.0, 1.0
        mean = statistics.fmean(gains)
        return mean, math.sqrt(sum((gain - mean) ** 2 for gain in gains) + 1) / len(gains)

    def is_clearly_ahead(self, source: str, other: str) -> bool:
        lead, error = self.lead(source, other)
        return lead > _CLEAR * error

    def price(self, source: str) -> float:
        trials = self._board.of(source)
        return statistics.fmean([_CALL_TOKENS * t.model_calls + t.tokens for t in trials] or [0])

    def beats(self, source: str, other: str) -> bool:
        """Of two that are level, the cheaper wins, unless a few rows or none right show nothing."""
        lead, error = self.lead(source, other)
        level, ours, theirs = min(_LEVEL, error / 2), self.scores(source), self.scores(other)
        if len(ours) < len(theirs):  # It may only have been lucky on its fewer rows.
            return lead > _DOUBT * error
        if len(theirs) >= _FEWEST_ROWS and self.price(source) < _CHEAPER * self.price(other):
            return lead >= -level and any(ours.get(n, 0) > 0 for n in theirs)
        return lead > (level if self.price(other) < _CHEAPER * self.price(source) else 1e-9)

    def front(self, leader: str, size: int) -> list[str]:
        """The leader, and then each program that gains most on rows where those before it fail."""
        chosen, best = [leader], self.scores(leader)

        def adds(source: str) -> float:
            scores = self.scores(source)
            common = [n for n in scores if n in best]
            hopeless = sum(scores[n] for n in common) < sum(best[n] for n in common) / 2
            return 0 if hopeless else sum(max(scores[n] - best[n], 0) for n in common)

        while len(chosen) < size and adds(rival := max(list(self._board.trials), key=adds)) >= 2:
            chosen.append(rival)
            scores = self.scores(rival)
            best = {n: max(score, scores.get(n, score)) for n, score in best.items()}
        return chosen


class HalvingScorer:
    """A `Scorer` for one round, which may spend this `share` of what the search has left."""

    def __init__(
        self,
        board: Scoreboard,
        heldout: HeldoutCostEstimate,
        allowance: Allowance,
        settings: Settings,
        leader: str,
        share: float,
    ) -> None:
        self._board, self._heldout, self._allowance = board, heldout, allowance
        self._compare, self._cost = Comparisons(board, settings.cost), settings.cost
        self._leader, self._share = leader, share
        self._alive: list[str] = []
        self._endings: dict[str, Ending] = {}
        self._later = Cost()  # Of the allowance, what is kept for later rounds.
        self._rows = 0  # That all who are alive have run.

    async def __call__(self, context: Context, candidates: Sequence[Candidate]) -> Round:
        board, exceeded = self._board, ""
        loaded = (each.source for each in candidates if each.source and not each.error)
        self._alive = [*dict.fromkeys([self._leader, *loaded])]
        try:
            await self._race()
        except BudgetExceeded as error:
            exceeded = error.measure
        with contextlib.suppress(BudgetExceeded):
            await self._run_free_rows()
        decided = self._rows >= min(_FEWEST_ROWS, len(board.questions))
        if not decided:
            rivals = [source for source in self._alive if source != self._leader]
            ahead = self._compare.is_clearly_ahead
            self._end([source for source in rivals if not ahead(source, self._leader)], "budget")
        winner = self._leader if self._leader in self._alive or not self._alive else self._alive[0]
        for source in sorted(self._alive, key=self._compare.price):
            winner = source if self._compare.beats(source, winner) else winner
        parent = board.candidate(unchanged(self._leader))
        scored = [board.candidate(c, self._endings.get(c.source or "", "")) for c in candidates]
        kept = next(each for each in (parent, *scored) if each.source == winner and not each.error)
        others = [each for each in scored if each.loads and each.source != self._leader]
        if others and all(each.ended_early == "budget" and not each.trials for each in others):
            decided = False
        exceeded = "" if decided else exceeded or self._allowance.scarcest()
        return Round(context, parent, scored, cost=self._cost, winner=kept, exceeded=exceeded)

    async def _race(self) -> None:
        left = self._left()
        later = left.times(1 - self._share)
        least = min(_CALLS_EACH * (len(self._alive) - 1), left.calls / 2)
        self._later = later = later._replace(calls=min(later.calls, max(left.calls - least, 0)))
        for size in (_FIRST_ROWS, _FEWEST_ROWS):
            self._make_room(size := min(size, len(self._board.questions)))
            await self._extend(Cost(), most=size)
        while self._rows < len(self._board.questions):
            rungs = max(math.ceil(math.log2(len(self._paying()) or 1)), 1)
            await self._extend(later.plus(self._left().plus(later, -1), 1 - 1 / rungs))
            if rungs == 1:
                break
            self._halve()

    def _make_room(self, size: int) -> None:
        """Ends the dearest, and of equals the last, until the rest can run on so many rows."""
        while len(self._alive) > 1 and not self._fits(size, Cost()):
            if not (rivals := [source for source in self._paying() if source != self._leader]):
                return
            self._end([max(reversed(rivals), key=self._calls)], "budget")

    async def _run_free_rows(self) -> None:
        """Rows that cost no call are free, so those who need none go on alone."""
        finalists, self._alive = self._alive, [s for s in self._alive if s not in self._paying()]
        free, rows = list(self._alive), self._rows
        try:
            await self._extend(self._later, lone=True)
        finally:
            self._alive = [s for s in finalists if s in self._alive or s not in free]
            self._rows = rows

    async def _extend(self, floor: Cost, most: float = math.inf, lone: bool = False) -> None:
        """Runs all who are alive on twice the rows, while that leaves `floor` of the allowance."""
        board = self._board
        while self._alive and (lone or self._is_open()):
            size = int(min(max(2 * self._rows, _FIRST_ROWS), len(board.questions), most))
            while size > self._rows and not self._fits(size, floor):
                size -= 1
            if size <= self._rows:
                return
            self._reserve()
            runs = (board.run(source, range(size)) for source in self._alive)
            for outcome in await asyncio.gather(*runs, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
            await board.rerun_lost(self._alive)
            self._rows = size
            self._prune()

    def _is_open(self) -> bool:
        """Whether more rows could change the choice, or show that a perfect score is none."""
        perfect = all(trial.score == 1 for trial in self._board.of(self._alive[0]))
        return len(self._alive) > 1 or self._rows < _ENOUGH_ROWS * (1 + perfect)

    def _fits(self, size: int, floor: Cost) -> bool:
        need = Cost()
        for source in self._alive:
            due = sum(place not in self._board.trials[source] for place in range(size))
            need = need.plus(self._heldout.per_question(self._board.of(source)), due)
        spare = self._left().plus(floor, -1)
        return all(needed <= max(have, 0) for needed, have in zip(need, spare, strict=True))

    def _prune(self) -> None:
        """Ends those that an outage hit, that are clearly behind, or too dear to report on."""
        board = self._board
        if self._leader in self._alive:
            board.require_answers(self._leader)
        self._end([source for source in self._alive if board.lost_a_trial(source)], "")
        room = self._allowance.left()
        self._end(
            [s for s in self._alive if s != self._leader and self._is_too_dear(s, room)], "budget"
        )
        ahead = self._compare.is_clearly_ahead
        behind = [s for s in self._alive if any(ahead(other, s) for other in self._alive)]
        self._end(behind if len(behind) < len(self._alive) else [], "dropped")

    def _is_too_dear(self, source: str, room: Cost) -> bool:
        """Its held-out trials would leave too little to find out whether it is the best.

        One that makes no call never is.
        """
        trials = self._board.of(source)
        due = max(min(_ENOUGH_ROWS, len(self._board.questions)) - len(trials), 0)
        each = self._heldout.per_question(trials)
        need = self._heldout.comparison(trials).plus(each, due * (each.calls > 1))
        least = self._heldout.comparison([replace(trial, calls=()) for trial in trials])
        return any(n > max(have, floor) for n, have, floor in zip(need, room, least, strict=True))

    def _halve(self) -> None:
        """Of those that pay for their rows, the worse half go, but never the leader or the best."""

        def rank(source: str) -> tuple[float, float]:
            scores = self._compare.scores(source)
            return -sum(scores.get(n, 0) for n in range(self._rows)), self._calls(source)

        ranked = sorted(self._paying(), key=rank)
        worse = [s for s in ranked[math.ceil(len(ranked) / 2) :] if s != self._leader]
        self._end(worse or [s for s in ranked[1:] if s != self._leader][-1:], "dropped")

    def _end(self, sources: Sequence[str], ending: Ending) -> None:
        self._endings |= dict.fromkeys(sources, ending)
        self._alive = [source for source in self._alive if source not in sources]

    def _paying(self) -> list[str]:
        return [source for source in self._alive if self._calls(source)]

    def _calls(self, source: str) -> float:
        return self._heldout.per_question(self._board.of(source)).calls

    def _comparison(self) -> Cost:
        """Of the start with the dearest harness that may yet win."""
        costs = [self._heldout.comparison(self._board.of(s)) for s in self._alive or [self._leader]]
        return Cost(*map(max, zip(*costs, strict=True)))

    def _reserve(self) -> None:
        self._heldout.tracker.reserve = self._comparison().with_margin()

    def _left(self) -> Cost:
        return self._allowance.left().plus(self._comparison().with_margin(), -1)
