"""Test-time adaptation: both models are frozen, and only the harness changes (Eq. 4 and 7)."""

import asyncio
import statistics
from dataclasses import asdict

from harness_jax.adapt.candidate import select
from harness_jax.adapt.intervals import gain_interval, score_interval
from harness_jax.adapt.reviser import Reviser
from harness_jax.chat import address
from harness_jax.errors import UnavailableError
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.tasks.task import Task


async def adapt(reviser: Reviser, task: Task, seed: str, folder: RunFolder) -> Record:
    """Revises `seed` for the rounds that the journal lacks, then reports on held-out questions."""
    rounds, total = list(folder.journal.read("round")), reviser.settings.rounds
    harness = folder.harness(rounds[-1]["kept"]) if rounds else seed
    _write_harness(harness, folder)
    with progress("Adapting", total=total, completed=len(rounds)) as bar:
        for number in range(len(rounds), total):
            record = await _round(reviser, task, harness, number, folder)
            folder.journal.append("round", **record)
            rounds.append(record)
            harness = folder.harness(record["kept"])
            _write_harness(harness, folder)
            bar.note(_describe(record))
            bar.advance()
    for result in folder.journal.read("result"):
        if result["rounds"] == len(rounds) and not result["heldout_unavailable"]:
            return result
    result = await _held_out(reviser, task, seed, harness, folder) | {
        "rounds": len(rounds),
        "seed_scoring": statistics.fmean(rounds[0]["parent_scores"]),
        "final_scoring": statistics.fmean(rounds[-1]["kept_scores"]),
        "final_scoring_interval": score_interval(rounds[-1]["kept_scores"]),
    }
    folder.journal.append("result", **result)
    return result


async def _round(
    reviser: Reviser, task: Task, parent: str, number: int, folder: RunFolder
) -> Record:
    context = await reviser.context(task, parent, number)
    completions = await reviser.propose(context, reviser.settings.candidates, number)
    # Every round has the same scoring questions, so a harness's score is computed once.
    unchanged, *candidates = await reviser.score(
        context, ["NO CHANGE", *(completion.text for completion in completions)], index=0
    )
    revised = [each for each in candidates if each.loads and each.source != parent]
    if unchanged.unavailable or (revised and all(each.unavailable for each in revised)):
        lost = next(t for each in (unchanged, *revised) for t in each.trials if t.score is None)
        raise UnavailableError(f"Round {number + 1} could not be scored: {lost.detail}")
    kept = select(unchanged.score, candidates) or unchanged
    return {
        "number": number,
        "parent": folder.save_harness(parent),
        "parent_scores": [trial.score for trial in unchanged.trials],
        "feedback": [asdict(trial) for trial in context.feedback],
        "candidates": [candidate.record(folder) for candidate in candidates],
        "kept": folder.save_harness(kept.source or parent),
        "kept_scores": [trial.score for trial in kept.trials],
    }


async def _held_out(
    reviser: Reviser, task: Task, seed: str, final: str, folder: RunFolder
) -> Record:
    """The only place that held-out questions reach, after every choice has been made."""
    settings = reviser.settings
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
