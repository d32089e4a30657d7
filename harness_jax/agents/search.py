"""The search environment: an agent answers one question from a task's corpus."""

import contextlib
import functools
import itertools
import re
import statistics
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from harness_jax.agents.environment import (
    BUILT_IN_OFFERS,
    MALFORMED,
    Attempt,
    Fires,
    Observation,
    Offers,
    Problem,
    Rule,
    opens_with,
    repeats,
)
from harness_jax.chat import stable_hash
from harness_jax.episode import Step, Verdict
from harness_jax.errors import RefusedError, UnavailableError
from harness_jax.harness.meter import Retriever
from harness_jax.harness.report import excerpt
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings
from harness_jax.tasks.retrieval import words
from harness_jax.tasks.task import Grade, Passage, Question, Split, Task

_ANSWER_MARKER = "Answer:"
_FORMAT = f"""\
To read passages, reply with the line
Search: a few words
When you know the answer, reply with the line
{_ANSWER_MARKER} the answer alone"""

_COMMAND = re.compile(
    r"^[ \t*`#>-]*((?:final )?(search|answer)[ \t*`]*:(?:[*`]+(?=\s))?\s*(\S[^\r\n]*))",
    re.MULTILINE | re.IGNORECASE,
)
_SHOWN = re.compile(r"^\[\d+\] (.*)", re.MULTILINE)

_SKILLS = """\
Search first for the rarest name in the question. If a passage names the person or thing that the \
question only describes, search for that name next. To compare two things, look each of them up. \
Never repeat a search: change its words. Answer once a passage states the fact, in that passage's \
own words, and with nothing around them."""

_PROGRESS, _NO_PROGRESS = "New passages", "Nothing new|No passage"  # How observations open.

_TRAINED_ON: tuple[Split, ...] = ("scoring", "scoring", "scoring", "feedback")  # About their sizes.
_EVIDENCE_SHARE = 0.5  # The score of having read all the evidence, with the answer still to come.
_SAMPLE = 32  # Questions that tell whether a task has gold answers.


@dataclass(frozen=True)
class SearchEnvironment:
    """Poses the questions of tasks that have a corpus."""

    tasks: Sequence[Task]  # Taken in turn.
    sandbox: Sandbox  # For their graders.
    settings: Settings

    @functools.cached_property
    def offers(self) -> Offers:
        return offers_of(self.tasks, self.settings.seed)

    async def problem(self, index: int) -> Problem:
        lap, place = divmod(index, len(self.tasks))
        task, split = self.tasks[place], _TRAINED_ON[lap % len(_TRAINED_ON)]
        return _pose(task, *task.sample(split, 1, self.settings.seed, lap))

    async def heldout(self, count: int) -> Sequence[Problem]:
        seed = self.settings.seed
        posed = ([_pose(t, q) for q in t.sample("heldout", count, seed)] for t in self.tasks)
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(*posed))
        return [problem for problem in in_turn if problem][:count]

    @contextlib.asynccontextmanager
    async def open(self, problem: Problem) -> AsyncIterator[Attempt]:
        task, question = problem.item
        yield _SearchAttempt(task, question, self.sandbox, self.settings)


def offers_of(tasks: Sequence[Task], seed: int) -> Offers:
    """The signals for these tasks. They include `gold` only if sampled questions all have it."""
    sample = (question for task in tasks for question in task.sample("scoring", _SAMPLE, seed))
    return replace(OFFERS, gold=all(question.expected for question in sample))


def _pose(task: Task, question: Question) -> Problem:
    opening = excerpt(" ".join(question.text.split()), 80)
    return Problem(
        name=f"{task.name} {stable_hash(question.text) % 16**8:08x}: {opening}",
        instruction=question.text,
        system=f"Task: {task.description}\n{_FORMAT}",
        gold=question.expected or "",
        answer_marker=_ANSWER_MARKER,
        skills=_SKILLS,
        prerequisites={"correct": ("answered", *_evidence_names(question))},
        item=(task, question),
    )


