"""Where the text of a prompt came from. It is worked out here, as a harness could lie about it."""

import functools
import re
from collections import Counter
from collections.abc import Sequence

from harness_jax.harness.analysis import syntax
from harness_jax.harness.trial import Origin

_MARK_TOKENS = 8  # A quotation is known by this many words and signs.
_MAX_SENTENCES = 16  # Of one text, and
_MAX_PHRASES = 256  # of one harness, so that tracing a prompt stays quick.
_GAP = " \0 "


class Provenance:
    """Follows one trial. Texts are compared as words and signs, so spacing does not matter."""

    def __init__(self, source: str, question: str):
        self._source, self._question = source, _spaced(question)
        self._replies: list[str] = []
        self._marks: dict[str, set[str]] = {"model": set(), "python": set(), "retrieve": set()}
        self._unexplained: Counter[str] = Counter()  # The words left over in earlier prompts.

    def note(self, kind: str, texts: Sequence[str]) -> None:
        """Records what a call of this kind gave the harness."""
        for text in texts:
            self._marks[kind] |= _marks(text)
            if kind == "model":
                self._replies.append(_spaced(text))

    def origins(self, parts: Sequence[str]) -> tuple[Origin, ...]:
        """What a prompt holds besides the question and the harness's own wording."""
        literals, phrases = _wording(self._source)
        prompt = _GAP.join(_spaced(part) for part in parts if part not in literals)
        prompt = rest = _without(prompt, self._question)
        for reply in sorted(self._replies, key=len, reverse=True):
            rest = _without(rest, reply, times=1)  # A tool may say the same, and that counts.
        for phrase in phrases:
            prompt, rest = _without(prompt, phrase), _without(rest, phrase)
        words = Counter(re.findall(r"\w+", rest))
        held: dict[Origin, bool] = {
            "reply": any(mark in prompt for mark in self._marks["model"]),
            "python": any(mark in rest for mark in self._marks["python"]),
            "passages": any(mark in rest for mark in self._marks["retrieve"]),
        }
        held["computed"] = bool(self._replies and words - self._unexplained)
        self._unexplained |= words
        return tuple(origin for origin, is_held in held.items() if is_held)


def _tokens(text: str) -> list[str]:
    return re.findall(r"\w+|\S", text)


def _spaced(text: str) -> str:
    return _join(_tokens(text))


def _join(tokens: Sequence[str]) -> str:
    """Each token has a space of its own on both sides, so that only whole ones match."""
    return f" {'  '.join(tokens)} " if tokens else ""


def _without(prompt: str, text: str, times: int = -1) -> str:
    return prompt.replace(text, _GAP, times) if text else prompt


def _marks(text: str) -> set[str]:
    """What gives away a text, even if it was cut: its two ends, and its sentences' openings."""
    if not (lines := text.strip().splitlines()):
        return set()
    sentences = map(_tokens, re.split(r"\n|[.|] ", text, maxsplit=_MAX_SENTENCES))
    openings = [tokens[:_MARK_TOKENS] for tokens in sentences if len(tokens) >= _MARK_TOKENS]
    ends = [_tokens(lines[0])[:_MARK_TOKENS], _tokens(lines[-1])[-_MARK_TOKENS:]]
    return {_join(tokens) for tokens in openings + ends}


@functools.lru_cache(64)
def _wording(source: str) -> tuple[set[str], list[str]]:
    """A harness's strings, and its phrases, longest first. A lone word may be a tool's result."""
    literals = set(syntax.strings(syntax.parse(source)))
    pieces = {piece for text in literals for piece in re.split(r"\{\w*\}|%[sdr]", text)}
    phrases = {_spaced(p) for p in pieces if len(_tokens(p)) > 1 and re.search(r"[^\W\d]", p)}
    return literals, sorted(phrases, key=lambda phrase: (-len(phrase), phrase))[:_MAX_PHRASES]
