"""The search of `adapt`: the portfolio and then the proposer's rounds, until a reason to stop."""

import math
import re
import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

from harness_jax.adapt.budget import BudgetTracker
from harness_jax.adapt.records import CandidateRecord, MeanCost, RoundRecord, StopRecord
from harness_jax.adapt.scoreboard import Allowance, Scoreboard
from harness_jax.adapt.scoring import HalvingScorer, PaperScorer
from harness_jax.errors import BudgetExceeded
from harness_jax.harness import edits
from harness_jax.harness.source import entry_name
from harness_jax.harness.trial import mean_score
from harness_jax.revise.candidate import History, Standing, unchanged
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser
from harness_jax.revise.round import Draft, Drafter, Round, Scorer, portfolio, run_round
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.runs.progress import progress
from harness_jax.tasks.task import StartingPoint

_PORTFOLIO = -1  # Its number among the rounds, which count from 0.
_PORTFOLIO_SHARE = 0.35  # Its share of the search's allowance, if a proposer follows.
_FRONT = 3  # Harnesses that a round may revise: the best, and those that complement it.
_PATIENCE = 3  # The search ends after this many rounds in a row have kept their parent.
_PERFECT_ROWS = 10, 50  # A perfect score ends it too: on 50 rows, or on all of at least 10.
_FEEDBACK_POOL = 512  # The feedback rows that the rounds' reports take in turn.
_FREE_FEEDBACK = 100  # Rows in the report of a harness that makes no call.
_LEAST_CALLS = 16  # A round starts only if this many calls are left for its candidates.
_FINALIST_ROWS = 16  # A finalist must have run on this many rows.
_MOST_FINALISTS = 8
_SHOWN_ROWS = 8  # Progress shows no score that rests on fewer rows.


