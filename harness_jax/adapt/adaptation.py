"""Test-time adaptation: both models are frozen, and only the harness changes (Eq. 4 and 7)."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from harness_jax.adapt import heldout
from harness_jax.adapt.drafts import Drafter
from harness_jax.adapt.findings import findings
from harness_jax.adapt.intervals import score_interval
from harness_jax.adapt.paying import Payer
from harness_jax.adapt.reserve import Forecast, with_margin
from harness_jax.adapt.reviser import Reviser
from harness_jax.adapt.search import Search
from harness_jax.adapt.till import Cost
from harness_jax.errors import InputError, UnavailableError
from harness_jax.harness.trial import read_trial
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.constant import best_constant
from harness_jax.tasks.task import Start


@dataclass(frozen=True)
class Adaptation:
    reviser: Reviser
    draft: Drafter
    start: Start
    sandbox: Sandbox
    folder: RunFolder
    payer: Payer
    on_round: Callable[[], None]

    async def run(self) -> Record:
        """Plays the rounds that the journal lacks, then reports on held-out questions."""
        settings, journal = self.reviser.settings, self.folder.journal
        questions = self.start.task.draw("heldout", settings.questions.heldout, settings.seed)
        forecast, rounds = Forecast(self.payer.till, len(questions)), list(journal.read("round"))
        stop = await self._search(rounds, forecast)
        played = [*rounds, stop["round"]] if stop.get("round") else rounds
        final = self._keep(played)
        same = {"rounds": len(rounds), "final": digest(final), "stopped": stop.get("reason", "")}
        for result in reversed(list(journal.read("result"))):
            if self._stands(result, same):
                return findings(result, self.start, final, played, settings) | same | result
        result = same | _scoring(played) | await self._held_out(played, final, forecast)
        result |= findings(result, self.start, final, played, settings)
        result |= {"budget": asdict(settings.budget), "spent": self.payer.till.record()}
        journal.append("result", **result)
        return result

    async def _search(self, rounds: list[Record], forecast: Forecast) -> Record:
        """Adds to `rounds`. If the budget ends them, this returns the record of that."""
        settings, journal = self.reviser.settings, self.folder.journal
        budget, total = asdict(settings.budget), settings.rounds
        *_, stop = {}, *(each for each in journal.read("stop") if each["rounds"] == len(rounds))
        if len(rounds) < total and stop.get("budget") == budget:
            return stop
        search = Search(self.reviser, self.draft, self.start, self.folder, forecast)
        with progress("Adapting", total=total, completed=len(rounds)) as bar:
            while len(rounds) < total:
                self._keep(rounds)
                record, measure = await search.play(rounds)
                if measure:
                    break
                assert record is not None
                journal.append("round", **record)
                rounds.append(record)
                stop = {}
                bar.note(_describe(record))
                bar.advance()
                self.on_round()
            else:
                return {}
            if record and record["candidates"]:
                bar.note(_describe(record))
        await self.payer.settle(self.payer.till.left.seconds / 10)
        if not record or record["kept"] == record["parent"]:
            record = stop.get("round") or record  # An earlier start may have come further.
        if record and rounds and not record["candidates"]:
            record = None
        reason = (
            f"In round {len(rounds) + 1} of {total}, the budget of {budget[measure]:,.10g} "
            f"{measure} had no more to spare beside the held-out comparison. "
            f"Raise --budget_{measure} and run the same command to go on."
        )
        stop = {"rounds": len(rounds), "budget": budget, "reason": reason, "round": record}
        journal.append("stop", **stop)
        return stop

    def _stands(self, result: Record, same: Record) -> bool:
        """Whether a stored result is this run's, and as complete as it can be made."""
        budget = asdict(self.reviser.settings.budget)
        stored = {"final": same["final"], "stopped": ""} | result  # Released runs lack these.
        complete = not result.get("heldout_unaffordable") or result["budget"] == budget
        return same.items() <= stored.items() and complete and not result["heldout_unavailable"]

    async def _held_out(self, played: Sequence[Record], final: str, forecast: Forecast) -> Record:
        settings, start, till = self.reviser.settings, self.start, self.payer.till
        questions = start.task.draw("heldout", settings.questions.heldout, settings.seed)
        cost = Cost()
        for source in {start.harness, final}:
            cost = cost.plus(forecast.heldout([*map(read_trial, _trials_of(source, played))]))
        pairs = await heldout.compare(self.reviser, start, final, questions, till, cost)
        scored = [pair for pair in pairs if None not in (pair[0].score, pair[1].score)]
        if till.refused and not scored:
            need = with_margin(cost.plus(forecast.heldout(())))
            figure = math.ceil(getattr(till.spent.plus(need), till.refused))
            raise InputError(
                f"The budget ran out before any held-out question was scored. That needs about "
                f"--budget_{till.refused}={figure}, and each round more. The same command resumes."
            )
        if not scored:
            lost = next(trial for pair in pairs for trial in pair if trial.score is None)
            raise UnavailableError(f"No held-out question could be run: {lost.detail}")
        seed, last = ([asdict(pair[side]) for pair in pairs] for side in (0, 1))
        self.folder.journal.append("heldout", seed=seed, final=last)
        constant = (
            None if till.refused else await best_constant(start.task, self.sandbox, questions)
        )
        return heldout.summary(scored, final != start.harness) | {
            "heldout_unavailable": len(pairs) - len(scored),
            "heldout_unaffordable": len(questions) - len(pairs),
            "constant": constant and asdict(constant),
        }

    def _keep(self, played: Sequence[Record]) -> str:
        """Replaces harness.py. If the user has edited it, their version stays beside it."""
        folder, path = self.folder, self.folder.path / "harness.py"
        source = folder.harness(played[-1]["kept"]) if played else self.start.harness
        if path.exists():
            name = digest(path.read_bytes().decode(errors="replace"))
            if not folder.has_harness(name):
                path.replace(folder.path / f"harness.edited-{name}.py")
        folder.save_harness(source)
        folder.write(path.name, source)
        return source


def _trials_of(source: str, played: Sequence[Record]) -> list[Record]:
    """Its scoring trials, as the journal has them."""
    name = digest(source)
    if played and played[0]["parent"] == name:
        return played[0].get("parent_trials", [])
    candidates = (each for record in played for each in record["candidates"])
    return next((each["trials"] for each in candidates if each["harness"] == name), [])


def _scoring(played: Sequence[Record]) -> Record:
    if not played:
        return dict.fromkeys(["seed_scoring", "final_scoring", "final_scoring_interval"])
    return {
        "seed_scoring": statistics.fmean(played[0]["parent_scores"]),
        "final_scoring": statistics.fmean(played[-1]["kept_scores"]),
        "final_scoring_interval": list(score_interval(played[-1]["kept_scores"])),
    }


def _describe(record: Record) -> str:
    def outcome(candidate: Record) -> str:
        if not candidate["harness"]:
            return candidate["status"].replace("_", " ")
        if candidate["error"]:
            return "does not load"
        if candidate["ended_early"] == "dropped":
            return "dropped"
        if candidate["score"] is None:
            return "over budget" if candidate["ended_early"] else "unavailable"
        return f"{candidate['score']:.2f}"

    return (
        f"Round {record['number'] + 1}: parent {statistics.fmean(record['parent_scores']):.2f}; "
        f"candidates {', '.join(map(outcome, record['candidates']))}; "
        f"kept the {'parent' if record['kept'] == record['parent'] else 'best'}."
    )
