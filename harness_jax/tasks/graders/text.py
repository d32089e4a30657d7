"""The graders `stated`, `exact`, `normalised` and `f1`, and the text handling that all share.

Every repeat in these patterns is bounded or possessive, so their time is linear in the text.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Literal

from harness_jax.tasks.graders import Comparison
from harness_jax.tasks.task import Grade, Question

UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese and Khmer.
    "\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
    "\uac00-\ud7af"  # Korean has spaces, but none between a word and its particles.
)
"""For a character class: the scripts in which spaces do not show where a word ends."""

ANSWER_IS = (
    r"(?:(?<!wrong )(?<!incorrect )(?<!tempting )(?<!possible )(?<!alternative )(?<!other )"
    r"(?<!this )(?<!that )"
    r"\b(?:answer|antwort|réponse|respuesta|resposta|risposta|ответ)"
    r"(?: (?:to|for) [^.:\n]{1,60}?)?(?: here| therefore| correcta| correcte| finale?)?"
    r"(?:[\"' ]?[:=]|(?: (?:is|ist|est|es|é|è|(?:would|should|must|will|has to) be)\b"
    r"|'s\b) ?:?|(?=\n))"
    r"|(?:答案|答え|正解|解答|回答|정답|답|คำตอบ)(?:应该|应)?(?: ?:|(?:是|为|為|选|は|은|คือ):?))"
)
"""A pattern for the words that announce an answer. Match it without regard to case."""

_LOOK_ALIKES = (
    {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # ASCII at full width.
    | dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2212\ufe63"), "-")
    | dict.fromkeys(map(ord, "\u2018\u2019"), "'")
    | dict.fromkeys(map(ord, "\u201c\u201d"), '"')
    | dict.fromkeys(map(ord, "\u200b\ufeff"), "")
    | {ord("\u3002"): ".", ord("\u3001"): ",", ord("\u00a0"): " "}
    | {ord("≤"): "<=", ord("≥"): ">=", ord("≠"): "!="}
)
_STYLE = r"\\(?:text(?:bf|it|rm|tt)?|math(?:bf|it|rm|tt)|mbox|emph|underline)"
_BOX = r"\\(?:boxed|fbox)"
_BRACED = r" ?\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}"
_WRAPPED = re.compile(
    rf"""(?: \*\*(.+)\*\* | \*(\S.*)\* | ```(?:\w*+\n)?(.+)``` | `(.+)` | "(.+)"
           | \$\$(.+)\$\$ | \$(.+)\$ | \\\((.+)\\\) | \\\[(.+)\\\] | <answer>(.+)</answer>
           | (?:{_BOX}|{_STYLE})\{{(.+)\}} | \#{{2,4}}[ ](.+) )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_ANNOUNCED = re.compile(
    r"(?:(?:so|thus|hence|therefore),? )?(?:the |my )?(\*\*)?(?:final |correct |right |最终|正确)?"
    rf"(?:{ANSWER_IS}|answer(?=\*\*))(?(1)\*\*:?)",
    re.IGNORECASE,
)
_MARKUP = [
    (re.compile(pattern, re.IGNORECASE | re.MULTILINE), plain)
    for pattern, plain in (
        (_BOX + _BRACED, r" answer: \1 "),
        (_STYLE + _BRACED, r"\1"),
        (r"\\_", "_"),
        (r"<(?:final_)?answer>", "\nanswer: "),
        (r"</(?:final_)?answer>", "\n"),
        (r"<(\w{1,30})>([^<]{0,2000}+)</\1>", r" \2 "),
        (r"```(?:\w*+$)?|\$\$|\\[][()]|`", ""),
        (r"(?<!\\)\$(?!\d[^$\n]{0,200}+\$\d)([^$\n]{1,200}+)\$", r"\1"),
        (r"(?<![0-9])\*\*(?=[^\s*])([^\n]{1,300}?)\*\*(?!\*)", r"\1"),
        (r"(?<![\w*])(\*|__?)(?=[^\s*_])([^\n]{1,100}?)(?<=\S)\1(?![\w*])", r"\2"),
        (r"^ ?(?:#{1,6}|[-*\u2022]) (?=\S)", ""),
    )
]

_THOUSANDS = re.compile(r"(?<![\d,.\[])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d|\])")  # Not in a list.
_LEADING_ARTICLE = re.compile(r"^(?:a|an|the) (?=\w\w)")
_SYMBOL = re.compile(r"[\d. ]*(?:[a-z][A-Z][A-Za-z]?|(?!No|Ok)[A-Z][a-z])")  # mW, Co, 5 Mb

