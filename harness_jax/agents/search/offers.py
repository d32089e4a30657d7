"""What searching can tell credit methods. Its rules read what the agent read, and nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness_jax.agents.environment import Offers, Rule
from harness_jax.agents.rules import Fires, opens_with, repeats
from harness_jax.agents.search.replies import mentions, passages_in, read_command
from harness_jax.episode import Step
from harness_jax.tasks.retrieval.words import words

SKILLS = """\
Search first for the rarest name in the question. If a passage names the person or thing that the \
question only describes, search for that name next. To compare two things, look each of them up. \
Never repeat a search: change its words. Answer once a passage states the fact, in that passage's \
own words, and with nothing around them."""


@dataclass(frozen=True)
class _Reading:
    """The last step, beside what came before it."""

    question: str
    query: str
    answer: str
    shown: Sequence[str]
    earlier: str

    @property
    def new_titles(self) -> list[str]:
        new = (each for each in self.shown if each not in self.earlier)
        return [each.partition(" | ")[0] for each in new if " | " in each]


def _reading(test: Callable[[_Reading], object]) -> Fires:
    def fires(question: str, steps: Sequence[Step]) -> bool:
        verb, text, _ = read_command(steps[-1].action)
        query, answer = text * (verb == "search"), text * (verb == "answer")
        earlier = "\n".join(each for step in steps[:-1] for each in passages_in(step.observation))
        shown = passages_in(steps[-1].observation)
        return bool(test(_Reading(question, query, answer, shown, earlier)))

    return fires


def _terms(*texts: str) -> set[str]:
    return {word for text in texts for word in words(text)}


def _finds_a_subject(r: _Reading) -> bool:
    return any(mentions(r.question, title) for title in r.new_titles)


def _finds_a_bridge(r: _Reading) -> bool:
    return any(mentions(r.earlier, t) and not mentions(r.question, t) for t in r.new_titles)


def _covers_more(r: _Reading) -> set[str]:
    return (_terms(r.question) & _terms(*r.shown)) - _terms(r.earlier)


def _matches_in_full(r: _Reading) -> bool:
    return bool(query := _terms(r.query)) and any(query <= _terms(each) for each in r.shown)


def _stays_on_topic(r: _Reading) -> set[str]:
    return _terms(r.query) & _terms(r.question)


def _follows_a_lead(r: _Reading) -> set[str]:
    return (_terms(r.query) & _terms(r.earlier)) - _terms(r.question)


def _answers_from_nowhere(r: _Reading) -> bool:
    """No passage spells out a yes or a no."""
    return bool(r.answer and r.earlier) and not mentions(f"yes no {r.earlier}", r.answer)


_PROGRESS, _IN_VAIN, _MALFORMED = "New passages", "Nothing new|No passage", "That is neither"
_RULES = (
    Rule("finds a new passage", "evidence", opens_with(_PROGRESS)),
    Rule("finds a title that the question names", "evidence", _reading(_finds_a_subject)),
    Rule("finds a title that a passage named", "evidence", _reading(_finds_a_bridge)),
    Rule("finds more of the question's words", "evidence", _reading(_covers_more)),
    Rule("finds all of the query's words", "evidence", _reading(_matches_in_full)),
    Rule("searches", "execution", _reading(lambda r: r.query)),
    Rule("searches for words of the question", "execution", _reading(_stays_on_topic)),
    Rule("searches for words that it found", "execution", _reading(_follows_a_lead)),
    Rule("answers after reading", "execution", _reading(lambda r: r.answer and r.earlier)),
    Rule("answers from a passage", "execution", _reading(lambda r: mentions(r.earlier, r.answer))),
    Rule("gives no search or answer", "invalidity", opens_with(_MALFORMED)),
    Rule("repeats a search", "invalidity", repeats),
    Rule("searches in vain", "invalidity", opens_with(_IN_VAIN)),
    Rule("answers before reading", "invalidity", _reading(lambda r: r.answer and not r.earlier)),
    Rule("answers what no passage says", "invalidity", _reading(_answers_from_nowhere)),
)

OFFERS = Offers(
    gold=True,
    skills=True,
    scores=True,
    checks=True,
    replay=True,
    positive=(rf"\A{_PROGRESS}",),
    negative=(rf"\A({_IN_VAIN}|{_MALFORMED})",),
    rules=_RULES,
)
