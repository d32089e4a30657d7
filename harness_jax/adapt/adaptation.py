"""Test-time adaptation: both models are frozen, and only the harness changes (Eq. 4 and 7)."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from harness_jax.adapt import findings, heldout
from harness_jax.adapt.drafts import Drafter
from harness_jax.adapt.findings import Pair
from harness_jax.adapt.leaks import Rows, find_leak
from harness_jax.adapt.paying import Payer
from harness_jax.adapt.reserve import Forecast, with_margin
from harness_jax.adapt.search import Search
from harness_jax.adapt.till import Cost
from harness_jax.errors import InputError, UnavailableError
from harness_jax.revise.reviser import Reviser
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
        results = list(journal.read("result"))
        stored = results[-1] if results and self._stands(results[-1], same) else {}
        if "heldout_void" in stored:  # An older result lacks this, and is judged again.
            return stored
        rows = Rows.of_task(self.start.task, settings, played)
        result = stored | same | findings.scoring_findings(played, rows)
        result |= findings.copying_findings(final, rows, played)
        if leak := await find_leak(rows, self.start, final, settings.tools):
            result |= findings.void_findings(leak, rows)
        else:
            rows = rows.without_quoted(self.start.harness, final)
            pairs = self._stored_pairs(rows) if stored else []
            pairs = pairs or await self._compare(played, final, rows, forecast)
            constant = await self._constant(pairs, rows)
            result |= findings.heldout_findings(pairs, rows, final != self.start.harness, constant)
        result["heldout_looks"] = findings.looks([*results, result])
        if not stored:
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
        missing = result["heldout_unavailable"] or result.get("heldout_refused")
        return same.items() <= stored.items() and complete and not missing

    def _stored_pairs(self, rows: Rows) -> list[Pair]:
        """Those that still count. If some do not, the journal is told."""
        *_, last = {}, *self.folder.journal.read("heldout")
        if (pairs := findings.stored_pairs(last, rows)) and len(pairs) < len(last["seed"]):
            self.folder.journal.append("heldout", **findings.pairs_record(pairs))
        return pairs

    async def _compare(
        self, played: Sequence[Record], final: str, rows: Rows, forecast: Forecast
    ) -> list[Pair]:
        """Runs both harnesses on the held-out rows, and stores their trials."""
        start, till, cost = self.start, self.payer.till, Cost()
        for source in {start.harness, final}:
            cost = cost.plus(forecast.heldout(findings.scoring_trials(digest(source), played)))
        pairs = await heldout.compare(self.reviser, start, final, rows.heldout, till, cost)
        if findings.counted(pairs):
            self.folder.journal.append("heldout", **findings.pairs_record(pairs))
            return pairs
        if till.refused:
            need = with_margin(cost.plus(forecast.heldout(())))
            figure = math.ceil(getattr(till.spent.plus(need), till.refused))
            raise InputError(
                f"The budget ran out before any held-out question was scored. That needs about "
                f"--budget_{till.refused}={figure}, and each round more. The same command resumes."
            )
        if lost := [trial for pair in pairs for trial in pair if trial.score is None]:
            raise UnavailableError(f"No held-out question could be run: {lost[0].detail}")
        refusal = pairs[0][0].refusal or pairs[0][1].refusal
        raise InputError(f"Every held-out row was refused. The same command asks again. {refusal}")

    async def _constant(self, pairs: Sequence[Pair], rows: Rows) -> Record | None:
        """On the questions that count. None if the budget has run out."""
        if self.payer.till.refused:
            return None
        asked = {trial.question for trial, _ in findings.counted(pairs)}
        questions = [row for row in rows.heldout if row.text in asked]
        return asdict(await best_constant(self.start.task, self.sandbox, questions))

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
