"""Scores a round's candidates: `HalvingScorer` by default, or `PaperScorer` without `halving`.

Every harness takes the same scoring rows, so any two can be compared on those that both have run. A
harness is known by its source, and a row by its place in the scoring sample.
"""

import asyncio
import bisect
import contextlib
import math
import secrets
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from harness_jax.adapt.budget import Allowance, BudgetTracker, Cost, HeldoutCostEstimate
from harness_jax.adapt.records import RoundRecord
from harness_jax.chat import Sampling
from harness_jax.concurrency import map_concurrently
from harness_jax.endpoint.client import HARMLESS
from harness_jax.errors import BudgetExceeded, InputError
from harness_jax.harness.trial import Trial, refused_if_cut_off, require_scores
from harness_jax.revise.candidate import Candidate, EarlyEnding, best, cost_adjusted_score
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser
from harness_jax.revise.round import Round
from harness_jax.runs.folder import RunFolder
from harness_jax.settings import CostSettings, Settings
from harness_jax.tasks.task import Task

_MIN_STEP = 4  # Trials. Smaller steps would save few calls, and take many waits.

# Successive halving.
_FIRST_ROWS = 4  # The first step, which shows what each candidate costs.
_FEWEST_ROWS = 8  # On fewer, no candidate is halved away, and only a clear winner is kept.
_CALLS_EACH = 24  # A round gets at least this many per candidate, or half of all that is left.
_ENOUGH_ROWS = 25  # A harness with no rival left stops here, or at twice this if it is perfect.
_CLEAR = 2.2  # A lead of this many standard errors is clear, and ends the other harness.
_LEVEL = 0.02  # Two harnesses are level within this, or within half a standard error if less.
_DOUBT = 0.75  # The lead, in standard errors, needed over a harness that has run more rows.
_CHEAPER = 0.8  # A harness is cheaper than another below this share of its price.
_CALL_TOKENS = 50  # What a call adds to a price, beside its tokens.


class Scoreboard:
    """The search's scoring trials, by program and by the question's place. None is run twice."""

    def __init__(self, reviser: Reviser, task: Task, tracker: BudgetTracker) -> None:
        self._runner, self._task, self._tracker = reviser.runner, task, tracker
        self._solver = reviser.solver
        self.questions, self._solver_seed = reviser.draw_questions(task, "scoring")
        self._places = {question.text: place for place, question in enumerate(self.questions)}
        self.trials: dict[str, dict[int, Trial]] = defaultdict(dict)

    def restore(self, played: Iterable[RoundRecord], folder: RunFolder) -> None:
        """Takes in the scored trials of stored rounds."""
        for record in played:
            stored = [(each.harness, each.trials) for each in record.candidates if each.harness]
            for name, trials in [(record.parent, record.parent_trials), *stored]:
                usable = (t for t in trials if t.score is not None and t.question in self._places)
                if found := {self._places[trial.question]: trial for trial in usable}:
                    self.trials[folder.harness(name)] |= found

    def of(self, source: str) -> list[Trial]:
        """A harness's trials so far, in the order of the scoring questions."""
        return [trial for _, trial in sorted(self.trials[source].items())]

    def lost_a_trial(self, source: str) -> bool:
        return any(trial.score is None for trial in self.trials[source].values())

    async def run(self, source: str, places: Iterable[int]) -> None:
        """Runs the trials that are missing. If the budget ends them, the finished ones are kept."""

        def keep(trial: Trial) -> None:
            self.trials[source][self._places[trial.question]] = trial

        due = [self.questions[place] for place in places if place not in self.trials[source]]
        async with self._tracker.deadline():
            await self._runner.trials(source, self._task, due, self._solver_seed, keep)

    async def rerun_lost(self, sources: Sequence[str]) -> None:
        """Gives trials that an outage cost another try. Raises if the solver itself is down."""
        for source in filter(self.lost_a_trial, sources):
            places, trials = list(self.trials[source]), self.trials[source].items()
            self.trials[source] = {n: trial for n, trial in trials if trial.score is not None}
            await self.run(source, places)
        if any(map(self.lost_a_trial, sources)):  # The key is new, so that no cache answers.
            await self._solver.complete(HARMLESS, Sampling(max_tokens=16, key=secrets.randbits(62)))

    def require_answers(self, source: str) -> None:
        """Raises if the harness that others must beat lost a trial, or was always refused."""
        require_scores(trials := self.of(source))
        checked = [*map(refused_if_cut_off, trials)]
        enough = len(checked) >= min(2 * _MIN_STEP, len(self.questions))
        if enough and all(trial.outcome == "refused" for trial in checked):
            raise InputError(f"Every scoring row was refused. {checked[0].detail}")

    def candidate(self, candidate: Candidate, ending: EarlyEnding = "") -> Candidate:
        """The candidate with its trials, if it loads."""
        if candidate.source is None or candidate.error:
            return candidate
        return replace(candidate, trials=self.of(candidate.source), ended_early=ending)


