"""What the terminal can tell credit methods. Its rules read what the agent read, and nothing else.

It has no gold: a task is passed by the state of its files, and no one reply is the right one.
"""

import posixpath
import re
from collections.abc import Sequence

from harness_jax.agents.environment import Offers, Rule
from harness_jax.agents.rules import opens_with, repeats
from harness_jax.agents.terminal.replies import printed, read_move
from harness_jax.episode import Step

_RAN = r"\[exit 0\b"
_PROGRESS = r"\[exit 0, changed "
_CHANGED = re.compile(r"\[[^,\n]*, changed (.*)")  # Whether or not it failed.
_SILENT = r"\[exit 0, no output]"
_FAILED, _STOPPED, _MALFORMED = r"\[exit [1-9]", r"\[stopped ", "That is neither"


def _files(*texts: str) -> set[str]:
    """The words with a folder or a suffix, by their last names: the agent may be anywhere."""
    words = (word.rstrip("./") for text in texts for word in re.findall(r"[\w./-]+", text))
    return {posixpath.basename(word) for word in words if re.search(r"/|\.[a-zA-Z]", word)}


def _changed(*steps: Step) -> set[str]:
    found = (_CHANGED.match(step.observation) for step in steps)
    return _files(*(each[1].partition(", now in ")[0] for each in found if each))


def _read(step: Step) -> set[str]:
    """The files named by a command that succeeds, prints something and changes nothing."""
    looks = re.match(_RAN, step.observation) and not re.match(_PROGRESS, step.observation)
    return _files(read_move(step.action).script) if looks and printed(step.observation) else set()


def _sees_more(_: str, steps: Sequence[Step]) -> bool:
    *earlier, last = (set(printed(step.observation).splitlines()) for step in steps)
    return not steps[-1].error and bool(last.difference(*earlier))


def _reads_a_named_file(instruction: str, steps: Sequence[Step]) -> bool:
    return bool(_read(steps[-1]) & _files(instruction) - _changed(*steps))


def _follows_a_lead(instruction: str, steps: Sequence[Step]) -> bool:
    leads = _files(*(printed(step.observation) for step in steps[:-1] if not step.error))
    return bool(_read(steps[-1]) & leads - _files(instruction) - _changed(*steps))


def _checks_its_work(_: str, steps: Sequence[Step]) -> bool:
    return bool(_read(steps[-1]) & _changed(*steps))


def _changes_a_named_file(instruction: str, steps: Sequence[Step]) -> bool:
    return not steps[-1].error and bool(_changed(steps[-1]) & _files(instruction))


def _finishes(steps: Sequence[Step]) -> bool:
    return bool(steps[-1].action) and not read_move(steps[-1].action).script


def _has_worked(steps: Sequence[Step]) -> bool:
    return any(_CHANGED.match(step.observation) for step in steps)


def _repeats_in_place(instruction: str, steps: Sequence[Step]) -> bool:
    """The same command may be of use once the files are different."""
    return repeats(instruction, [step for step in steps if step.state == steps[-1].state])


_RULES = (
    Rule("sees a new line of output", "evidence", _sees_more),
    Rule("reads a file that the task names", "evidence", _reads_a_named_file),
    Rule("reads a file that an output named", "evidence", _follows_a_lead),
    Rule("reads a file that it changed", "evidence", _checks_its_work),
    Rule("a command succeeds", "execution", opens_with(_RAN)),
    Rule("changes a file", "execution", opens_with(_PROGRESS)),
    Rule("changes a file that the task names", "execution", _changes_a_named_file),
    Rule("finishes after a change", "execution", lambda _, s: _finishes(s) and _has_worked(s)),
    Rule("gives no command", "invalidity", opens_with(_MALFORMED)),
    Rule("a command fails", "invalidity", opens_with(_FAILED)),
    Rule("a command is stopped", "invalidity", opens_with(_STOPPED)),
    Rule("repeats a command", "invalidity", _repeats_in_place),
    Rule("finishes with no change", "invalidity", lambda _, s: _finishes(s) and not _has_worked(s)),
)

OFFERS = Offers(
    skills=True,
    scores=True,
    checks=True,
    replay=True,
    positive=(rf"\A{_PROGRESS}",),
    negative=(rf"\A({_FAILED}|{_STOPPED}|{_SILENT}|{_MALFORMED})",),
    rules=_RULES,
)