class Search:
    """Runs the portfolio and the rounds, or resumes them from the journal."""

    def __init__(
        self,
        reviser: Reviser,
        draft: Drafter,
        start: StartingPoint,
        folder: RunFolder,
        tracker: BudgetTracker,
    ) -> None:
        self.reviser, self.start, self.folder, self.tracker = reviser, start, folder, tracker
        self._draft, self._settings = draft, reviser.settings
        self._total_rounds = self._settings.rounds if self._settings.proposer else 0
        # `rounds` are the proposer's. `played` adds the portfolio, and a round that was cut short.
        self.rounds = [*map(RoundRecord.from_json, folder.journal.read("round"))]
        self.played = [*self._stored_portfolio(), *self.rounds]
        self.board = Scoreboard(reviser, start.task, tracker)
        self.board.restore(self.played, folder)
        used = self.played[-1].search_calls if self.played else 0
        self.allowance = Allowance(self.board, start, folder, used)
        self.ended, self.stopped = "", ""  # As in `ResultRecord`.

    @property
    def leader(self) -> str:
        """The source of the best harness so far."""
        return self.folder.harness(self.played[-1].kept) if self.played else self.start.harness

    @property
    def diagnosis(self) -> str:
        """What the proposer said of the parent, if it was the first to write the leader."""
        kept = digest(self.leader)
        for record in self.played:
            for each in record.candidates:
                if each.harness == kept:
                    return "" if record.number == _PORTFOLIO else each.diagnosis
        return ""

    async def run(self, on_round: Callable[[], None]) -> None:
        """Runs and journals rounds, until `_next` finds a reason to stop or the budget ends."""
        stop, total = self._stored_stop(), self._total_rounds
        if stop and stop.budget == self._settings.budget and stop.of_rounds in (None, total):
            self._end_with(stop)
            return
        stages = self._settings.portfolio + total
        with (
            progress("Adapting", total=stages, completed=len(self.played)) as bar,
            bar.showing(self._status, every=1),
        ):
            while (number := self._next()) is not None:
                record, exceeded = await self._run_round(number)
                if record and record.candidates:
                    bar.note(_describe(record))
                if exceeded:
                    await self._stop(number, record, exceeded, stop)
                    return
                assert record is not None
                self.folder.journal.append("round" if number >= 0 else "portfolio", **record.json)
                self.played.append(record)
                if number >= 0:
                    self.rounds.append(record)
                bar.show(self._status())
                bar.advance()
                on_round()

    def finalists(self) -> list[Standing]:
        """The leader, and then the best of the others that ran on enough rows to be judged."""
        every, kept = self._standings(), self.leader
        rows = min(_FINALIST_ROWS, max((each.rows for each in every), default=0))
        first = [each for each in every if each.source == kept and each.rows]
        judged = (each for each in every if each.score and each.rows >= rows)
        return first + [each for each in judged if each.source != kept][: _MOST_FINALISTS - 1]

    def _stored_portfolio(self) -> list[RoundRecord]:
        """The portfolio's round, unless the budget has changed and no later round rests on it."""
        last = map(RoundRecord.from_json, list(self.folder.journal.read("portfolio"))[-1:])
        return [each for each in last if self.rounds or each.budget == self._settings.budget]

    def _stored_stop(self) -> StopRecord | None:
        """The last stop in the next round, with the present leader."""
        number, parent = self._next(), digest(self.leader)
        for stop in map(StopRecord.from_json, reversed([*self.folder.journal.read("stop")])):
            if stop.number == number and (not stop.round or stop.round.parent == parent):
                return stop
        return None

    def _next(self) -> int | None:
        """The number of the next round, or None with the reason in `ended`."""
        if self._settings.portfolio and not self.played:
            return _PORTFOLIO
        if self._settings.halving and self._is_perfect():
            self.ended = "perfect"
        elif len(self.rounds) >= self._total_rounds:
            self.ended = "rounds" if self._total_rounds else "portfolio"
        elif self._settings.halving and self._is_on_plateau():
            self.ended = "plateau"
        else:
            return len(self.rounds)
        return None

    def _is_perfect(self) -> bool:
        trials, (fewest, enough) = self.board.of(self.leader), _PERFECT_ROWS
        needed = max(min(len(self.board.questions), enough), fewest)
        return len(trials) >= needed and mean_score(trials) == 1

    def _is_on_plateau(self) -> bool:
        """Whether the last rounds gained nothing. Changing `rounds` starts the count afresh."""
        last = [r for r in self.rounds[-_PATIENCE:] if r.of_rounds == self._total_rounds]
        return len(last) == _PATIENCE and all(each.kept_parent for each in last)

    async def _run_round(self, number: int) -> tuple[RoundRecord | None, str]:
        """Runs one round: the parents' feedback trials, the revisions, and their scoring.

        Returns its record, and the budget's measure that cut it short, or an empty string. The
        record is None if the budget ended before even the parent was scored.
        """
        leader, contexts = self.leader, list[Context]()
        self.tracker.reserve_half_if_unknown()
        try:
            score = await self._scorer(leader, number)
            async with self.tracker.deadline():
                contexts = await self._contexts(leader, number)
            draft = portfolio if number == _PORTFOLIO else self._draft_in_time
            played = await run_round(self.reviser, contexts, number, score, draft)
        except BudgetExceeded as error:
            parent = self.board.candidate(unchanged(leader))
            if len(parent.trials) < (1 if self._settings.halving else len(self.board.questions)):
                return None, error.measure
            bare = Context(self.start.task, leader, (), self._history())
            played, contexts = Round(bare, parent, [], exceeded=error.measure), []
        return self._record(played, contexts, number), played.exceeded

    async def _draft_in_time(self, *arguments: Any) -> list[Draft]:
        async with self.tracker.deadline():
            return await self._draft(*arguments)

    async def _scorer(self, leader: str, number: int) -> Scorer:
        """This round's scorer. It also reserves the budget for the held-out comparison."""
        board, allowance, settings = self.board, self.allowance, self._settings
        if not settings.halving:  # The paper's search first scores the parent in full.
            began = self.tracker.spent.seconds
            await board.run(leader, range(len(board.questions)))
            allowance.measure_pace(board.of(leader), self.tracker.spent.seconds - began)
            board.require_answers(leader)
        comparison = allowance.comparison(board.of(leader))
        if board.of(leader):
            self.tracker.reserve = comparison.with_margin()
        if not settings.halving:
            return PaperScorer(board, allowance, leader)
        calls, spare = allowance.calls_of(leader), allowance.left().minus(comparison).calls
        if calls and spare < settings.questions.feedback * min(calls, 1) + _LEAST_CALLS:
            raise BudgetExceeded("calls")
        portfolio_share = _PORTFOLIO_SHARE if self._total_rounds else 1
        share = portfolio_share if number == _PORTFOLIO else 1 / (self._total_rounds - number)
        return HalvingScorer(board, allowance, leader, share)

    async def _contexts(self, leader: str, number: int) -> list[Context]:
        """A context for each harness that this round revises."""
        reviser, task, settings = self.reviser, self.start.task, self._settings
        if number == _PORTFOLIO:
            return [Context(task, leader, (), examples=reviser.runner.examples(task))]
        front = self.board.front(leader, _FRONT) if settings.halving else [leader]
        earlier = self._standings(front)
        if not settings.halving:
            context = await reviser.context(task, leader, number, self._history())
            return [replace(context, standings=earlier)]
        others = front[1:]  # They take turns as the second parent.
        parents = [leader, others[number % len(others)]] if others else [leader]
        if number == 0 and (settings.harness or settings.template):
            parents = [self.start.harness]  # The user's own harness is revised first.
        # Each round starts elsewhere in the pool, and rows that no report has shown come first.
        pool = task.sample("feedback", _FEEDBACK_POOL, settings.seed)
        shown = {trial.question for record in self.rounds for trial in record.feedback}
        start = number * len(pool) // self._total_rounds
        pool = sorted(pool[start:] + pool[:start], key=lambda question: question.text in shown)
        contexts = []
        for parent in parents[: settings.candidates]:
            calls = self.allowance.calls_of(parent)
            usual = settings.questions.feedback
            # A parent that makes under one call per row gets more rows for the same cost.
            count = max(math.floor(min(usual / (calls or 1e-9), _FREE_FEEDBACK)), usual)
            rows = [] if settings.environment else pool[:count]  # The workbench draws its own.
            context = await reviser.context(task, parent, number, self._history(), rows=rows)
            unrun = pool[count:]
            if count > usual:  # Too many ran for the report to show them all.
                unrun += reversed(pool[:count])
            contexts.append(replace(context, standings=earlier, unrun=unrun))
        return contexts

    def _history(self) -> History:
        return self.rounds[-1].history if self.rounds else ()

    def _record(self, played: Round, contexts: Sequence[Context], number: int) -> RoundRecord:
        folder, entry = self.folder, entry_name(self.start.task)
        record = {"number": number, **played.record(folder)}
        record["feedback"] += [asdict(t) for other in contexts[1:] for t in other.feedback]
        record |= {"spent": asdict(self.tracker.record()), "budget": asdict(self._settings.budget)}
        record |= {"of_rounds": self._total_rounds, "search_calls": self.allowance.used}
        if not self.played or self._settings.halving:
            record["parent_trials"] = [asdict(trial) for trial in played.parent.trials]
        parts = zip(record["candidates"], played.candidates, played.drafts, strict=True)
        for fields, each, draft in parts:
            fields |= {
                "name": draft.name,
                "parent": digest(draft.parent),
                "prompt_tokens": sum(said.prompt_tokens for said in draft.completions),
                "completion_tokens": sum(said.completion_tokens for said in draft.completions),
                "ended_early": each.ended_early,
                "diagnosis": edits.apply(draft.parent, each.response, entry).diagnosis,
                "objective": each.objective(played.cost) if each.comparable else None,
            }
            if draft.steps:
                fields["steps"] = [asdict(step) for step in draft.steps]
        return RoundRecord.from_json(record)

    async def _stop(
        self, number: int, record: RoundRecord | None, measure: str, before: StopRecord | None
    ) -> None:
        """Journals that the budget ended this round. `before` is the stop that was resumed."""
        await self.tracker.settle(self.tracker.left.seconds / 10)
        earlier = before.round if before and before.number == number else None
        if earlier and (not record or record.kept_parent):
            record = earlier  # It may have come further.
        if record and self.played and not record.candidates:
            record = None
        budget, total = self._settings.budget, self._total_rounds
        where = f"round {number + 1} of {total}" if number >= 0 else "the portfolio"
        limit = getattr(budget, measure) or self.allowance.total_calls
        reason = (
            f"In {where}, the budget of {limit:,.10g} {measure} had no more to spare beside the "
            f"held-out comparison. Raise --budget_{measure} and run the same command to go on."
        )
        stop = StopRecord(len(self.rounds), budget, reason, record, number, total)
        self.folder.journal.append("stop", **stop.to_json())
        self._end_with(stop)

    def _end_with(self, stop: StopRecord) -> None:
        self.ended, self.stopped = "budget", stop.reason
        if stop.round:
            self.played.append(stop.round)
            self.board.restore([stop.round], self.folder)

    def _status(self) -> str:
        """The calls spent and the leader's score, or in the first round the best score so far."""
        runs = map(self.board.of, [self.leader] if self.played else [*self.board.trials])
        enough = min(_SHOWN_ROWS, len(self.board.questions))
        scores = [mean_score(trials) or 0 for trials in runs if len(trials) >= enough]
        best = f", best score {max(scores):.2f}" if scores else ""
        return f"{self.tracker.spent.calls:,.0f} solver calls{best}"

    def _standings(self, front: Collection[str] = ()) -> list[Standing]:
        """The starting harness and each distinct candidate: the front first, and then by score."""
        harness = self.folder.harness
        tried = [("start", harness(first.parent), "", "") for first in self.played[:1]]
        for each in (candidate for record in self.played for candidate in record.candidates):
            source = harness(each.harness) if each.harness else ""
            tried.append((each.name, source, each.diagnosis, each.error))
        found: dict[str, Standing] = {}
        for name, source, diagnosis, error in tried:
            trials = self.board.of(source) if source and not error else []
            crashes = [trial.detail for trial in trials if trial.outcome == "error"]
            if 2 * len(crashes) > len(trials):  # An exception's message may quote a scoring row.
                error = " ".join(re.findall(r"^\w+|\(line \d+: .*\)$", crashes[0]))
            cost = MeanCost.of(trials)
            figures = mean_score(trials), len(trials), cost.calls, cost.tokens
            standing = Standing(name, source, diagnosis, *figures, error, source in front)
            found.setdefault(source or name, standing)
        return sorted(found.values(), key=lambda each: (not each.on_front, -(each.score or 0)))


def _describe(record: RoundRecord) -> str:
    """A line on the round, and one on each candidate."""
    winners = (each.name for each in record.candidates if each.harness == record.kept)
    kept = "the parent" if record.kept_parent else next(winners)
    title = "Portfolio" if record.number == _PORTFOLIO else f"Round {record.number + 1}"
    parent = statistics.fmean(record.parent_scores or [0])
    lines = [f"  {c.name.removeprefix('revision ')}: {_outcome(c)}" for c in record.candidates]
    return "\n".join([f"{title}: the parent scores {parent:.2f}. Kept {kept}.", *lines])


def _outcome(candidate: CandidateRecord) -> str:
    scores = [trial.score for trial in candidate.trials if trial.score is not None]
    if candidate.error == edits.CUT_OFF:
        return "cut off at --config.proposer_sampling.max_tokens"
    if not candidate.harness:
        return candidate.status.replace("_", " ")
    if candidate.error:
        return "does not load"
    if len(scores) < len(candidate.trials):
        return "unavailable"
    if candidate.ended_early:
        why = "dropped" if candidate.ended_early == "dropped" else "over budget"
        return f"{why} after {len(scores)} rows"
    return f"{statistics.fmean(scores):.2f} on {len(scores)} rows" if scores else "not run"
