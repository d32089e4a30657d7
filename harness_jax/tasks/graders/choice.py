"""Multiple choice: the answer must name one choice, which is a letter or one of the labels.

This file finds where an answer mentions a choice, and `stance.py` decides which it settles on.
"""

import difflib
import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from harness_jax.errors import InputError
from harness_jax.tasks.graders.golds import Golds
from harness_jax.tasks.graders.grader import Comparison
from harness_jax.tasks.graders.presentation import ANSWER_IS, UNSPACED, tidy, without_markup
from harness_jax.tasks.graders.stance import Mention, chosen
from harness_jax.tasks.task import Grade

MAX_LABELS = 1000

_END = 4000  # Characters that are read at each end of an answer.
_VOWEL_SIGNS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0980-\u0dff"  # Not in \w.
_SPACED = rf"(?:[^\W_{UNSPACED}]|[{_VOWEL_SIGNS}])"  # What would continue a word.
_JSON_KEY = re.compile(r'[{,]\s*+"([^"\n]{1,40}+)" ?: ?')

_GOLD_LETTER = re.compile(r"[(\[]?([A-Za-z])[)\].]{0,2}|\(?([A-Za-z])[.):] .+", re.DOTALL)
_LETTER = re.compile(
    rf"(?<!{_SPACED})(?<![°_\\/&+^])(?<![+*] )(?<!\w['-])(?<!\b[A-Za-z]\.)(?<![A-Za-z]\()[A-Za-z]"
    rf"(?!{_SPACED}|[_+#&^]|['-]\w|-(?!\S)|\.[A-Za-z]\b| ?[=+*]|/\d)"
    rf"|(?<=\b[A-Z]/)[A-Z](?!{_SPACED})"
)
_NAMES_A_THING = re.compile(
    r"\b(?:vitamin|hepatitis|type|plan|point|figure|table|part|section|class|group|grade|step)"
    r"s? \Z",
    re.IGNORECASE,
)
_INSIDE_SENTENCE = re.compile(r"\w \Z")
_BEFORE_LOWER_CASE = re.compile(r"(?:\A|[\n:(\"]|\b(?:option|choice|is|or|not)|\b[a-z],) ?\Z")
_CONJUNCTION = (
    r"(?:n?or|and|because|since|as|but|though|if|for|with|so|not|rather|instead|over|only)\b"
)
_OWN_WORD = re.compile(rf" (?!{_CONJUNCTION})[a-z]")
_ANY_WORD = re.compile(_OWN_WORD.pattern, re.IGNORECASE)
_VERB = re.compile(
    r" (?:is|are|was|has|[a-z]{2,20}[^\Wsui]s|(?:c|w|sh)ould|must|may|might|can|best)\b"
)
_FIRST_PERSON = re.compile(
    r" (?:(?:would|will|do|can|cannot|don't|can't|not|really|also) ){0,2}"
    r"(?:think|believe|guess|am|have|say|pick|choose|select|go|know|answer|help|tell|determine"
    r"|need|see|get|got|made|make|hope|find|found|use|[a-z]{3,20}ed)\b"
)

_LABEL_PIECE = re.compile(r"[<>]=|\d++(?:[-.,:/]\d++)*+|[^\W\d_]++|(?<!\w)-(?=\d)|(?<=\w)-$|[^\s_]")
_ARTICLE = r"(?:(?:a|an|the) )?"
_BEFORE_LABEL = rf"(?:(?<!{_SPACED})|(?!{_SPACED}))(?<![<>])(?<![<>!]=)(?<!< (?=\d))(?<![<>]= )"
_AFTER_LABEL = rf"(?:(?!{_SPACED})|(?<!{_SPACED}))(?![+#%]|(?<=\w)-(?![\w-])|(?<=\d)[-.,:]\d|'s\b)"
_IN_A_NUMBER = re.compile(r"(?:\d[-.,:/]|(?<!\w)[-.]|out of )\Z")
_DETERMINERS = ("a", "no", "none", "other")  # `No idea` is not the label `no`.
_NEW_CLAUSE = re.compile(r" (?:it|this|that|they|there|he|she|we|i|the|is|fits)\b", re.IGNORECASE)
_ANSWER_IS = re.compile(ANSWER_IS, re.IGNORECASE)


def choice(golds: Collection[str]) -> Comparison:
    known = Golds(golds)
    if all(map(_letter, golds)):
        return _by_letter(known)
    labels = _Labels(golds, known)

    def compare(answer: str, gold: str) -> Grade:
        if (given := known.given(answer)) is not None:
            return _grade({given}, known.key(gold))
        text = _readable(answer)
        return _grade(chosen(text, list(labels.mentions(text))), known.key(gold))

    return Comparison("The answer must name the right label, and no other.", compare, key=known.key)


def nearest_label(text: str, labels: tuple[str, ...]) -> str:
    """The label that a text settles on, or else the one that is spelt most like it."""
    if text in labels:
        return text
    named = _finder(labels)(text)
    start = text[:200].casefold()
    return max(
        named or labels, key=lambda x: difflib.SequenceMatcher(None, start, x.casefold()).ratio()
    )


@functools.lru_cache(32)
def _finder(labels: tuple[str, ...]) -> Callable[[str], list[str]]:
    known, letters = Golds(labels), all(len(label) == 1 and _letter(label) for label in labels)
    mentions, key = (_letters, _letter) if letters else (_Labels(labels, known).mentions, known.key)

    def find(answer: str) -> list[str]:
        text = _readable(answer)
        named = chosen(text, list(mentions(text)))
        return [label for label in labels if key(label) in named]

    return find


