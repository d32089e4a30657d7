"""What the workbench says. Each observation's first line is ours alone, and its rules read that."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from harness_jax.agents.environment import Problem
from harness_jax.chat import Message
from harness_jax.harness.report import excerpt, trace
from harness_jax.harness.trial import Trial
from harness_jax.revise.prompt import Context
from harness_jax.settings import Settings

_COMMANDS = """\
A revision is run on these questions, and you see its report. Or reply with one of these lines:
TRACE n (every call for question n; their scores: {scores})
UNDO (take back the last revision)
SUBMIT (hand in the program; it may also follow a revision)
Replies left: {left}. After the last, the program is submitted."""
_LAST = "This is your last reply. Revise the program once more, or reply UNDO or SUBMIT."
_TRACE_ROOM = 4  # Times a report's excerpts.


def commands(context: Context, left: int) -> str:
    if left == 1:
        return _LAST
    scores = ", ".join(
        f"{number}: {trial.score:.2g}"
        for number, trial in enumerate(context.feedback, 1)
        if trial.score is not None
    )
    return _COMMANDS.format(scores=scores, left=left)


def introduction(context: Context, settings: Settings) -> str:
    """What the first prompt adds to that of a single revision."""
    turns = min(settings.workbench.turns, settings.agent.turns)
    return commands(context, turns) if settings.workbench.introduce and turns > 1 else ""


def opening(prompt: Sequence[Message], hint: str) -> Problem:
    """A single revision's prompt with the introduction, as a problem that has no name yet."""
    system, request = (message["content"] for message in prompt)
    return Problem("", f"{request}\n\n{hint}" if hint else request, system)


def standing(context: Context, settings: Settings) -> str:
    """A program and its report, in the form that a proposer of single revisions knows."""
    return context.messages(settings)[-1]["content"]


def judged(before: Sequence[Trial], after: Sequence[Trial]) -> str:
    old, new = map(statistics.fmean, zip(*_pairs(before, after), strict=True))
    word = "better" if new > old else "worse" if new < old else "no better"
    return f"{word}: {old:.2f} -> {new:.2f}"


def tested(before: Sequence[Trial], after: Sequence[Trial]) -> str:
    gains = [new - old for old, new in _pairs(before, after)]
    return (
        f"The revision is {judged(before, after)}. Questions: {sum(g > 0 for g in gains)} better, "
        f"{sum(g < 0 for g in gains)} worse, {sum(t.outcome != 'ok' for t in after)} unfinished."
    )


def traced(number: int, trial: Trial, settings: Settings) -> str:
    report = settings.report
    roomy = replace(
        report,
        question_chars=_TRACE_ROOM * report.question_chars,
        excerpt_chars=_TRACE_ROOM * report.excerpt_chars,
    )
    kind = "solved" if trial.score == 1 else "failed"
    return f"Trace of {kind} question {number}.\n{trace(trial, roomy)}"


def failed(error: str) -> str:
    return f"That revision failed, so the program is unchanged.\n{excerpt(error, 1000)}"


def _pairs(before: Sequence[Trial], after: Sequence[Trial]) -> list[tuple[float, float]]:
    scores = ((old.score, new.score) for old, new in zip(before, after, strict=True))
    return [(old, new) for old, new in scores if old is not None and new is not None]
