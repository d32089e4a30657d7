"""What the workbench can tell credit methods. It has no gold: no one program is the right one."""

import re
from collections.abc import Sequence

from harness_jax.agents.environment import Offers, Rule
from harness_jax.agents.rules import opens_with, repeats
from harness_jax.episode import Step

SKILLS = """\
Find the cause of a failure before you edit: a crash, a prompt that the model misreads, or a right \
reply from which the wrong text is taken. Let code do what is exact, such as arithmetic, search \
and formatting. Make one change at a time, and copy SEARCH lines exactly. Never write the \
report's questions or answers into the program. Undo a revision that tests worse, and submit one \
that tests better."""

_TESTED = "The revision is "


def _tests_a_new_revision(instruction: str, steps: Sequence[Step]) -> bool:
    return steps[-1].observation.startswith(_TESTED) and not _repeats_in_place(instruction, steps)


def _traces_a_revision(_: str, steps: Sequence[Step]) -> bool:
    return _follows(steps, _TESTED, "Trace of ")


def _undoes_a_loss(_: str, steps: Sequence[Step]) -> bool:
    untraced = [step for step in steps[:-1] if not step.observation.startswith("Trace of ")]
    return _follows([*untraced, steps[-1]], f"{_TESTED}worse", "Undone")


def _repeats_in_place(instruction: str, steps: Sequence[Step]) -> bool:
    """The same command may be of use for another program."""
    return repeats(instruction, [step for step in steps if step.state == steps[-1].state])


def _follows(steps: Sequence[Step], *openings: str) -> bool:
    last = [step.observation for step in steps[-len(openings) :]]
    return len(last) == len(openings) and all(map(re.match, openings, last))


_MOVES_A_SCORE = rf"{_TESTED}.* Questions: (?!0 better, 0 worse)"
_RULES = (
    Rule("tests a new revision", "evidence", _tests_a_new_revision),
    Rule("a test moves a question's score", "evidence", opens_with(_MOVES_A_SCORE)),
    Rule("reads a trace", "evidence", opens_with("Trace of ")),
    Rule("reads a failure's trace", "evidence", opens_with("Trace of failed")),
    Rule("reads a trace of its revision", "evidence", _traces_a_revision),
    Rule("a revision loads", "execution", opens_with(f"{_TESTED}|Submitted an untested")),
    Rule("every trial finishes", "execution", opens_with(f"{_TESTED}.* 0 unfinished")),
    Rule("the feedback score rises", "execution", opens_with(f"{_TESTED}better")),
    Rule("undoes a loss", "execution", _undoes_a_loss),
    Rule("submits a gain", "execution", opens_with("Submitted a revision that is better")),
    Rule("gives no revision or command", "invalidity", opens_with("That is neither")),
    Rule("a revision fails", "invalidity", opens_with("That revision failed")),
    Rule("a command is refused", "invalidity", opens_with("There is no ")),
    Rule("repeats an action", "invalidity", _repeats_in_place),
    Rule("submits a loss", "invalidity", opens_with("Submitted a revision that is worse")),
)

OFFERS = Offers(
    skills=True,
    scores=True,
    checks=True,
    replay=True,
    positive=(r"\A(The|Submitted a) revision (that )?is better",),
    negative=(
        r"\A(The|Submitted a) revision (that )?is (worse|no better)",
        r"\A(That revision failed|That is neither|There is no )",
    ),
    rules=_RULES,
)