def _by_letter(known: Golds) -> Comparison:
    def compare(answer: str, gold: str) -> Grade:
        text = _readable(answer)
        mentions = list(_letters(text))
        whole = known.given(text[mentions[0].start :]) if mentions else None
        if " " in (whole or "") and " " in known.key(gold) and whole != known.key(gold):
            return Grade(0.0)  # E. coli and E. faecium share a letter, and are two answers.
        return _grade(chosen(text, mentions), _letter(gold))

    rule = "The answer must name the letter of the right choice, and no other."
    return Comparison(rule, compare, key=_letter, short=_letter)


def _grade(named: set[str], gold: str) -> Grade:
    if len(named) != 1:
        return Grade(0.0, f"The answer names {'several choices' if named else 'no choice'}.")
    return Grade(float(gold in named))


def _readable(answer: str) -> str:
    """Plain text, in which each field of a JSON object is a line `key: value`."""
    if len(answer) > 2 * _END:
        answer = f"{answer[:_END]}\n{answer[-_END:]}"
    return without_markup(_JSON_KEY.sub(r"\n\1: ", tidy(answer)))


def _letter(gold: str) -> str:
    match = _GOLD_LETTER.fullmatch(tidy(gold))
    return (match[1] or match[2]).upper() if match else ""


def _letters(text: str) -> Iterator[Mention]:
    """Every letter is read alike: it is the words beside it that show `A` or `I` to be a word."""
    for match in _LETTER.finditer(text):
        start, end = match.span()
        before, leads_on = text[max(0, start - 20) : start], _OWN_WORD.match(text, end)
        if _NAMES_A_THING.search(before) or _FIRST_PERSON.match(text, end):
            continue
        if match[0].islower():
            if _BEFORE_LOWER_CASE.search(before.lower()) and not re.match(r" [\d$A-Z]", text[end:]):
                yield from [Mention(start, end, match[0].upper())] * (not leads_on)
        else:
            sure = not leads_on or _VERB.match(text, end) or _INSIDE_SENTENCE.search(before)
            yield Mention(start, end, match[0], doubtful=not sure)


class _Labels:
    """Finds a file's labels in a text. One inside a longer one, as in `not spam`, is not named."""

    def __init__(self, golds: Collection[str], known: Golds) -> None:
        spellings = {known.key(gold): without_markup(gold) or tidy(gold) for gold in sorted(golds)}
        if len(spellings) > MAX_LABELS:
            raise InputError(
                f"There are {len(spellings):,} different answers, and the `choice` grader takes "
                f"{MAX_LABELS:,}. Use --grader=normalised."
            )
        alike = defaultdict(list)
        for key, label in spellings.items():
            alike[_pattern(label)].append(key)
        patterns = {
            key: pattern if len(keys) == 1 else re.escape(spellings[key].removesuffix("."))
            for pattern, keys in alike.items()
            for key in keys
        }
        self._known = known
        self._keys = sorted(patterns, key=lambda key: (-len(key), key))
        self._each = [re.compile(patterns[key], re.IGNORECASE) for key in self._keys]
        either = "|".join(patterns[key] for key in self._keys)
        self._any = re.compile(f"{_BEFORE_LABEL}(?:{either}){_AFTER_LABEL}", re.IGNORECASE)

    def mentions(self, text: str) -> Iterator[Mention]:
        keys: dict[str, str] = {}
        for match in self._any.finditer(text):
            (start, end), words = match.span(), match[0]
            if not (key := keys.get(words)):
                key = keys[words] = self._key(words)
            if (
                words
                and not _ANSWER_IS.match(text, start)
                and not (
                    not words[0].isalpha() and _IN_A_NUMBER.search(text[max(0, start - 7) : start])
                )
            ):
                leads_on = key in _DETERMINERS and _ANY_WORD.match(text, end)
                if not leads_on or _NEW_CLAUSE.match(text, end):
                    yield Mention(start, end, key)

    def _key(self, words: str) -> str:
        if given := self._known.given(words):
            return given
        fitting = zip(self._keys, self._each, strict=True)
        return next(key for key, pattern in fitting if pattern.fullmatch(words))


def _pattern(label: str) -> str:
    """Matches a label however its words are parted. Its signs and symbols must be there."""
    pattern, parted = "", ""
    for piece in _LABEL_PIECE.finditer(label.lower()):
        mark = piece[0]
        is_sign = mark in "#%&*@" or (mark == "-" and _is_sign(label, piece.start()))
        if len(mark) == 1 and unicodedata.category(mark)[0] == "P" and not is_sign:
            parted = parted if mark in "-/" else r"[^\w\n]{0,4}"
        else:
            spaced = label[piece.start() - 1 : piece.start()] in " _-/"
            joined = "[ -]?" if mark[0].isdigit() and pattern[-1:].isalpha() else " ?"  # W-2
            between = parted or (rf"[ _/-]{{0,3}}{_ARTICLE}" if spaced else joined)
            pattern, parted = pattern + between * bool(pattern) + re.escape(mark), ""
    plural = "s?" * bool(re.search(r"[a-z]{3}[a-rt-z]\Z", pattern))
    return pattern + plural or re.escape(label)


def _is_sign(label: str, at: int) -> bool:
    """Whether a hyphen starts or ends a word, as in -1 and A-, and joins none."""
    return label[at - 1 : at].strip() == "" != label[at + 1 : at + 2].strip() or (
        label[at - 1 : at].strip() != "" == label[at + 1 : at + 2].strip()
    )
