"""How far a result can be trusted: whether its gain is real, and which rows were copied."""

from collections.abc import Sequence

from harness_jax.harness.copying import copied_rows
from harness_jax.harness.memorising import is_lookup_table
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.tasks.task import Question, Start

FEWEST = 6  # Five questions that all improve would still do so by chance once in 16 runs.
_FEW = 30  # With fewer, a gain of 0.15 is missed more often than found.


def findings(
    result: Record, start: Start, final: str, played: Sequence[Record], settings: Settings
) -> Record:
    count, (low, high) = result["heldout_questions"], result["gain_interval"]
    verdict = "better" if low > 0 else "worse" if high < 0 else "noise"
    verdict = "unchanged" if final == start.harness else "noise" if count < FEWEST else verdict
    shown = {
        trial["question"]: Question(trial["question"], trial["expected"])
        for record in played
        for trial in record["feedback"]
    }
    rows = [  # The proposer saw none of these, but the user's own harness may quote them.
        *shown.values(),
        *start.task.draw("scoring", settings.questions.scoring, settings.seed),
        *start.task.draw("heldout", settings.questions.heldout, settings.seed),
    ]
    return {
        "verdict": verdict,
        "too_small": count < _FEW and verdict in ("noise", "unchanged"),
        "copied_rows": [row.text for row in copied_rows(final, rows)],
        "lookup_table": is_lookup_table(final, rows),
    }