def unchanged(source: str) -> Candidate:
    """A harness as the candidate that leaves it as it is."""
    return Candidate("NO CHANGE", "no_change", True, source)


class PaperScorer:
    """A `Scorer` for one round of the paper's search. The parent has run on every question.

    With `drop_early`, a candidate is dropped only if full marks on all its other questions, at no
    cost, would not get it kept. So the round keeps the same harness as if all had finished.
    """

    def __init__(
        self, reviser: Reviser, board: Scoreboard, costs: HeldoutCostEstimate, parent: str
    ) -> None:
        self._settings, self._board, self._costs = reviser.settings, board, costs
        self._parent, self._count = board.candidate(unchanged(parent)), len(board.questions)
        # The parent's failures come first: a candidate that fixes none cannot beat it.
        scores = [*map(self._adjusted, self._parent.trials)]
        self._order = sorted(range(self._count), key=scores.__getitem__)
        self._sources: list[str] = []
        self._dropped: set[str] = set()

    async def __call__(self, context: Context, candidates: Sequence[Candidate]) -> Round:
        self._sources = [*dict.fromkeys(c.source for c in candidates if c.source and not c.error)]
        exceeded = ""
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
        if self._costs.tracker.capped:  # One by one, so that a budget buys whole candidates.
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
        tracker = self._costs.tracker
        if leader and not tracker.short_of(need := self._costs.comparison(leader.trials)):
            tracker.reserve = Cost(*map(max, tracker.reserve, need.with_margin()))

    def _affordable(self, played: Round) -> Round:
        """The round, without any winner whose held-out score the budget cannot pay for."""
        while (kept := played.kept) is not played.parent:
            measure = self._costs.tracker.short_of(self._costs.comparison(kept.trials))
            if not measure or self._costs.is_paid(kept.source or ""):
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
        so_far = [*map(self._adjusted, self._board.trials[source].values())]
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

    def _adjusted(self, trial: Trial) -> float:
        return cost_adjusted_score(trial, self._settings.cost)


