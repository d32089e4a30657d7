"""The search's scoring trials: how harnesses compare on them, and what further ones will cost.

Every harness takes the same scoring rows, so any two can be compared on those that both have run. A
harness is known by its source, and a row by its place in the scoring sample.
"""

import math
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from harness_jax.adapt.budget import MARGIN, BudgetTracker, Cost
from harness_jax.adapt.estimate import default_calls, default_heldout
from harness_jax.adapt.records import RoundRecord
from harness_jax.chat import Sampling
from harness_jax.endpoint.client import HARMLESS
from harness_jax.errors import InputError
from harness_jax.harness.trial import Trial, refused_if_cut_off, require_scores
from harness_jax.revise.candidate import Candidate, EarlyEnding, cost_adjusted_score
from harness_jax.revise.reviser import Reviser
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.tasks.task import StartingPoint, Task

FEWEST_ROWS = 8  # On fewer, no candidate is halved away, and only a clear winner is kept.
_CLEAR = 2.2  # A lead of this many standard errors is clear, and ends the other harness.
_LEVEL = 0.02  # Two harnesses are level within this, or within half a standard error if less.
_DOUBT = 0.75  # The lead, in standard errors, needed over a harness that has run more rows.
_CHEAPER = 0.8  # A harness is cheaper than another below this share of its price.
_CALL_TOKENS = 50  # What a call adds to a price, beside its tokens.
_UNLIMITED = 1e15


class Scoreboard:
    """The search's scoring trials, by program and by the question's place. None is run twice."""

    def __init__(self, reviser: Reviser, task: Task, tracker: BudgetTracker) -> None:
        self._reviser, self._task, self.tracker = reviser, task, tracker
        self.settings = reviser.settings
        self.questions, self._solver_seed = reviser.draw_questions(task, "scoring")
        self._places = {question.text: place for place, question in enumerate(self.questions)}
        self.trials: dict[str, dict[int, Trial]] = defaultdict(dict)

    def restore(self, played: Iterable[RoundRecord], folder: RunFolder) -> None:
        """Takes in the scored trials of stored rounds."""
        for record in played:
            for name, trials in record.scoring_trials:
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
        async with self.tracker.deadline():
            await self._reviser.runner.trials(source, self._task, due, self._solver_seed, keep)

    async def rerun_lost(self, sources: Sequence[str]) -> None:
        """Gives trials that an outage cost another try. Raises if the solver itself is down."""
        for source in filter(self.lost_a_trial, sources):
            ran = self.trials[source]
            self.trials[source] = {n: trial for n, trial in ran.items() if trial.score is not None}
            await self.run(source, ran)
        if any(map(self.lost_a_trial, sources)):  # The key is new, so that no cache answers.
            probe = Sampling(max_tokens=16, key=secrets.randbits(62))
            await self._reviser.solver.complete(HARMLESS, probe)

    def require_answers(self, source: str) -> None:
        """Raises if the harness that others must beat lost a trial, or was always refused."""
        require_scores(trials := self.of(source))
        checked = [*map(refused_if_cut_off, trials)]
        enough = len(checked) >= min(FEWEST_ROWS, len(self.questions))
        if enough and all(trial.outcome == "refused" for trial in checked):
            raise InputError(f"Every scoring row was refused. {checked[0].detail}")

    def candidate(self, candidate: Candidate, ending: EarlyEnding = "") -> Candidate:
        """The candidate with its trials, if it loads."""
        if candidate.source is None or candidate.error:
            return candidate
        return replace(candidate, trials=self.of(candidate.source), ended_early=ending)

    def scores(self, source: str) -> dict[int, float]:
        """A harness's scores, less their costs, by place."""
        trials, cost = self.trials[source].items(), self.settings.cost
        return {n: cost_adjusted_score(t, cost) for n, t in trials if t.score is not None}

    def lead(self, source: str, other: str) -> tuple[float, float]:
        """The mean lead of `source` over `other` on their common rows, and its standard error.

        The error counts one more row that differs by 1, so that it is never 0 on a few rows.
        """
        ours, theirs = self.scores(source), self.scores(other)
        if not (gains := [score - theirs[n] for n, score in ours.items() if n in theirs]):
            return 0.0, 1.0
        mean = fmean(gains)
        return mean, math.sqrt(sum((gain - mean) ** 2 for gain in gains) + 1) / len(gains)

    def is_clearly_ahead(self, source: str, other: str) -> bool:
        lead, error = self.lead(source, other)
        return lead > _CLEAR * error

    def price(self, source: str) -> float:
        """Its mean cost per question, in tokens."""
        return fmean([_CALL_TOKENS * t.model_calls + t.tokens for t in self.of(source)] or [0])

    def beats(self, source: str, other: str) -> bool:
        """Whether to keep `source` in place of `other`.

        Of two that are level the cheaper wins, if they have run enough rows and it got some right.
        """
        lead, error = self.lead(source, other)
        level, ours, theirs = min(_LEVEL, error / 2), self.scores(source), self.scores(other)
        if len(ours) < len(theirs):  # A lead on fewer rows may be chance.
            return lead > _DOUBT * error
        if len(theirs) >= FEWEST_ROWS and self.price(source) < _CHEAPER * self.price(other):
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

        while len(chosen) < size and adds(rival := max(list(self.trials), key=adds)) >= 2:
            chosen.append(rival)
            scores = self.scores(rival)
            best = {n: max(score, scores.get(n, score)) for n, score in best.items()}
        return chosen