EXACT_RULE = "Only an exact match counts."

_JOINER = "\0"  # Stands for a mark inside a word, as in e-mail, which may be read as a space.
_MARK = re.compile(
    rf"""(?P<sign>
          (?<=\d)[-./:](?=[-.]?\d)                        # 5-7  1.5  3/4  2:30
        | (?<![^\W{UNSPACED}])(?<![-.])(?:--?|\.)(?=\w)   # -5  --force  .NET
        | (?<!\w)-(?=[^\w\s-]\d|\()                       # -€5  -(x + 1)
        | (?<=\b\w)-(?=\w\b) | (?<=\w)-(?![\w-])          # x-y  A-
        | (?<=\d)(?:'(?!\w)|"(?!\w)) | !(?==) | [#%&*@\u2030\u2032]
       ) | (?P<joiner>(?<=\w)[-./'_](?=\w)) | [^\w\s] | _""",
    re.VERBOSE,
)
_LOOSE_SPACE = re.compile(r"(?<=[<>=~±€£¥]) | (?=[%°=])|(?<=\b\w) - (?=\w\b)|(?<=\d) - (?=\d)")
_QUOTED = re.compile(r"""(?<!\w)(["'])(\S[^"'\n]{0,300}+)\1""")
_ARTICLE = re.compile(r"(?<!\S)(?:(?i:the|an)(?!\S)|(?:a|^A)(?= [^\s<>=+*&^]))")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_PIECE = re.compile(rf"[^\W{UNSPACED}]+|[^\s\0]")
_POWER = re.compile("[\u2070\u00b9\u00b2\u00b3\u2074-\u207b]+")
_VULGAR = re.compile("[\u00bc-\u00be\u2150-\u215e]")


class Golds:
    """A file's gold answers, of which those that differ only by careless typing are one answer.

    That is in case, spacing, a final full stop, thousands commas or a leading lower-case article.
    Case does count in a symbol that the file also has in capitals, as with mW and MW.
    """

    def __init__(self, golds: Iterable[str]) -> None:
        written, spellings = set(map(_spelling, golds)), defaultdict(set)
        for gold in written:
            spellings[gold.casefold()].add(gold)
        self._cased = {
            folded
            for folded, some in spellings.items()
            if any(map(_SYMBOL.fullmatch, some)) and any(re.search("[A-Z]{2}", s) for s in some)
        }
        self._keys = set(map(self._folded, written))

    def key(self, text: str) -> str:
        """What the spellings of one answer have in common."""
        return self._folded(_spelling(text))

    def given(self, answer: str) -> str | None:
        """The key of the gold answer that this answer is, apart from its presentation."""
        keys = map(self.key, _unwrapped(answer))
        return next((k for k in keys if k in self._keys or k.casefold() in self._cased), None)

    def _folded(self, spelling: str) -> str:
        return spelling if spelling.casefold() in self._cased else spelling.casefold()


def stated(golds: Collection[str]) -> Comparison:
    """The grader that wants the gold answer, apart from its presentation."""
    return _lenient(golds, is_stated, EXACT_RULE)


def normalised(golds: Collection[str]) -> Comparison:
    """The grader that also ignores punctuation and articles."""
    rule = "The answer must match, apart from case, punctuation and articles."
    return _lenient(golds, _same_words, rule)


def f1(golds: Collection[str]) -> Comparison:
    """The grader that scores the overlap of words."""
    rule = "The score is the F1 of the answer's words against the expected ones."
    return _lenient(golds, _overlap, rule)


def _lenient(golds: Collection[str], score: Callable[[str, str], float], rule: str) -> Comparison:
    """Grades by `score(answer, gold)`, but never takes one of the file's answers for another.

    `score` gets the answer as it was given. `_unwrapped` takes off wrappers such as `Answer:`.
    """
    known = Golds(golds)

    def compare(answer: str, gold: str) -> Grade:
        credit = float(score(answer, gold))
        is_another = credit == 1 and known.given(answer) not in (None, known.key(gold))
        return Grade(0.0 if is_another else credit)

    return Comparison(rule, compare, key=known.key)


def exact_match(question: Question, answer: str) -> Grade:
    """Full credit for the gold answer, apart from its presentation."""
    assert question.expected is not None
    return Grade(float(is_stated(answer, question.expected)))


def is_stated(answer: str, gold: str) -> bool:
    """Whether the answer is the gold answer, apart from its presentation."""
    return _bare(gold) in map(_bare, _unwrapped(answer))