def _evidence_names(question: Question) -> list[str]:
    count = len(question.supporting) or bool(question.expected)
    return [f"evidence {number + 1}" for number in range(count)]


class _SearchAttempt:
    def __init__(
        self, task: Task, question: Question, sandbox: Sandbox, settings: Settings
    ) -> None:
        self._task, self._question, self._sandbox = task, question, sandbox
        self._settings, self._left = settings.search, settings.agent.turns
        self._retriever = Retriever(task.corpus, settings.search.passages)
        self._read: set[Passage] = set()
        self._answer, self._grade = "", Grade(0.0)

    async def act(self, reply: str) -> Observation:
        self._left -= 1
        verb, text, action = read_action(reply)
        if verb == "answer":
            self._answer = text
            try:
                self._grade = await self._task.grade(self._sandbox, self._question, text)
            except RefusedError as error:  # The episode is masked.
                raise UnavailableError(str(error)) from None
            return Observation("The answer is taken.", action, done=True, state=f"answered {text}")
        seen = f"{MALFORMED} a search nor an answer.\n{_FORMAT}"
        if verb == "search":
            passages = await self._retriever.search(text, self._settings.passages)
            new = len(set(passages) - self._read)
            self._read.update(passages)
            seen = _listing(passages, new, self._settings.passage_chars)
        if self._left == 1:
            seen += "\nThis is your last reply, so answer now."
        state = f"read {stable_hash(sorted(map(str, self._read))):016x}" if self._read else ""
        return Observation(seen, action, error=not verb, state=state)

    async def verify(self) -> Verdict:
        """Scores the evidence read until the episode ends, and then the answer.

        The reward is always the grader's. A right answer passes the checks of evidence too.
        """
        question, grade, found = self._question, self._grade, self._evidence()
        right = grade.score >= 1
        checks = {n: f or right for n, f in zip(_evidence_names(question), found, strict=True)}
        checks |= {"answered": bool(self._answer), "correct": right}
        output = [
            f"Answered: {self._answer!r}" if self._answer else "No answer was given.",
            question.expected and f"Expected: {question.expected!r}",
            grade.feedback,
            f"Evidence found: {sum(found)} of {len(found)}." if found else "",
        ]
        over = self._answer or self._left <= 0
        score = grade.score if over else _EVIDENCE_SHARE * statistics.fmean(found or [0])
        return Verdict(score, checks, "\n".join(filter(None, output)), self._answer, grade.score)

    def _evidence(self) -> list[bool]:
        """Whether each supporting document was read, or without any, a passage with the answer."""
        supporting, gold = self._question.supporting, self._question.expected
        if gold and not supporting:
            return [any(_mentions(str(passage), gold) for passage in self._read)]
        return [bool(self._retriever.found_and_missed([each])[0]) for each in supporting]


class SearchAction(NamedTuple):
    """What a reply asks for."""

    verb: str  # "search", "answer", or empty.
    text: str = ""
    action: str = ""  # Word for word.


def read_action(reply: str) -> SearchAction:
    """The reply's first command, since a small model goes on to invent what comes of it."""
    if not (found := _COMMAND.search(reply)):
        return SearchAction("")
    text = found[3].strip()
    if len(text) > 4 and text.startswith("**") and text.endswith("**"):
        text = text[2:-2]
    return SearchAction(found[2].lower(), text, found[1].rstrip())


def _listing(passages: Sequence[Passage], new: int, most_chars: int) -> str:
    if not passages:
        return "No passage matches."
    shown = (excerpt(" ".join(str(passage).split()), most_chars) for passage in passages)
    news = f"New passages: {new} of {len(passages)}." if new else "Nothing new was found."
    return "\n".join([news, *(f"[{number}] {text}" for number, text in enumerate(shown, 1))])


