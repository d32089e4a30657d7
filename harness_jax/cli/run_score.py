"""The score that `run` reports: which trials count in it, and what is said of the others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from harness_jax.harness.report import excerpt
from harness_jax.harness.trial import (
    MORE_ROOM,
    Trial,
    mean_score,
    recall,
    refused_if_cut_off,
    strict_score,
)
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.constant import Constant, best_constant
from harness_jax.tasks.graders.tally import describe, tally
from harness_jax.tasks.table import is_graded, table_of
from harness_jax.tasks.task import Question, Task

_FAILURES_SHOWN = 5
_REFUSALS_SHOWN = 20
_CUT_OFF = f"A reply was cut off at max_tokens. {MORE_ROOM}"


@dataclass(frozen=True)
class Score:
    trials: Sequence[Trial]  # Those that do not count have no score.
    places: Sequence[str]  # Of each trial's row, such as "line 7".
    graded: int  # The questions that have an answer to score against.
    constant: Constant | None  # On the questions that count.

    @classmethod
    async def of(
        cls, task: Task, questions: Sequence[Question], trials: Sequence[Trial], sandbox: Sandbox
    ) -> Self:
        trials = [refused_if_cut_off(trial) for trial in trials]
        void, graded = all(map(_unserved, trials)), [is_graded(task, q) for q in questions]
        trials = [
            _reported(trial, counts and not void)
            for trial, counts in zip(trials, graded, strict=True)
        ]
        scored = [q for q, trial in zip(questions, trials, strict=True) if trial.score is not None]
        places = [
            question.item["place"] if table_of(task) else f"question {number}"
            for number, question in enumerate(questions, 1)
        ]
        constant = await best_constant(task, sandbox, scored) if scored else None
        return cls(trials, places, sum(graded), constant)

    @property
    def failure(self) -> str:
        """Why the result is incomplete, or nothing."""
        lost = [trial for trial in self.trials if trial.outcome == "unavailable"]
        if len(lost) == len(self.trials):
            return f"No trial could be run: {lost[0].detail}" if lost else ""
        if lost:
            return f"{len(lost)} of {len(self.trials)} trials could not be run: {lost[0].detail}"
        if all(map(_unserved, self.trials)):
            return f"Every trial failed after a refusal: {_refusal(self.trials[0])}"
        return ""

    def json(self) -> dict[str, Any]:
        outcomes = Counter(trial.outcome for trial in self.trials)
        return {
            "score": mean_score(self.trials),
            "strict": strict_score(self.trials),
            "scored": len(self._scored),
            "unavailable": outcomes["unavailable"],
            "refused": outcomes["refused"],
            "cut_off": sum(map(_failed_after_cut, self.trials)),
            "constant": asdict(self.constant) if self.constant else None,
            "recall": self._recall,
            "trials": [asdict(trial) | {"place": place} for place, trial in self._rows],
        }

    def lines(self) -> list[str]:
        return [*self._failures(), *self._refusals(), *self._cut_offs(), *self._summary()]

    @property
    def _rows(self) -> list[tuple[str, Trial]]:
        return list(zip(self.places, self.trials, strict=True))

    @property
    def _scored(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.score is not None]

    @property
    def _recall(self) -> float | None:
        return recall([trial for trial in self.trials if trial.outcome != "refused"])

    def _failures(self) -> list[str]:
        failed = [
            (place, trial)
            for place, trial in self._rows
            if trial.outcome not in ("ok", "refused", "unavailable") or trial.score not in (1, None)
        ]
        lines = []
        for place, trial in failed[:_FAILURES_SHOWN]:
            lines.append(f"Where     {place}")
            lines.append(f"Question  {excerpt(_one_line(trial.question), 160)}")
            lines.append(f"Expected  {excerpt(repr(trial.expected), 160)}")
            if trial.answer is not None:
                lines.append(f"Got       {excerpt(repr(trial.answer), 160)}")
            if trial.detail:
                label = "Detail" if trial.outcome == "ok" else trial.outcome.capitalize()
                lines.append(f"{label:9} {excerpt(trial.detail, 800)}")
            lines.append("")
        return lines

    def _refusals(self) -> list[str]:
        lines = [
            f"{'Not scored' if trial.score is None else 'Scored after a refusal'}, {place}: "
            + excerpt(_one_line(_refusal(trial)), 600)
            for place, trial in self._rows
            if _refusal(trial)
        ]
        if len(lines) > _REFUSALS_SHOWN:
            more = len(lines) - _REFUSALS_SHOWN
            lines[_REFUSALS_SHOWN:] = [
                f"{more} more met a refusal. --out and --json name them all."
            ]
        return [*lines, ""] if lines else []

    def _cut_offs(self) -> list[str]:
        kinds = Counter(
            "Unscored" if trial.score is None else "Wrong"
            for trial in self.trials
            if _failed_after_cut(trial)
        )
        return [
            f"{kind} answers after a reply that was cut off at max_tokens: {count}. {MORE_ROOM}"
            for kind, count in kinds.items()
        ]

    def _summary(self) -> list[str]:
        trials, scored, constant = self.trials, self._scored, self.constant
        counts = Counter("grader fault" if each.grader_fault else each.outcome for each in trials)
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        blank = f"{len(trials) - self.graded} of {len(trials)} rows have no answer to score against"
        if constant is None:
            cause = f"none of {self.graded} questions could be scored" if self.graded else blank
            return [f"No score: {cause} ({outcomes})"]
        lines = describe(tally(trial.fields for trial in scored)).splitlines()
        if (found := self._recall) is not None:
            lines.append(f"Supporting documents retrieved {found:.3f}")
        if self.graded < len(trials):
            lines.append(blank)
        lines.append(
            f"Strict score {strict_score(trials):.3f}; always answering "
            f"{excerpt(repr(constant.answer), 60)} scores {constant.score:.3f}"
        )
        over = f"{len(scored)} of {self.graded}" if len(scored) < self.graded else self.graded
        return [*lines, f"Score {mean_score(trials):.3f} on {over} questions ({outcomes})"]


def _reported(trial: Trial, counts: bool) -> Trial:
    """The trial with a score only if it counts, and with every cause in its `detail`."""
    if not counts or trial.outcome == "refused":
        trial = replace(trial, score=None)
    causes = [trial.detail, _CUT_OFF * _failed_after_cut(trial)]
    causes.append(trial.refusal * (trial.refusal not in trial.detail))
    return replace(trial, detail="\n".join(filter(None, causes)))


def _failed_after_cut(trial: Trial) -> bool:
    cut = any(call.cut_off or call.reasoning_only for call in trial.calls)
    return cut and trial.score != 1 and trial.outcome not in ("refused", "unavailable")


def _refusal(trial: Trial) -> str:
    return trial.detail if trial.outcome == "refused" else trial.refusal


def _unserved(trial: Trial) -> bool:
    """Whether a model's failure kept the trial from an answer, or from all but a fallback."""
    failed = trial.outcome != "ok" or not trial.model_calls
    return trial.outcome == "unavailable" or (bool(_refusal(trial)) and failed)


def _one_line(text: str) -> str:
    return " ".join(text.split())
