"""What the policy reads when it looks back on an attempt.

It has no reward, and a gold answer only where the verifier printed one.
"""

from collections.abc import Sequence
from typing import TypeVar

from harness_jax.agents.environment import Problem
from harness_jax.chat import Message
from harness_jax.episode import Ending, Episode, Step, Verdict
from harness_jax.settings.roft import RoftSettings

Cuttable = TypeVar("Cuttable", str, list[int])

INSTRUCTION = """\
You are an engineer, and the record below is of your own attempt at a task. Write one short \
paragraph about it, in plain prose without lists. Pick one assumption or decision that made a \
difference. Say what in the record speaks for it or against it, and if it was wrong, what you \
should have done. End with the concrete signs by which you will know another case in which this \
lesson holds. An attempt that passed may still contain bad decisions, and one that failed may \
contain good ones. If the record is too thin to tell, say so, and name what you would try next. \
Do not restate the task, and do not announce your text as a reflection."""
MARKER = "\n[...]\n"
_ENDINGS: dict[Ending, str] = {
    "done": "You finished, or the environment ended the attempt.",
    "turns": "You ran out of turns.",
    "context": "You ran out of room in your context.",
}


def messages(problem: Problem, episode: Episode, settings: RoftSettings) -> list[Message]:
    verdict = episode.verdict
    sections = {
        "Task": cut(problem.instruction, settings.task_chars),
        "Steps": trajectory(episode.steps, settings),
        "What you submitted": cut(verdict.artefact if verdict else "", settings.artefact_chars),
        "Verdict": _result(verdict),
        "Why it ended": _ENDINGS[episode.ending],
        "Test output": cut(_output(verdict), settings.output_chars),
    }
    if not settings.verdict:
        del sections["Verdict"], sections["Test output"]
    record = "\n\n".join(f"## {name}\n{text or '(none)'}" for name, text in sections.items())
    return [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": record}]


def cut(text: str, budget: int) -> str:
    return text if len(text) <= budget else MARKER.join(_ends(text, budget))


def trajectory(steps: Sequence[Step], settings: RoftSettings) -> str:
    """Each field is cut, and then the whole. Headings and markers count towards neither."""
    whole, budget = "", settings.field_chars
    counted: list[int] = []  # The place in `whole` of each character that counts.
    for number, step in enumerate(steps, 1):
        fields = {"Thought": _thought(step), "Action": step.action, "Result": step.observation}
        for name, text in fields.items():
            parts = _ends(text, budget) if len(text) > budget else (text,)
            for lead, part in zip((f"\n{name} {number}: ", MARKER), parts, strict=False):
                whole += lead + part if text else ""
                counted += range(len(whole) - len(part), len(whole))
    if len(counted) > settings.trajectory_chars:
        head, tail = _ends(counted, settings.trajectory_chars)
        whole = whole[: max(head, default=-1) + 1] + MARKER + whole[tail[0] :]
    return whole.removeprefix("\n")


def _ends(items: Cuttable, budget: int) -> tuple[Cuttable, Cuttable]:
    """Two thirds of the budget go to the start, and the rest to the end."""
    head = 2 * budget // 3
    return items[:head], items[head - budget :]


def _thought(step: Step) -> str:
    """Its reasoning, and all of its reply but the action."""
    said = step.reply.rpartition(step.action)[::2] if step.action else [step.reply]
    return "\n".join(part.strip() for part in (step.thought, *said) if part.strip())


def _result(verdict: Verdict | None) -> str:
    if verdict is None:
        return "unknown"
    if verdict.score >= 1:
        return "passed"
    return f"failed, with a score of {verdict.score:.3g} out of 1" if verdict.score else "failed"


def _output(verdict: Verdict | None) -> str:
    if verdict is None:
        return ""
    checks = [f"{name}: {'passed' if held else 'failed'}" for name, held in verdict.checks.items()]
    return "\n".join([*checks, verdict.output]).strip()
