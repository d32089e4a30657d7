"""The rounds of `adapt`, within a budget that keeps enough back for the held-out comparison."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from time import monotonic

from harness_jax.adapt.drafts import Draft, Drafter
from harness_jax.adapt.race import Race
from harness_jax.adapt.reserve import Forecast, seconds_left, with_margin
from harness_jax.adapt.till import Cost, Till
from harness_jax.errors import InputError, UnavailableError
from harness_jax.harness import edits
from harness_jax.harness.source import entry_name
from harness_jax.harness.trial import Trial, read_trial, refused_if_cut_off, require_scores
from harness_jax.revise import history
from harness_jax.revise.candidate import Candidate, best
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser
from harness_jax.revise.round import Round
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.runs.journal import Record
from harness_jax.tasks.task import Start


@dataclass
class _Progress:
    """How far a round has come, for when the budget cuts it short."""

    context: Context
    parent: Candidate | None = None
    drafts: Sequence[Draft] = ()
    race: Race | None = None


class Search:
    def __init__(
        self, reviser: Reviser, draft: Drafter, start: Start, folder: RunFolder, forecast: Forecast
    ) -> None:
        self._reviser, self._draft, self._start, self._folder = reviser, draft, start, folder
        self._forecast, self._till = forecast, forecast.till
        self._seed_trials: Sequence[Trial] = ()
        self._held_out = {  # The harnesses whose held-out replies are in the cache.
            name
            for result in folder.journal.read("result")
            if "final" in result and not result["heldout_unaffordable"]
            for name in (digest(start.harness), result["final"])
        }

    async def play(self, rounds: Sequence[Record]) -> tuple[Record | None, str]:
        """The next round's record, and the measure of the budget that cut it short, if one did."""
        last, till = rounds[-1] if rounds else {}, self._till
        harness = self._folder.harness(last["kept"]) if last else self._start.harness
        earlier = history.from_json(last.get("history", ()))
        progress = _Progress(Context(self._start.task, harness, (), earlier))
        if rounds and not self._seed_trials:
            stored = rounds[0].get("parent_trials") or rounds[0]["feedback"]
            self._seed_trials = [read_trial(fields) for fields in stored]
        if not any(till.reserve):  # Nothing is known yet of what trials cost.
            till.reserve = _half_of(till)
        try:
            async with asyncio.timeout(seconds_left(till)) as clock:
                await self._advance(progress, len(rounds), clock)
        except TimeoutError:
            till.refused = "seconds"
        except UnavailableError:
            if not till.refused:
                raise
        if progress.parent is None:
            return None, till.refused
        candidates = progress.race.candidates(bool(till.refused)) if progress.race else []
        played = Round(
            progress.context, progress.parent, candidates, cost=self._reviser.settings.cost
        )
        if not till.refused:
            played.require_scored()
        played = self._affordable(played)
        return self._record(played, progress.drafts, len(rounds)), till.refused

    async def _advance(self, progress: _Progress, number: int, clock: asyncio.Timeout) -> None:
        reviser, till, task = self._reviser, self._till, self._start.task
        began = monotonic()
        (parent,) = await reviser.score(progress.context, ["NO CHANGE"], 0)
        require_scores(parent.trials)
        checked = [*map(refused_if_cut_off, parent.trials)]
        if all(trial.outcome == "refused" for trial in checked):
            raise InputError(f"Every scoring row was refused. {checked[0].detail}")
        progress.parent, self._seed_trials = parent, self._seed_trials or parent.trials
        self._forecast.measure(parent.trials, monotonic() - began)
        self._keep_back(with_margin(self._comparison(parent.trials)), clock)

        harness, earlier = progress.context.parent, progress.context.history
        context = await reviser.context(task, harness, number, earlier)
        if till.refused:  # Its report has gaps, so a larger budget would not ask the same again.
            return
        drafts = await self._draft(reviser, context, number)
        progress.context, progress.drafts = context, drafts
        race = progress.race = Race(reviser, task, parent, [each.candidate for each in drafts])

        def protect_leader() -> None:
            """The other candidates must not spend what a dearer leader's comparison needs."""
            leader = best([parent, *race.candidates(out_of_budget=True)], reviser.settings.cost)
            if leader and not till.short_of(need := self._comparison(leader.trials)):
                self._keep_back(Cost(*map(max, till.reserve, with_margin(need))), clock)

        await race.run(till.capped, protect_leader)

    def _keep_back(self, reserve: Cost, clock: asyncio.Timeout) -> None:
        self._till.reserve = reserve
        if (seconds := seconds_left(self._till)) is not None:
            clock.reschedule(asyncio.get_running_loop().time() + seconds)

    def _comparison(self, trials: Sequence[Trial]) -> Cost:
        """Of the starting harness with one like that which made `trials`."""
        paid = digest(self._start.harness) in self._held_out
        return self._forecast.heldout(trials).plus(
            self._forecast.heldout(self._seed_trials), not paid
        )

    def _affordable(self, played: Round) -> Round:
        """No harness is kept whose held-out score the budget cannot pay for."""
        while (kept := played.kept) is not played.parent:
            measure = self._till.short_of(self._comparison(kept.trials))
            if not measure or digest(kept.source or "") in self._held_out:
                break
            self._till.refused = measure
            ended = replace(kept, ended_early="budget")
            played = replace(
                played, candidates=[ended if c is kept else c for c in played.candidates]
            )
        return played

    def _record(self, played: Round, drafts: Sequence[Draft], number: int) -> Record:
        record = {"number": number, **played.record(self._folder), "spent": self._till.record()}
        if number == 0:
            record["parent_trials"] = [asdict(trial) for trial in played.parent.trials]
        parent, entry = played.context.parent, entry_name(self._start.task)
        for fields, each, draft in zip(
            record["candidates"], played.candidates, drafts, strict=True
        ):
            fields |= draft.record() | {
                "ended_early": each.ended_early,
                "diagnosis": edits.apply(parent, each.response, entry).diagnosis,
                "objective": each.objective(played.cost) if each.comparable else None,
            }
        return record


def _half_of(till: Till) -> Cost:
    limits = Cost(**asdict(till.budget))
    return Cost(
        *(limit and max(left, 0) / 2 for limit, left in zip(limits, till.left, strict=True))
    )
