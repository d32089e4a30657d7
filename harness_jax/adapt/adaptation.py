"""Test-time adaptation: both models are frozen, and only the harness changes (Eq. 4 and 7)."""

import asyncio
import statistics
from dataclasses import asdict

from harness_jax.adapt import history
from harness_jax.adapt.intervals import gain_interval, score_interval
from harness_jax.adapt.reviser import Reviser
from harness_jax.adapt.round import play
from harness_jax.chat import address
from harness_jax.errors import UnavailableError
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.constant import best_constant
from harness_jax.tasks.task import Start


async def adapt(reviser: Reviser, start: Start, sandbox: Sandbox, folder: RunFolder) -> Record:
    """Plays the rounds that the journal lacks, then reports on held-out questions."""
    rounds, total = list(folder.journal.read("round")), reviser.settings.rounds
    harness = folder.harness(rounds[-1]["kept"]) if rounds else start.harness
    _write_harness(harness, folder)
    with progress("Adapting", total=total, completed=len(rounds)) as bar:
        for number in range(len(rounds), total):
            earlier = history.from_json(rounds[-1].get("history", ()) if rounds else ())
            context = await reviser.context(start.task, harness, number, earlier)
            played = await play(reviser, context, reviser.settings.candidates, number)
            record = {"number": number, **played.record(folder)}
            folder.journal.append("round", **record)
            rounds.append(record)
            harness = folder.harness(record["kept"])
            _write_harness(harness, folder)
            bar.note(_describe(record))
            bar.advance()
    for result in folder.journal.read("result"):
        if result["rounds"] == len(rounds) and not result["heldout_unavailable"]:
            return result
    result = await _held_out(reviser, start, harness, sandbox, folder) | {
        "rounds": len(rounds),
        "seed_scoring": statistics.fmean(rounds[0]["parent_scores"]),
        "final_scoring": statistics.fmean(rounds[-1]["kept_scores"]),
        "final_scoring_interval": score_interval(rounds[-1]["kept_scores"]),
    }
    folder.journal.append("result", **result)
    return result


async def _held_out(
    reviser: Reviser, start: Start, final: str, sandbox: Sandbox, folder: RunFolder
) -> Record:
    """The only place that held-out questions reach, after every choice has been made."""
    settings, task, seed = reviser.settings, start.task, start.harness
    questions = task.draw("heldout", settings.questions.heldout, settings.seed)
    with progress("Held-out trials", total=2 * len(questions)) as bar:
        first, last = await asyncio.gather(
            *(
                reviser.runner.trials(
                    source, task, questions, address("heldout"), lambda _: bar.advance()
                )
                for source in (seed, final)
            )
        )
    pairs = [
        (old.score, new.score)
        for old, new in zip(first, last, strict=True)
        if old.score is not None and new.score is not None
    ]
    if not pairs:
        raise UnavailableError(f"No held-out question could be run: {first[0].detail}")
    folder.journal.append("heldout", seed=[*map(asdict, first)], final=[*map(asdict, last)])
    before, after = zip(*pairs, strict=True)
    return {
        "heldout_questions": len(pairs),
        "heldout_unavailable": len(questions) - len(pairs),
        "heldout_grader_faults": sum(trial.grader_fault for trial in (*first, *last)),
        "seed_heldout": statistics.fmean(before),
        "final_heldout": statistics.fmean(after),
        "seed_strict": statistics.fmean(score == 1 for score in before),
        "final_strict": statistics.fmean(score == 1 for score in after),
        "constant": asdict(await best_constant(task, sandbox, questions)),
        "final_heldout_interval": score_interval(after),
        "gain_interval": (0.0, 0.0) if final == seed else gain_interval(before, after),
    }


def _write_harness(source: str, folder: RunFolder) -> None:
    """Replaces harness.py. If the user has edited it, their version stays beside it."""
    path = folder.path / "harness.py"
    if path.exists():
        name = digest(path.read_bytes().decode(errors="replace"))
        if not folder.has_harness(name):
            path.replace(folder.path / f"harness.edited-{name}.py")
    folder.save_harness(source)
    folder.write(path.name, source)


def _describe(record: Record) -> str:
    def outcome(candidate: Record) -> str:
        if not candidate["harness"]:
            return candidate["status"].replace("_", " ")
        if candidate["error"]:
            return "does not load"
        return "unavailable" if candidate["score"] is None else f"{candidate['score']:.2f}"

    return (
        f"Round {record['number'] + 1}: parent {statistics.fmean(record['parent_scores']):.2f}; "
        f"candidates {', '.join(map(outcome, record['candidates']))}; "
        f"kept the {'parent' if record['kept'] == record['parent'] else 'best'}."
    )
