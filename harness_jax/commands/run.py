"""`run`: scores one harness, and writes its predictions."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import get_args

from etils import epath

from harness_jax.cache import open_cache
from harness_jax.chat import stable_hash
from harness_jax.commands import CommandResult
from harness_jax.commands.models import ResolvedModels, RunReplies
from harness_jax.commands.resources import (
    bind_runner,
    check_tools,
    open_resources,
    with_task_models,
)
from harness_jax.commands.starts import saved_examples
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
from harness_jax.tasks.rows import RowsTask, is_graded, splits_of
from harness_jax.tasks.task import Question, Split, StartingPoint, Task

_FAILURES_SHOWN = 5
_REFUSALS_SHOWN = 20
_CUT_OFF = f"A reply was cut off at max_tokens. {MORE_ROOM}"


@dataclass(frozen=True, kw_only=True)
class RunResult(CommandResult):
    """The outcome of `run`."""

    score: float | None  # Over the trials that have one. None if no row has an answer.
    trials: tuple[Trial, ...] = field(repr=False)  # Those that do not count have no score.
    places: tuple[str, ...] = field(repr=False)  # Of each trial's row, such as "line 7".
    graded: int = field(repr=False)  # The questions that have an answer to score against.
    constant: Constant | None = field(repr=False)  # On the questions that count.
    written: Written = field(repr=False, default=Written(None))  # What became of the predictions.
    reused: int = field(repr=False, default=0)  # Replies that an earlier command paid for.
    replies_kept: epath.Path | None = field(repr=False, default=None)  # Their folder, if it stays.

    @property
    def json(self) -> Record:
        outcomes = Counter(trial.outcome for trial in self.trials)
        rows = zip(self.places, self.trials, strict=True)
        return {
            "score": self.score,
            "strict": strict_score(self.trials),
            "scored": sum(trial.score is not None for trial in self.trials),
            "unavailable": outcomes["unavailable"],
            "refused": outcomes["refused"],
            "cut_off": sum(map(_failed_after_cut, self.trials)),
            "constant": asdict(self.constant) if self.constant else None,
            "recall": _recall(self.trials),
            "trials": [asdict(trial) | {"place": place} for place, trial in rows],
            "reused": self.reused,
            **({"path": str(self.written.path)} if self.written.path else {}),
            "failure": self.failure or None,
        }

    @property
    def text(self) -> str:
        rows = list(zip(self.places, self.trials, strict=True))
        return "\n".join([*_failures(rows), *_refusals(rows), *_summary(self), *_files(self)])

    @property
    def failure(self) -> str:
        return "\n".join(filter(None, [_why_incomplete(self.trials), self.written.failure]))


async def run(
    settings: Settings,
    start: StartingPoint,
    found: ResolvedModels,
    split: Split | None = None,
    limit: int | None = None,
    out: str | None = None,
    tools: UserTools | None = None,
) -> RunResult:
    """Scores a harness on the first `limit` questions, and writes its predictions to `out`.

    For a harness in a workdir, see `scored_settings` first.
    """
    check_count("limit", limit)
    if not settings.harness:
        require("run", solver=settings.solver)
    if split and out:
        raise InputError("--out writes every row of a file. For one --split, use --json.")
    task, questions = start.task, _questions(start.task, split, limit, settings)
    check_tools(start, settings, tools)
    examples = saved_examples(start, settings, questions)
    predictions = Predictions(out, task, questions, task_file(settings.task)) if out else None
    replies = RunReplies(settings, predictions.path if predictions else None)
    found = with_task_models(found, [start], settings)
    if settings.reply_cache and found:
        open_cache(settings.reply_cache)  # It must be writable before any reply is paid for.
    # Its examples are those saved beside the harness, and its cache is `replies`.
    own = replace(settings, use_examples=bool(examples), reply_cache="")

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
            result = await score_trials(task, questions, trials, opened.sandbox)
    except BaseException:
        replies.log_kept()
        raise

    written, complete = result.written, not result.failure
    if predictions and any(trial.outcome != "unavailable" for trial in trials):
        written = predictions.write(result.trials)
        complete &= written.path is not None
    if complete:
        replies.discard()
    else:
        replies.log_kept()
    kept = replies.folder if settings.reply_cache or not complete else None
    return replace(result, written=written, reused=replies.reused, replies_kept=kept)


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


async def score_trials(
    task: Task, questions: Sequence[Question], trials: Sequence[Trial], sandbox: Sandbox
) -> RunResult:
    """The result of these trials, in which only those that count have a score."""
    trials = [refused_if_cut_off(trial) for trial in trials]
    graded = [is_graded(task, question) for question in questions]
    any_served = not all(map(_unserved, trials))
    trials = [_reported(t, counts and any_served) for t, counts in zip(trials, graded, strict=True)]
    scored = [q for q, trial in zip(questions, trials, strict=True) if trial.score is not None]
    places = (
        question.item["place"] if isinstance(task, RowsTask) else f"question {number}"
        for number, question in enumerate(questions, 1)
    )
    return RunResult(
        score=mean_score(trials),
        trials=tuple(trials),
        places=tuple(places),
        graded=sum(graded),
        constant=await best_constant(task, sandbox, scored) if scored else None,
    )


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


def _recall(trials: Sequence[Trial]) -> float | None:
    return recall([trial for trial in trials if trial.outcome != "refused"])


def _why_incomplete(trials: Sequence[Trial]) -> str:
    if lost := [trial for trial in trials if trial.outcome == "unavailable"]:
        if len(lost) == len(trials):
            return f"No trial could be run: {lost[0].detail}"
        return f"{len(lost)} of {len(trials)} trials could not be run: {lost[0].detail}"
    if trials and all(map(_unserved, trials)):
        return f"Every trial failed after a refusal: {_refusal(trials[0])}"
    return ""


def _failures(rows: Sequence[tuple[str, Trial]]) -> Iterator[str]:
    """The lines that show the first trials in which the harness failed or was wrong."""
    failed = [
        (place, trial)
        for place, trial in rows
        if trial.outcome not in ("ok", "refused", "unavailable") or trial.score not in (1, None)
    ]
    for place, trial in failed[:_FAILURES_SHOWN]:
        yield f"Where     {place}"
        yield f"Question  {excerpt(' '.join(trial.question.split()), 160)}"
        yield f"Expected  {excerpt(repr(trial.expected), 160)}"
        if trial.answer is not None:
            yield f"Got       {excerpt(repr(trial.answer), 160)}"
        if trial.detail:
            label = "Detail" if trial.outcome == "ok" else trial.outcome.capitalize()
            yield f"{label:9} {excerpt(trial.detail, 800)}"
        yield ""


def _refusals(rows: Sequence[tuple[str, Trial]]) -> Iterator[str]:
    refused = [(place, trial) for place, trial in rows if _refusal(trial)]
    for place, trial in refused[:_REFUSALS_SHOWN]:
        label = "Not scored" if trial.score is None else "Scored after a refusal"
        yield f"{label}, {place}: {excerpt(' '.join(_refusal(trial).split()), 600)}"
    if hidden := refused[_REFUSALS_SHOWN:]:
        yield f"{len(hidden)} more met a refusal. --out and --json name them all."
    if refused:
        yield ""


def _summary(result: RunResult) -> Iterator[str]:
    """The lines that give the score, and what qualifies it."""
    trials, graded, constant = result.trials, result.graded, result.constant
    cut = ("Unscored" if t.score is None else "Wrong" for t in filter(_failed_after_cut, trials))
    for kind, count in Counter(cut).items():
        yield f"{kind} answers after a reply that was cut off at max_tokens: {count}. {MORE_ROOM}"
    counts = Counter("grader fault" if each.grader_fault else each.outcome for each in trials)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    blank = f"{len(trials) - graded} of {len(trials)} rows have no answer to score against"
    if constant is None:
        cause = f"none of {graded} questions could be scored" if graded else blank
        yield f"No score: {cause} ({outcomes})"
        return
    scored = [trial for trial in trials if trial.score is not None]
    yield from describe_tallies(tally(trial.fields for trial in scored)).splitlines()
    if (found := _recall(trials)) is not None:
        yield f"Supporting documents retrieved {found:.3f}"
    if graded < len(trials):
        yield blank
    yield (
        f"Strict score {strict_score(trials):.3f}; always answering "
        f"{excerpt(repr(constant.answer), 60)} scores {constant.score:.3f}"
    )
    over = f"{len(scored)} of {graded}" if len(scored) < graded else graded
    yield f"Score {result.score:.3f} on {over} questions ({outcomes})"


def _files(result: RunResult) -> Iterator[str]:
    """The lines on the predictions that were written, and the stored replies that were used."""
    if result.written.path:
        yield f"Wrote {len(result.trials)} predictions to {result.written.path}"
    if result.written.backup:
        yield f"The file that it replaced is kept as {result.written.backup}"
    if result.reused:
        remove = f"remove {result.replies_kept} and " if result.replies_kept else ""
        yield (
            f"Replies that an earlier command had paid for: {result.reused}. "
            f"If the model has changed since then, {remove}run again."
        )
