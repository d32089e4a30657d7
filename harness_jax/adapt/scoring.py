"""Scores a round's candidates: `HalvingScorer` by default, or `PaperScorer` without `halving`."""

import asyncio
import bisect
import contextlib
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from harness_jax.adapt.budget import Cost
from harness_jax.adapt.scoreboard import FEWEST_ROWS, Allowance, Scoreboard
from harness_jax.concurrency import map_concurrently
from harness_jax.errors import BudgetExceeded
from harness_jax.revise.candidate import Candidate, EarlyEnding, best, unchanged
from harness_jax.revise.prompt import Context
from harness_jax.revise.round import Round

_MIN_STEP = 4  # Trials. Smaller steps would save few calls, and take many waits.

# Successive halving.
_FIRST_ROWS = 4  # The first step, which shows what each candidate costs.
_CALLS_EACH = 24  # A round gets at least this many per candidate, or half of all that is left.
_ENOUGH_ROWS = 25  # A harness with no rival left stops here, or at twice this if it is perfect.


def _programs(candidates: Sequence[Candidate]) -> list[str]:
    """The distinct programs that load."""
    return [*dict.fromkeys(each.source for each in candidates if each.source and not each.error)]


class PaperScorer:
    """A `Scorer` for one round of the paper's search. The parent has run on every question.

    With `drop_early`, a candidate is dropped only if full marks on all its other questions, at no
    cost, would not get it kept. So the round keeps the same harness as if all had finished.
    """

    def __init__(self, board: Scoreboard, allowance: Allowance, parent: str) -> None:
        self._board, self._allowance, self._settings = board, allowance, board.settings
        self._parent, self._count = board.candidate(unchanged(parent)), len(board.questions)
        # The parent's failures come first: a candidate that fixes none cannot beat it.
        self._order = sorted(range(self._count), key=board.scores(parent).__getitem__)
        self._sources: list[str] = []
        self._dropped: set[str] = set()

    async def __call__(self, context: Context, candidates: Sequence[Candidate]) -> Round:
        self._sources, exceeded = _programs(candidates), ""
        try:
            while running := self._next():
                await map_concurrently(len(running), self._step, running)
                self._reserve_for_leader(candidates)
        except BudgetExceeded as error:
            exceeded = error.measure
        scored = self._scored(candidates, bool(exceeded))
        played = Round(context, self._parent, scored, cost=self._settings.cost, exceeded=exceeded)
        return self._affordable(played)

    def _next(self) -> list[str]:
        """The candidates that take the next step."""
        running = [source for source in self._sources if self._goes_on(source)]
        if self._board.tracker.capped:  # One by one, so that a budget buys whole candidates.
            return running[:1]
        if self._settings.drop_early:  # The leaders, whose scores may end the others.
            return sorted(running, key=self._ceiling, reverse=True)[: math.ceil(len(running) / 2)]
        return running

    def _scored(self, candidates: Sequence[Candidate], out_of_budget: bool) -> list[Candidate]:
        def ending(source: str) -> EarlyEnding:
            if source in self._dropped:
                return "dropped"
            return "budget" if out_of_budget and not self._is_scored(source) else ""

        return [self._board.candidate(each, ending(each.source or "")) for each in candidates]

    def _reserve_for_leader(self, candidates: Sequence[Candidate]) -> None:
        """Keeps back what the leader's held-out comparison needs, if the budget has that."""
        leader = best([self._parent, *self._scored(candidates, True)], self._settings.cost)
        tracker = self._board.tracker
        if leader and not tracker.short_of(need := self._allowance.comparison(leader.trials)):
            tracker.reserve = Cost(*map(max, tracker.reserve, need.with_margin()))

    def _affordable(self, played: Round) -> Round:
        """The round, without any winner whose held-out score the budget cannot pay for."""
        while (kept := played.kept) is not played.parent:
            measure = self._board.tracker.short_of(self._allowance.comparison(kept.trials))
            if not measure or self._allowance.is_paid(kept.source or ""):
                break
            ended = replace(kept, ended_early="budget")
            candidates = [ended if each is kept else each for each in played.candidates]
            played = replace(played, candidates=candidates, exceeded=measure)
        return played

    def _goes_on(self, source: str) -> bool:
        """Whether it has more questions to run. One that cannot win is marked as dropped."""
        if self._board.lost_a_trial(source) or len(self._board.trials[source]) == self._count:
            return False
        if self._settings.drop_early and self._ceiling(source) <= self._score_to_beat(source):
            self._dropped.add(source)
        return source not in self._dropped

    async def _step(self, source: str) -> None:
        """Runs as many questions as it must fail before it can be dropped, within bounds."""
        size = count = self._count
        if self._settings.drop_early:
            slack = (self._ceiling(source) - self._score_to_beat(source)) * count
            size = max(math.ceil(min(slack - 1e-9, count // 2)), count // 8, _MIN_STEP)
        if self._settings.budget.seconds:  # Small steps would leave the solver half idle.
            size = max(size, self._settings.solver_endpoint.max_concurrent // 2)
        due = [place for place in self._order if place not in self._board.trials[source]]
        await self._board.run(source, due[:size])

    def _ceiling(self, source: str) -> float:
        """The highest objective that it can still reach. Rounding is as in the objective's own."""
        so_far = [*self._board.scores(source).values()]
        return statistics.fmean(so_far + [1.0] * (self._count - len(so_far)))

    def _score_to_beat(self, source: str) -> float:
        """The objective that it must exceed. Among candidates, the first wins a tie."""
        # A proposer that reads the history is told of the best candidate, even if that lost.
        reads_history = self._settings.revision.history
        bars = [-math.inf if reads_history else self._parent.objective(self._settings.cost)]
        earlier = self._sources[: self._sources.index(source)]
        for other in filter(self._is_scored, self._sources):
            objective = self._ceiling(other)
            bars.append(objective if other in earlier else math.nextafter(objective, -math.inf))
        return max(bars)

    def _is_scored(self, source: str) -> bool:
        whole = len(self._board.trials[source]) == self._count
        return whole and not self._board.lost_a_trial(source)


class HalvingScorer:
    """A `Scorer` for one round, by successive halving.

    The candidates run on ever more rows, and the worse half are dropped after each stage, or rung.
    `leader` is the harness to beat, and `share` is the part of the search's remaining allowance
    that this round may spend.
    """

    def __init__(self, board: Scoreboard, allowance: Allowance, leader: str, share: float) -> None:
        self._board, self._allowance, self._leader, self._share = board, allowance, leader, share
        self._alive: list[str] = []
        self._endings: dict[str, EarlyEnding] = {}
        self._for_later_rounds = Cost()  # The part of the allowance that this round may not spend.
        self._rows = 0  # The rows that every harness in `_alive` has run.

    async def __call__(self, context: Context, candidates: Sequence[Candidate]) -> Round:
        board, exceeded = self._board, ""
        self._alive = _programs([unchanged(self._leader), *candidates])
        try:
            await self._run_rungs()
        except BudgetExceeded as error:
            exceeded = error.measure
        with contextlib.suppress(BudgetExceeded):
            await self._run_free_rows()
        decided = self._rows >= min(FEWEST_ROWS, len(board.questions))
        if not decided:  # On so few rows, only a clear lead may replace the leader.
            unclear = [s for s in self._rivals() if not board.is_clearly_ahead(s, self._leader)]
            self._eliminate(unclear, "budget")
        # The survivors challenge the leader, cheapest first.
        winner = self._leader if self._leader in self._alive or not self._alive else self._alive[0]
        for source in sorted(self._alive, key=board.price):
            winner = source if board.beats(source, winner) else winner
        parent = board.candidate(unchanged(self._leader))
        scored = [board.candidate(c, self._endings.get(c.source or "", "")) for c in candidates]
        kept = next(each for each in (parent, *scored) if each.source == winner and not each.error)
        others = [each for each in scored if each.loads and each.source != self._leader]
        if others and all(each.ended_early == "budget" and not each.trials for each in others):
            decided = False
        exceeded = "" if decided else exceeded or self._allowance.scarcest()
        cost = board.settings.cost
        return Round(context, parent, scored, cost=cost, winner=kept, exceeded=exceeded)

    async def _run_rungs(self) -> None:
        """Runs all on a few rows, and then divides the round's allowance among the rungs."""
        left = self._left()
        later = left.times(1 - self._share)
        least = min(_CALLS_EACH * (len(self._alive) - 1), left.calls / 2)
        later = later._replace(calls=min(later.calls, max(left.calls - least, 0)))
        self._for_later_rounds = later
        for size in (_FIRST_ROWS, FEWEST_ROWS):
            self._make_room(size := min(size, len(self._board.questions)))
            await self._extend(Cost(), most=size)
        while self._rows < len(self._board.questions):
            rungs = max(math.ceil(math.log2(len(self._solver_callers()) or 1)), 1)
            # This rung gets an equal part of what the round has left, and the rest is the floor.
            await self._extend(later.plus(self._left().minus(later), 1 - 1 / rungs))
            if rungs == 1:
                break
            self._halve()

    def _make_room(self, size: int) -> None:
        """Eliminates the costliest candidates, until the rest can afford to run on `size` rows."""
        calls = self._allowance.calls_of
        while len(self._alive) > 1 and not self._most_rows([size], Cost()):
            if not (rivals := [*filter(calls, self._rivals())]):
                return
            self._eliminate([max(reversed(rivals), key=calls)], "budget")

    async def _run_free_rows(self) -> None:
        """Runs the candidates that make no calls on further rows, which cost nothing."""
        finalists, rows = self._alive, self._rows
        self._alive = free = [s for s in finalists if not self._allowance.calls_of(s)]
        try:
            await self._extend(self._for_later_rounds, even_if_decided=True)
        finally:
            self._alive = [s for s in finalists if s in self._alive or s not in free]
            self._rows = rows

    async def _extend(
        self, floor: Cost, most: float = math.inf, even_if_decided: bool = False
    ) -> None:
        """Keeps doubling the survivors' rows, up to `most`, leaving `floor` of the allowance."""
        board = self._board
        while self._alive and (even_if_decided or self._needs_more_rows()):
            doubled = int(min(max(2 * self._rows, _FIRST_ROWS), len(board.questions), most))
            if not (size := self._most_rows(range(self._rows + 1, doubled + 1), floor)):
                return
            board.tracker.reserve = self._comparison()
            runs = (board.run(source, range(size)) for source in self._alive)
            for outcome in await asyncio.gather(*runs, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
            await board.rerun_lost(self._alive)
            self._rows = size
            self._prune()

    def _needs_more_rows(self) -> bool:
        """Whether rivals remain, or the last harness has run on too few rows to trust its score."""
        perfect = all(trial.score == 1 for trial in self._board.of(self._alive[0]))
        return len(self._alive) > 1 or self._rows < _ENOUGH_ROWS * (1 + perfect)

    def _most_rows(self, sizes: Sequence[int], floor: Cost) -> int:
        """The largest size that every survivor can reach, leaving `floor` unspent, or else 0."""
        board, spare = self._board, self._left().minus(floor)
        costs = {source: self._allowance.per_question(board.of(source)) for source in self._alive}

        def is_too_many(size: int) -> bool:
            need = Cost()
            for source, each in costs.items():
                need = need.plus(each, sum(n not in board.trials[source] for n in range(size)))
            return any(needed > max(have, 0) for needed, have in zip(need, spare, strict=True))

        fitting = bisect.bisect_left(sizes, True, key=is_too_many)
        return sizes[fitting - 1] if fitting else 0

    def _prune(self) -> None:
        """Eliminates those that lost a trial to an outage, are clearly behind, or cost too much."""
        board = self._board
        if self._leader in self._alive:
            board.require_answers(self._leader)
        self._eliminate([source for source in self._alive if board.lost_a_trial(source)], "")
        self._eliminate([*filter(self._is_too_costly, self._rivals())], "budget")
        ahead = board.is_clearly_ahead
        behind = [s for s in self._alive if any(ahead(other, s) for other in self._alive)]
        self._eliminate(behind if len(behind) < len(self._alive) else [], "dropped")

    def _is_too_costly(self, source: str) -> bool:
        """Whether its held-out trials would leave too little to find out if it is the best.

        That is never so for a harness that makes no call.
        """
        trials, room = self._board.of(source), self._allowance.left()
        due = max(min(_ENOUGH_ROWS, len(self._board.questions)) - len(trials), 0)
        each = self._allowance.per_question(trials)
        need = self._allowance.comparison(trials).plus(each, due * (each.calls > 1))
        least = self._allowance.comparison([replace(trial, calls=()) for trial in trials])
        return any(n > max(have, floor) for n, have, floor in zip(need, room, least, strict=True))

    def _halve(self) -> None:
        """Drops the worse half of those that make calls, but never the leader or the best."""

        def rank(source: str) -> tuple[float, float]:
            scores = self._board.scores(source)
            total = sum(scores.get(n, 0) for n in range(self._rows))
            return -total, self._allowance.calls_of(source)

        ranked = sorted(self._solver_callers(), key=rank)
        worse = [s for s in ranked[math.ceil(len(ranked) / 2) :] if s != self._leader]
        self._eliminate(worse or [s for s in ranked[1:] if s != self._leader][-1:], "dropped")

    def _eliminate(self, sources: Sequence[str], ending: EarlyEnding) -> None:
        self._endings |= dict.fromkeys(sources, ending)
        self._alive = [source for source in self._alive if source not in sources]

    def _rivals(self) -> list[str]:
        return [source for source in self._alive if source != self._leader]

    def _solver_callers(self) -> list[str]:
        """The candidates that are alive and call the solver."""
        return [source for source in self._alive if self._allowance.calls_of(source)]

    def _comparison(self) -> Cost:
        """What to reserve for the held-out comparison, if the costliest survivor wins."""
        trials = map(self._board.of, self._alive or [self._leader])
        costs = map(self._allowance.comparison, trials)
        return Cost(*map(max, zip(*costs, strict=True))).with_margin()

    def _left(self) -> Cost:
        """What the search may still spend, after setting the held-out comparison aside."""
        return self._allowance.left().minus(self._comparison())
