"""Near-duplicate questions: those so alike that seeing one gives the other away.

Questions that differ only in case, spacing, punctuation, accents or Unicode form always are. Longer
ones may also differ by a small addition or by typos. If their answers agree, questions may differ
in numbers, identifiers and the order of words, by a greeting or a signature, or by a few words.

The rows of a template look alike too, but there are many of them. So each of the looser rules is
set aside where it would make a large group.
"""

import bisect
import contextlib
import itertools
import json
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from harness_jax.tasks.task import Question

Words = tuple[str, ...]
_Difference = Literal["addition", "typo", "rewording"]

# Sizes are in UTF-8 bytes, so that a Chinese character weighs as much as three Latin letters.
_SHORTEST = 16  # Two texts must share this much for the looser rules.
_ADDED = 0.4  # The largest addition, as a share of what they have in common.
_TYPO = 4  # A typo counts as an addition of this size.
_REWORDED = 0.25, 24  # The most that each may have of its own: as a share, and as a size.
_MOST_WORDS = 8  # That both may have of their own.
_MOST_REWORDED = 8  # More rewordings of one question than this are a template.
_MOST_QUOTED = 24  # Words. Beside more, a greeting or a signature is a small addition.
_COMPARISONS = 200_000  # About this many pairs are compared, and more in a very large file.

_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[nrt])+")
_UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u9fff\U00020000-\U0003ffff]"
)
_SIGNS = frozenset("-*/%#()[]{}")  # Punctuation in prose, and operators in a formula.
_CODE = re.compile(r"(?<![\w.+-])[a-zA-Z_.+-]*+[\d@][\w.@+-]*", re.ASCII)  # T-42, or an address.
_NUMBER = re.compile(r"(\d+)")
_FIGURE = re.compile(r"[\d+\-*/<>=^]")


def duplicate_groups(questions: Iterable[Question]) -> dict[str, int]:
    """A number for each question's text, which near-duplicates share. Order does not matter."""
    keys: dict[str, str] = {}
    texts: dict[str, _Text] = {}
    for text, answer in sorted({(q.text, q.expected or "") for q in questions}):
        found = words(whole := " ".join(cells(text)))
        key = re.sub(r"(?<!\d) | (?!\d)", "", " ".join(found)) or "".join(text.split())
        keys[text] = key
        if key not in texts:
            numbers = frozenset(filter(str.isdigit, found))
            prose = words(_CODE.sub(" ", whole)) if numbers or "@" in whole else found
            bag = tuple(sorted(word for word in set(prose) if word[0].isalpha()))
            texts[key] = _Text(key, found, numbers, bag, answer.strip().casefold())
    groups = dict(zip(texts, _joined(list(texts.values())), strict=True))
    return {text: groups[key] for text, key in keys.items()}


def words(text: str) -> Words:
    """Its words, numbers and symbols, without case, accents or punctuation.

    In a script without spaces each character is a word. JSON's escapes are read.
    """
    text = _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
    spaced = unicodedata.normalize("NFKD", text).upper().casefold().translate(_SPACING)
    found = " ".join(_NUMBER.split(unicodedata.normalize("NFC", spaced))).split()
    return tuple(map(sys.intern, found if _SIGNS.isdisjoint(found) else _in_formulas(found)))


def cells(text: str) -> list[str]:
    """The columns of a question. Several are one JSON object."""
    with contextlib.suppress(ValueError, RecursionError):
        if text.startswith("{"):
            return [str(cell) for cell in json.loads(text).values()]
    return [text]


