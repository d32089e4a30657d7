"""What a chat model writes around an answer: Markdown, LaTeX, tags, and words such as `Answer:`.

Every repeat in these patterns is bounded or possessive, so their time is linear in the text.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal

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


def in_form(form: Literal["NFC", "NFKC"], text: str) -> str:
    """A Unicode normal form, word by word, since sorting a long run of accents is quadratic."""
    if text.isascii():
        return text
    return re.sub(r"[^ \n]{1,500}", lambda word: unicodedata.normalize(form, word[0]), text)


def tidy(text: str) -> str:
    """The text with one form of each character that has several, and no spaces at line ends."""
    text = in_form("NFC", text).translate(_LOOK_ALIKES)
    return "\n".join(line.rstrip() for line in text.strip().splitlines())


def without_stop(text: str) -> str:
    """The text without a final full stop."""
    return text[:-1] if text.endswith(".") and text[-2:-1] not in ("", ".") else text


def unwrapped(answer: str) -> Iterator[str]:
    """The answer, and then what is left as each layer around the whole of it is taken off."""
    text = tidy(answer)
    for _ in range(8):
        yield text
        if match := _WRAPPED.fullmatch(without_stop(text)):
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