class Allowance:
    """What the search may plan to spend, and what trials will cost, judged by those on the board.

    `BudgetTracker` enforces what is really paid. Cached replies count here too, so that a resumed
    search makes the same plans. `used` is the number of calls that its stored rounds took.
    """

    def __init__(self, board: Scoreboard, start: StartingPoint, folder: RunFolder, used: int):
        self._board, self._tracker, self._settings = board, board.tracker, board.settings
        rows = start.task.sample("heldout", board.settings.questions.heldout, board.settings.seed)
        self._start, self._heldout_rows = start.harness, len(rows)
        self._pace = 0.0  # Seconds per call, including the rest of a trial, as first measured.
        # Halving plans for a judge's calls as for the solver's, so that no row is free.
        self._least_calls = int("judge" in self._tracker.accounts and self._settings.halving)
        self._origin = self._requests() - used
        results = list(folder.journal.read("result"))
        self.comparison_calls = results[-1].get("comparison_calls", 0) if results else 0
        finals = [result["final"] for result in results if not result["heldout_unaffordable"]]
        self._paid = {*finals, digest(start.harness)} if finals else set()

    @property
    def total_calls(self) -> float:
        """The solver calls of the whole run, including the held-out comparison."""
        if self._tracker.budget.calls:
            return self._tracker.budget.calls
        calls = default_calls(self._settings)
        further_rows = max(self._settings.questions.heldout - default_heldout(calls), 0)
        calls += 2 * further_rows  # Those that the user asked for cost the search nothing.
        return calls * max(math.floor(self.calls_of(self._start)), 1)

    @property
    def used(self) -> int:
        return self._requests() - self._origin

    def left(self) -> Cost:
        _, tokens, seconds = self._tracker.left
        calls = self.total_calls - self.used - self.comparison_calls
        return Cost(calls, min(tokens, _UNLIMITED), min(seconds, _UNLIMITED))

    def scarcest(self) -> str:
        """The measure of which the smallest share is left."""
        limits = self._tracker.limits._replace(calls=self.total_calls)
        measures = zip(Cost._fields, self.left(), limits, strict=True)
        return min((left / limit, name) for name, left, limit in measures if limit)[1]

    def measure_pace(self, trials: Sequence[Trial], seconds: float) -> None:
        """Learns the seconds per call from the first trials that are timed."""
        self._pace = self._pace or seconds / sum(max(trial.model_calls, 1) for trial in trials)

    def is_paid(self, source: str) -> bool:
        """Whether this harness's held-out replies are in the cache."""
        return digest(source) in self._paid

    def calls_of(self, source: str) -> float:
        """The calls that one question takes a harness."""
        return self.per_question(self._board.of(source)).calls

    def per_question(self, trials: Sequence[Trial]) -> Cost:
        """The cost of one question for the harness that made `trials`, or else of one call."""
        calls = fmean([trial.model_calls for trial in trials] or [1])
        tokens = fmean([trial.tokens for trial in trials] or [0])
        solver, judge = self._tracker.per_call("solver"), self._tracker.per_call("judge")
        return Cost(
            max(calls, self._least_calls),
            (tokens or calls * solver.tokens) + judge.tokens,
            max(self._pace * max(calls, 1), calls * solver.seconds + judge.seconds),
        )

    def heldout(self, trials: Sequence[Trial]) -> Cost:
        """The cost of all the held-out questions, for the harness that made `trials`."""
        each, most = self.per_question(trials), max((t.model_calls for t in trials), default=1)
        calls = min(max(most, each.calls), MARGIN * each.calls)
        return each._replace(calls=calls).times(self._heldout_rows)

    def comparison(self, trials: Sequence[Trial]) -> Cost:
        """The held-out cost of the harness that made `trials`, plus that of the starting one."""
        start = Cost() if self.is_paid(self._start) else self.heldout(self._board.of(self._start))
        return self.heldout(trials).plus(start)

    def _requests(self) -> int:
        """The calls so far, paid or cached, of the solver or of a judge that made more."""
        roles = ["solver", "judge"] if self._least_calls else ["solver"]
        accounts = (self._tracker.accounts[role] for role in roles)
        return max(account.calls + account.cached for account in accounts)