def _mentions(text: str, phrase: str) -> bool:
    """Whether the text has the phrase as whole words, whatever the case and punctuation."""
    whole, part = (" ".join(re.findall(r"\w+", each.casefold())) for each in (text, phrase))
    return bool(part) and f" {part} " in f" {whole} "


@dataclass(frozen=True)
class _LastStep:
    """What the rules know of the latest step."""

    question: str
    query: str
    answer: str
    shown: Sequence[str]  # The passages that it found.
    earlier: str  # Those of all steps before it.

    def has_read(self, phrase: str) -> bool:
        return _mentions(self.earlier, phrase)

    @property
    def new_titles(self) -> list[str]:
        new = (each for each in self.shown if each not in self.earlier)
        return [each.partition(" | ")[0] for each in new if " | " in each]


def _on_step(test: Callable[[_LastStep], object]) -> Fires:
    def fires(question: str, steps: Sequence[Step]) -> bool:
        verb, text, _ = read_action(steps[-1].action)
        query, answer = (text, "") if verb == "search" else ("", text)
        earlier = "\n".join(_SHOWN.findall("\n".join(step.observation for step in steps[:-1])))
        shown = _SHOWN.findall(steps[-1].observation)
        return bool(test(_LastStep(question, query, answer, shown, earlier)))

    return fires


def _terms(*texts: str) -> set[str]:
    return {word for text in texts for word in words(text)}


def _finds_a_subject(step: _LastStep) -> bool:
    return any(_mentions(step.question, title) for title in step.new_titles)


def _finds_a_bridge(step: _LastStep) -> bool:
    return any(step.has_read(t) and not _mentions(step.question, t) for t in step.new_titles)


def _covers_more(step: _LastStep) -> set[str]:
    return (_terms(step.question) & _terms(*step.shown)) - _terms(step.earlier)


def _matches_in_full(step: _LastStep) -> bool:
    return bool(query := _terms(step.query)) and any(query <= _terms(each) for each in step.shown)


def _stays_on_topic(step: _LastStep) -> set[str]:
    return _terms(step.query) & _terms(step.question)


def _follows_a_lead(step: _LastStep) -> set[str]:
    return (_terms(step.query) & _terms(step.earlier)) - _terms(step.question)


def _answers_from_nowhere(step: _LastStep) -> bool:
    """Whether the answer is in no passage read. A yes or a no need not be."""
    allowed = f"yes no {step.earlier}"
    return bool(step.answer and step.earlier) and not _mentions(allowed, step.answer)


_RULES = (
    Rule("finds a new passage", "evidence", opens_with(_PROGRESS)),
    Rule("finds a title that the question names", "evidence", _on_step(_finds_a_subject)),
    Rule("finds a title that a passage named", "evidence", _on_step(_finds_a_bridge)),
    Rule("finds more of the question's words", "evidence", _on_step(_covers_more)),
    Rule("finds all of the query's words", "evidence", _on_step(_matches_in_full)),
    Rule("searches", "execution", _on_step(lambda s: s.query)),
    Rule("searches for words of the question", "execution", _on_step(_stays_on_topic)),
    Rule("searches for words that it found", "execution", _on_step(_follows_a_lead)),
    Rule("answers after reading", "execution", _on_step(lambda s: s.answer and s.earlier)),
    Rule("answers from a passage", "execution", _on_step(lambda s: s.has_read(s.answer))),
    Rule("gives no search or answer", "invalidity", opens_with(MALFORMED)),
    Rule("repeats a search", "invalidity", repeats),
    Rule("searches in vain", "invalidity", opens_with(_NO_PROGRESS)),
    Rule("answers before reading", "invalidity", _on_step(lambda s: s.answer and not s.earlier)),
    Rule("answers what no passage says", "invalidity", _on_step(_answers_from_nowhere)),
)

OFFERS = replace(
    BUILT_IN_OFFERS,
    gold=True,
    positive=(rf"\A{_PROGRESS}",),
    negative=(rf"\A({_NO_PROGRESS}|{MALFORMED})",),
    rules=_RULES,
)