class Comparisons:
    """Compares programs on the scoring rows that both have run."""

    def __init__(self, board: Scoreboard, cost: CostSettings) -> None:
        self._board, self._cost = board, cost

    def scores(self, source: str) -> dict[int, float]:
        trials = self._board.trials[source].items()
        return {n: cost_adjusted_score(t, self._cost) for n, t in trials if t.score is not None}

    def lead(self, source: str, other: str) -> tuple[float, float]:
        """The mean lead of `source` over `other` on their common rows, and its standard error.

        The error counts one more row that differs by 1, so that it is never 0 on a few rows.
        """
        ours, theirs = self.scores(source), self.scores(other)
        if not (gains := [score - theirs[n] for n, score in ours.items() if n in theirs]):
            return 0.0, 1.0
        mean = statistics.fmean(gains)
        return mean, math.sqrt(sum((gain - mean) ** 2 for gain in gains) + 1) / len(gains)

    def is_clearly_ahead(self, source: str, other: str) -> bool:
        lead, error = self.lead(source, other)
        return lead > _CLEAR * error

    def price(self, source: str) -> float:
        """Its mean cost per question, in tokens."""
        trials = self._board.of(source)
        return statistics.fmean([_CALL_TOKENS * t.model_calls + t.tokens for t in trials] or [0])

    def beats(self, source: str, other: str) -> bool:
        """Whether to keep `source` in place of `other`.

        Of two that are level the cheaper wins, if they have run enough rows and it got some right.
        """
        lead, error = self.lead(source, other)
        level, ours, theirs = min(_LEVEL, error / 2), self.scores(source), self.scores(other)
        if len(ours) < len(theirs):  # A lead on fewer rows may be chance.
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
    """A `Scorer` for one round, by successive halving.

    The candidates run on ever more rows, and the worse half are dropped after each stage, or rung.
    `leader` is the harness to beat, and `share` is the part of the search's remaining allowance
    that this round may spend.
    """

    def __init__(
        self,
        board: Scoreboard,
        costs: HeldoutCostEstimate,
        allowance: Allowance,
        settings: Settings,
        leader: str,
        share: float,
    ) -> None:
        self._board, self._costs, self._allowance = board, costs, allowance
        self._compare, self._cost = Comparisons(board, settings.cost), settings.cost
        self._leader, self._share = leader, share
        self._alive: list[str] = []
        self._endings: dict[str, EarlyEnding] = {}
        self._for_later_rounds = Cost()  # The part of the allowance that this round may not spend.
        self._rows = 0  # The rows that every harness in `_alive` has run.

    async def __call__(self, context: Context, candidates: Sequence[Candidate]) -> Round:
        board, exceeded = self._board, ""
        loaded = (each.source for each in candidates if each.source and not each.error)
        self._alive = [*dict.fromkeys([self._leader, *loaded])]
        try:
            await self._run_rungs()
        except BudgetExceeded as error:
            exceeded = error.measure
        with contextlib.suppress(BudgetExceeded):
            await self._run_free_rows()
        decided = self._rows >= min(_FEWEST_ROWS, len(board.questions))
        if not decided:  # On so few rows, only a clear lead may replace the leader.
            ahead = self._compare.is_clearly_ahead
            self._eliminate([s for s in self._rivals() if not ahead(s, self._leader)], "budget")
        # The survivors challenge the leader, cheapest first.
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

    async def _run_rungs(self) -> None:
        """Runs all on a few rows, and then divides the round's allowance among the rungs."""
        left = self._left()
        later = left.times(1 - self._share)
        least = min(_CALLS_EACH * (len(self._alive) - 1), left.calls / 2)
        later = later._replace(calls=min(later.calls, max(left.calls - least, 0)))
        self._for_later_rounds = later
        for size in (_FIRST_ROWS, _FEWEST_ROWS):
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
        while len(self._alive) > 1 and not self._fits(size, Cost()):
            if not (rivals := [*filter(self._calls, self._rivals())]):
                return
            self._eliminate([max(reversed(rivals), key=self._calls)], "budget")

    async def _run_free_rows(self) -> None:
        """Runs the candidates that make no calls on further rows, which cost nothing."""
        finalists, rows = self._alive, self._rows
        self._alive = free = [source for source in finalists if not self._calls(source)]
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
            sizes = range(self._rows + 1, doubled + 1)
            fitting = bisect.bisect_left(sizes, True, key=lambda n: not self._fits(n, floor))
            if not fitting:
                return
            size = sizes[fitting - 1]
            self._costs.tracker.reserve = self._comparison()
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

    def _fits(self, size: int, floor: Cost) -> bool:
        """Whether taking every survivor to `size` rows would leave `floor` of the allowance."""
        need = Cost()
        for source in self._alive:
            due = sum(place not in self._board.trials[source] for place in range(size))
            need = need.plus(self._costs.per_question(self._board.of(source)), due)
        spare = self._left().minus(floor)
        return all(needed <= max(have, 0) for needed, have in zip(need, spare, strict=True))

    def _prune(self) -> None:
        """Eliminates those that lost a trial to an outage, are clearly behind, or cost too much."""
        board = self._board
        if self._leader in self._alive:
            board.require_answers(self._leader)
        self._eliminate([source for source in self._alive if board.lost_a_trial(source)], "")
        room = self._allowance.left()
        self._eliminate([s for s in self._rivals() if self._is_too_costly(s, room)], "budget")
        ahead = self._compare.is_clearly_ahead
        behind = [s for s in self._alive if any(ahead(other, s) for other in self._alive)]
        self._eliminate(behind if len(behind) < len(self._alive) else [], "dropped")

    def _is_too_costly(self, source: str, room: Cost) -> bool:
        """Whether its held-out trials would leave too little to find out if it is the best.

        That is never so for a harness that makes no call.
        """
        trials = self._board.of(source)
        due = max(min(_ENOUGH_ROWS, len(self._board.questions)) - len(trials), 0)
        each = self._costs.per_question(trials)
        need = self._costs.comparison(trials).plus(each, due * (each.calls > 1))
        least = self._costs.comparison([replace(trial, calls=()) for trial in trials])
        return any(n > max(have, floor) for n, have, floor in zip(need, room, least, strict=True))

    def _halve(self) -> None:
        """Drops the worse half of those that make calls, but never the leader or the best."""

        def rank(source: str) -> tuple[float, float]:
            scores = self._compare.scores(source)
            return -sum(scores.get(n, 0) for n in range(self._rows)), self._calls(source)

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
        return [source for source in self._alive if self._calls(source)]

    def _calls(self, source: str) -> float:
        return self._costs.per_question(self._board.of(source)).calls

    def _comparison(self) -> Cost:
        """What to reserve for the held-out comparison, if the costliest survivor wins."""
        costs = [self._costs.comparison(self._board.of(s)) for s in self._alive or [self._leader]]
        return Cost(*map(max, zip(*costs, strict=True))).with_margin()

    def _left(self) -> Cost:
        """What the search may still spend, after setting the held-out comparison aside."""
        return self._allowance.left().minus(self._comparison())
