"""`run`: scores one harness, and writes its predictions."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, get_args

from etils import epath

from harness_jax.cache import open_cache
from harness_jax.chat import stable_hash
from harness_jax.commands import CommandResult
from harness_jax.commands.models import ResolvedModels, RunReplies, find_models
from harness_jax.commands.resources import (
    bind_runner,
    check_tools,
    open_resources,
    with_task_models,
)
from harness_jax.commands.starts import load_start, saved_examples
from harness_jax.errors import InputError
from harness_jax.harness.report import excerpt
from harness_jax.harness.tools import UserTools
from harness_jax.harness.trial import (
    MORE_ROOM,
    Trial,
    mean_score,
    recall,
    refused_if_cut_off,
    strict_score,
)
from harness_jax.report.predictions import Predictions, Written
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings
from harness_jax.settings.flags import check_count, require
from harness_jax.tasks.constant import Constant, best_constant
from harness_jax.tasks.graders.fields import describe_tallies, tally
from harness_jax.tasks.load import task_file
from harness_jax.tasks.rows import is_graded, splits_of, table_of
from harness_jax.tasks.task import Question, Split, StartingPoint, Task


@dataclass(frozen=True, kw_only=True)
class RunResult(CommandResult):
    """The outcome of `run`."""

    score: float | None  # Over the trials that have one. None if no row has an answer.
    trials: tuple[Trial, ...] = field(repr=False)
    scores: "Score" = field(repr=False)
    written: Written = field(repr=False)  # What became of the predictions.
    reused: int = field(repr=False)  # Replies that an earlier command paid for.
    replies_kept: epath.Path | None = field(repr=False)  # Their folder, if it stays.

    @property
    def json(self) -> Record:
        path = {"path": str(self.written.path)} if self.written.path else {}
        return self.scores.json() | {"reused": self.reused, **path, "failure": self.failure or None}

    @property
    def text(self) -> str:
        lines = self.scores.lines()
        if self.written.path:
            lines.append(f"Wrote {len(self.trials)} predictions to {self.written.path}")
        if self.written.backup:
            lines.append(f"The file that it replaced is kept as {self.written.backup}")
        if self.reused:
            remove = f"remove {self.replies_kept} and " if self.replies_kept else ""
            lines.append(
                f"Replies that an earlier command had paid for: {self.reused}. "
                f"If the model has changed since then, {remove}run again."
            )
        return "\n".join(lines)

    @property
    def failure(self) -> str:
        return "\n".join(filter(None, [self.scores.failure, self.written.failure]))


async def run(
    settings: Settings,
    split: Split | None = None,
    limit: int | None = None,
    out: str | None = None,
    *,
    start: StartingPoint | None = None,
    found: ResolvedModels | None = None,
    tools: UserTools | None = None,
) -> RunResult:
    """Scores a harness on the first `limit` questions, and writes its predictions to `out`.

    `start`, `found` and `tools` take the place of what the settings name. For a harness in a
    workdir, see `scored_settings` first.
    """
    start = start or load_start(settings, unanswered=bool(out))
    task, found = start.task, found or find_models(settings, "solver")
    check_count("limit", limit)
    if not settings.harness:
        require("run", solver=settings.solver)
    if split and out:
        raise InputError("--out writes every row of a file. For one --split, use --json.")
    questions = _questions(task, split, limit, settings)
    check_tools(start, settings, tools)
    examples = saved_examples(start, settings, questions)
    predictions = Predictions(out, task, questions, task_file(settings.task)) if out else None
    replies = RunReplies(settings, predictions.path if predictions else None)
    found = with_task_models(found, [start], settings)
    if settings.reply_cache and found:
        open_cache(settings.reply_cache)  # It must be writable before any reply is paid for.
    own = replace(settings, use_examples=False, reply_cache="")  # `examples` and `replies` serve.

    try:
        async with contextlib.AsyncExitStack() as stack:
            opened = await stack.enter_async_context(open_resources([start], found, own))
            models = opened.models
            if out or settings.reply_cache:
                models = await stack.enter_async_context(replies.keeping(found, models))
            runner = bind_runner([start], opened.sandbox, models, own, tools, examples)
            with progress("Trials", total=len(questions)) as bar:
                trials = await runner.trials(
                    start.harness, task, questions, stable_hash("run"), lambda _: bar.advance()
                )
            score = await Score.of(task, questions, trials, opened.sandbox)
    except BaseException:
        replies.log_kept()
        raise

    written, complete = Written(None), not score.failure
    if predictions and any(trial.outcome != "unavailable" for trial in trials):
        written = predictions.write(score.trials)
        complete &= written.path is not None
    if complete:
        replies.discard()
    else:
        replies.log_kept()
    return RunResult(
        score=mean_score(score.trials),
        trials=tuple(score.trials),
        scores=score,
        written=written,
        reused=replies.reused,
        replies_kept=replies.folder if settings.reply_cache or not complete else None,
    )


def _questions(
    task: Task, split: Split | None, limit: int | None, settings: Settings
) -> list[Question]:
    """The questions to score. A split's come in the order in which `adapt` takes them."""
    if not split:
        return task.questions(limit, settings.seed)
    if split not in get_args(Split):
        raise InputError(f"--split is {split!r}, and must be feedback, scoring or heldout.")
    splits = splits_of(task)
    every = len(splits.rows(split, settings.seed)) if splits else getattr(settings.questions, split)
    return task.sample(split, limit or every, settings.seed)


_FAILURES_SHOWN = 5
_REFUSALS_SHOWN = 20
_CUT_OFF = f"A reply was cut off at max_tokens. {MORE_ROOM}"


@dataclass(frozen=True)
class Score:
    """Which of a run's trials count in its score, and what is said of the others."""

    trials: Sequence[Trial]  # Those that do not count have no score.
    places: Sequence[str]  # Of each trial's row, such as "line 7".
    graded: int  # The questions that have an answer to score against.
    constant: Constant | None  # On the questions that count.

    @classmethod
    async def of(
        cls, task: Task, questions: Sequence[Question], trials: Sequence[Trial], sandbox: Sandbox
    ) -> Self:
        trials = [refused_if_cut_off(trial) for trial in trials]
        graded = [is_graded(task, question) for question in questions]
        none_served = all(map(_unserved, trials))
        trials = [
            _reported(trial, counts and not none_served)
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
        lines, hidden = lines[:_REFUSALS_SHOWN], lines[_REFUSALS_SHOWN:]
        if hidden:
            lines.append(f"{len(hidden)} more met a refusal. --out and --json name them all.")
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
        lines = describe_tallies(tally(trial.fields for trial in scored)).splitlines()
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
    causes = [trial.detail]
    if _failed_after_cut(trial):
        causes.append(_CUT_OFF)
    if trial.refusal not in trial.detail:
        causes.append(trial.refusal)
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