class _Spacing(dict[int, str]):
    """For `str.translate`: drops accents and punctuation, and sets symbols apart."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        kind = unicodedata.category(char)
        if kind == "Cf" or unicodedata.combining(char) or char in "'\u2018\u2019\u02bc\ufe0f":
            plain = ""
        elif kind == "Pd" or char == "\u2212":
            plain = " - "
        elif kind == "Nd":
            plain = str(unicodedata.digit(char))
        elif (kind[0] == "P" and char not in _SIGNS) or kind in ("Cc", "Cs") or char in "`~":
            plain = " "
        else:
            plain = f" {char} " if kind[0] in "PS" or _UNSPACED.match(char) else char
        self[code] = plain
        return plain


_SPACING = _Spacing()


def _in_formulas(found: list[str]) -> Iterator[str]:
    """Keeps signs only between operands, as a minus or a percent sign, or in a long run."""
    runs = [[""], *(list(run) for _, run in itertools.groupby(found, _SIGNS.__contains__)), [""]]
    for (*_, before), run, (after, *_) in zip(runs, runs[1:], runs[2:], strict=False):
        operands = all(w.isdigit() or (len(w) == 1 and w.isascii()) for w in (before, after))
        negative = run[-1] == "-" and after.isdigit()
        if run[0] not in _SIGNS or operands or negative or "%" in run or len(run) > 3:
            yield from run


class _Text(NamedTuple):
    key: str  # Its words, without the spaces.
    words: Words
    numbers: frozenset[str]
    bag: Words  # Its different words, sorted, without numbers, identifiers and symbols.
    answer: str


def _joined(texts: Sequence[_Text]) -> list[int]:
    """The group of each text under the looser rules, which is the place of one of its members."""
    count, links = len(texts), defaultdict(list)
    for one, other in _candidates(texts):
        if difference := _difference(texts[one], texts[other]):
            links[difference].append((one, other))
    groups, near, third = list(range(count)), [], (count + 1) // 3
    for some in (links["addition"], links["typo"]):
        near += some
        sizes = Counter(wider := _components(count, near))
        groups = [w if sizes[w] <= third else g for g, w in zip(groups, wider, strict=True)]
    groups = _widened(groups, _same_words(texts), count)
    groups = _widened(groups, _quotations(texts), _MOST_REWORDED)
    wider = _components(count, [*enumerate(groups), *near, *links["rewording"]])
    sizes = Counter(wider[group] for group in set(groups))
    most = min(_MOST_REWORDED, sizes.total() / 10)
    first: dict[tuple[int, str], int] = {}
    return [
        first.setdefault((wider[n], texts[n].answer), n) if sizes[wider[n]] <= most else n
        for n in groups
    ]


def _widened(groups: list[int], links: Iterable[tuple[int, int]], most: int) -> list[int]:
    """Joins linked groups, unless that would join more than `most`, or a tenth of the texts."""
    wider = _components(len(groups), [*enumerate(groups), *links])
    parts, sizes = Counter(wider[group] for group in set(groups)), Counter(wider)
    small = {w for w in sizes if parts[w] <= most and sizes[w] <= len(groups) / 10}
    return [w if w in small else g for g, w in zip(groups, wider, strict=True)]


def _same_words(texts: Sequence[_Text]) -> Iterator[tuple[int, int]]:
    """Texts with one bag of words. If their answers vary, the numbers or the order do matter.

    Many that are all the rows of their label are its template.
    """
    alike, labels = defaultdict(list), Counter(text.answer for text in texts)
    for n, text in enumerate(texts):
        alike[text.bag].append(n)
    for some in alike.values():
        ((answer, rows),) = Counter(texts[n].answer for n in some).most_common(1)
        if 2 * rows > len(some) and not _MOST_REWORDED < rows == labels[answer]:
            yield from itertools.pairwise(some)


def _quotations(texts: Sequence[_Text]) -> Iterator[tuple[int, int]]:
    """A short text, and one with the same answer that puts a few words before and after it."""
    short = {(t.words, t.answer): n for n, t in enumerate(texts) if len(t.words) <= _MOST_QUOTED}
    starts = {(own[:2], answer) for own, answer in short if own[1:]}
    for n, text in enumerate(texts):
        own, answer = text.words, text.answer
        for start in range(_MOST_WORDS + 1):
            if (own[start : start + 2], answer) in starts:
                last = min(len(own), start + _MOST_QUOTED)
                for end in range(max(len(own) - _MOST_WORDS, start + 2), last + 1):
                    yield n, short.get((own[start:end], answer), n)


def _candidates(texts: Sequence[_Text]) -> set[tuple[int, int]]:
    """Neighbours, when texts are sorted from their start, their end and their rarest words."""
    counts = Counter(word for text in texts for word in set(text.words))
    rarity = {word: count if count > 1 else len(texts) for word, count in counts.items()}
    long = [n for n, text in enumerate(texts) if _size([text.key]) >= _SHORTEST]
    starts = min(max(_COMPARISONS // (2 * len(long) or 1), 2), 8)
    rotations = [
        ("".join((own[start:] + own[:start])[:20]), n)
        for n in long
        for own in [texts[n].words]
        for start in map(own.index, sorted(dict.fromkeys(own), key=rarity.__getitem__)[:starts])
    ]
    orders = [
        *sorted(long, key=lambda n: texts[n].key),
        *sorted(long, key=lambda n: texts[n].key[::-1]),
        *(n for _, n in sorted(rotations)),
    ]
    reach = min(max(_COMPARISONS // (len(orders) or 1), 2), 30)
    return {
        (one, other) if one < other else (other, one)
        for step in range(1, reach + 1)
        for one, other in zip(orders, orders[step:], strict=False)
        if one != other
    }


def _difference(a: _Text, b: _Text) -> _Difference | None:
    """How two texts differ, or None if it is by more than a near-duplicate may."""
    if not (a.numbers <= b.numbers or b.numbers <= a.numbers):
        return None
    if abs(len(a.key) - len(b.key)) <= 1 and _is_typo(a.key, b.key):
        return "typo"
    start = _common_start(a.words, b.words)
    if not (extras := _extras(a.words[start:], b.words[start:])):
        return None
    common = _size(a.words) - _size(extras[0])
    figures = [bool(_FIGURE.search("".join(extra))) for extra in extras]
    if common < _SHORTEST or all(figures):
        return None
    typos, (few, many) = 0, sorted(extras, key=len)
    for word in few[:_MOST_WORDS]:
        if meant := next((each for each in many if _is_typo(word, each)), None):
            few.remove(word)
            many.remove(meant)
            typos, common = typos + 1, common + _size([word])
    added = max(_size(few), _size(many)) + _TYPO * typos
    if not few and added <= _ADDED * common:
        return "rewording" if any(figures) else "typo" if typos else "addition"
    return "rewording" if added <= min(_REWORDED[0] * common, _REWORDED[1]) else None


def _extras(a: Words, b: Words) -> tuple[list[str], list[str]] | None:
    """The words of each that the other lacks, if the rest are in the same order."""
    shared = set(a).intersection(b)
    extras = [w for w in a if w not in shared], [w for w in b if w not in shared]
    if min(map(len, extras)) > _MOST_WORDS:
        return None
    kept = [w for w in a if w in shared], [w for w in b if w in shared]
    if kept[0] != kept[1]:
        longer = len(kept[0]) < len(kept[1])
        rest = iter(kept[longer])
        if not all(word in rest for word in kept[not longer]):
            return None
        extras[longer].extend((Counter(kept[longer]) - Counter(kept[not longer])).elements())
    return extras


def _is_typo(a: str, b: str) -> bool:
    """Whether one letter is changed, added or missing, or two are swapped."""
    both_ends_differ = len(a) > 2 and a[0] != b[:1] and a[-1] != b[-1:]  # Most pairs end here.
    if both_ends_differ or abs(len(a) - len(b)) > 1 or _size([a, b]) < 5:
        return False
    start = _common_start(a, b)
    a, b = a[start:], b[start:]
    if _FIGURE.search(a[:1] + b[:1]):
        return False
    return a[1:] in (b[1:], b) or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])


def _common_start(a: Sequence[str], b: Sequence[str]) -> int:
    if a[:1] != b[:1]:
        return 0
    return bisect.bisect(range(1, len(a) + 1), False, key=lambda end: a[:end] != b[:end])


def _size(some: Iterable[str]) -> int:
    return len("".join(some).encode(errors="replace"))


def _components(count: int, links: Iterable[tuple[int, int]]) -> list[int]:
    """For each of `count` nodes, the lowest node that the links connect it with."""
    parents = list(range(count))

    def root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for link in links:
        low, high = sorted(map(root, link))
        parents[high] = low
    return list(map(root, range(count)))