def same_text(answer: str, gold: str) -> bool:
    return as_it_looks(answer) == as_it_looks(gold)


def as_it_looks(text: str) -> str:
    """The text without case, outer spaces, no-break spaces and decomposed accents."""
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\r\n", "\n")
    return _in_form("NFC", text.strip().casefold())


EXACT = Comparison(
    EXACT_RULE, lambda answer, gold: Grade(float(same_text(answer, gold))), key=as_it_looks
)


def _spelling(text: str) -> str:
    return _without_thousands(_LEADING_ARTICLE.sub("", " ".join(_without_stop(tidy(text)).split())))


def _bare(text: str) -> str:
    return _without_thousands(_without_stop(tidy(text))).casefold()


def _same_words(answer: str, gold: str) -> bool:
    """Whether the words are equal. E-mail is both `email` and `e mail`."""
    if len(answer) > 10 * len(gold) + 1000:
        return False
    *_, bare = _unwrapped(answer)
    return is_stated(answer, gold) or any(
        read(given) == read(gold) for given in {answer, bare} for read in (words, _pieces)
    )


def _overlap(answer: str, gold: str) -> float:
    *_, bare = _unwrapped(answer)
    given, wanted = Counter(words(bare)), Counter(words(gold))
    overlap = 2 * (given & wanted).total() / (given.total() + wanted.total())
    return 1.0 if overlap == 1 or _same_words(answer, gold) else overlap


def _pieces(text: str) -> list[str]:
    return _PIECE.findall(_normalised(text)) or text.split()


def _normalised(text: str) -> str:
    text = without_markup(in_plain_characters(text)).replace("\\$", "").replace("$", "")
    text = _without_thousands(_QUOTED.sub(r"\2", text))
    text = _LOOSE_SPACE.sub(lambda space: space[0].strip(), text)
    text = " ".join(_MARK.sub(_unless_punctuation, text).split())
    return _ARTICLE.sub("", text).casefold()


def _unless_punctuation(match: re.Match[str]) -> str:
    if match["joiner"]:
        return _JOINER
    return match[0] if match["sign"] or unicodedata.category(match[0])[0] != "P" else " "


def _in_form(form: Literal["NFC", "NFKC"], text: str) -> str:
    """A Unicode normal form, word by word, since sorting a long run of accents is quadratic."""
    if text.isascii():
        return text
    return re.sub(r"[^ \n]{1,500}", lambda word: unicodedata.normalize(form, word[0]), text)


def tidy(text: str) -> str:
    """The text with one form of each character that has several, and no spaces at line ends."""
    text = _in_form("NFC", text).translate(_LOOK_ALIKES)
    return "\n".join(line.rstrip() for line in text.strip().splitlines())


def _without_stop(text: str) -> str:
    """The text without a final full stop."""
    return text[:-1] if text.endswith(".") and text[-2:-1] not in ("", ".") else text


def _unwrapped(answer: str) -> Iterator[str]:
    """The answer, and then what is left as each layer around the whole of it is taken off."""
    text = tidy(answer)
    for _ in range(8):
        yield text
        if match := _WRAPPED.fullmatch(_without_stop(text)):
            text = match[match.lastindex or 0].strip()
        elif match := _ANNOUNCED.match(text):
            text = text[match.end() :].strip()
        elif "\\_" in text:  # Markdown's escape.
            text = text.replace("\\_", "_")
        else:
            return


def without_markup(text: str) -> str:
    """Tidy plain text, in which `Answer:` stands for a box or an answer tag."""
    text = _single_spaced(tidy(text))
    for pattern, plain in _MARKUP:
        text = pattern.sub(plain, text)
    return _single_spaced(text)


def _single_spaced(text: str) -> str:
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())


def _without_thousands(text: str) -> str:
    return _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)


def in_plain_characters(text: str) -> str:
    """Unicode's compatibility form, but 10² is 10^2 and 2½ is 2 1/2, not 102 and 21/2."""
    text = _VULGAR.sub(r" \g<0>", _POWER.sub(r"^\g<0>", text))
    return tidy(_in_form("NFKC", text).replace("\N{FRACTION SLASH}", "/"))


def words(text: str) -> list[str]:
    """The words, without case, punctuation or articles. Signs stay: C++ is not C, nor -5 is 5.

    In a script without spaces, each character is a word.
    """
    return _WORD.findall(_normalised(text).replace(_JOINER, "")) or text.split()
