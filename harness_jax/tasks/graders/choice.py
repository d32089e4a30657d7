"""The `choice` grader: the answer must name one choice, which is a letter or one of the labels.

`_letters` and `_Labels` find where an answer mentions a choice, and `_chosen` decides from the
words around them which it settles on. That never looks at what a choice is, so swapping the choices
never changes the outcome.
"""

import difflib
import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from harness_jax.errors import InputError
from harness_jax.tasks.graders import Comparison
from harness_jax.tasks.graders.text import ANSWER_IS, UNSPACED, Golds, tidy, without_markup
from harness_jax.tasks.task import Grade

_REACH = 140  # Characters that are read on each side of a mention.
_MOST_MENTIONS = 100  # Mentions that are read at each end of a text.
_LIST_LENGTH = 4  # So many choices in a row repeat the list of them, and offer none.

_compile = functools.partial(re.compile, flags=re.IGNORECASE)

_OPENS = r"""[\s"'(\[{]{0,6}"""
_CLOSES = r"""[ "')\]}.!]{0,6}"""
_FILLER = (
    r"(?:an?|the|option|choice|letter|answer|is|it's|it|be|that|this|also|just|to|most|likely"
    r"|maybe|perhaps|possibly"
    r"|probably|clearly|definitely|really|actually|therefore|thus|indeed|then|i think|选项)"
)
_LEADS_TO = rf"{_OPENS}(?:{_FILLER},?{_OPENS}){{0,5}}\Z"
_CLAUSE_START = r"(?:but|so|because|since|as|therefore|thus|hence|and|which|though|although|only)\b"

# What stands before a mention.
_STATES = _compile(
    rf"(?:{ANSWER_IS}|\b(?:correct|right|best|final|my|appropriate) (?:option|choice|one)(?: is|:)"
    r"|(?:\b(?:the|final|correct)\b[\w' ]{0,30}?\b|(?m:^))(?:label|category|intent|class|sentiment"
    r"|classification|verdict|choice(?=:))"
    r"(?: (?:of |for |you)[^.:\n]{1,100}?)?(?: here)?(?: is\b|:):?"
    rf"|\bactually,? it(?:'s| is)|(?:类别|分类|标签)(?:是|为|:)|故选){_LEADS_TO}"
)
_FAVOURS = _compile(
    r"(?:\b(?:i|i'd|i'll|we)(?: would| will)? (?:choose|pick|select|say|go with|go for)"
    r"|\b(?:corresponds? to|corresponding to|matches|leaves|falls under|belongs (?:to|in|under))"
    r"|\b(?:classif|categori[sz]|label)\w{0,4} [^.\n]{0,100}?\bas|\b(?:option|choice) is"
    rf"|\b(?:so|therefore|thus|hence),?|\b(?:this is|it is|it's|must be)|选择?){_LEADS_TO}"
)
_ANNOUNCES = _compile(rf"{ANSWER_IS}(?! based)\s*+")
_DENIES = _compile(
    r"(?:(?:\b(?:not|cannot|never|neither|nor|unlikely|nothing)|n't):? "
    r"(?:(?:think|believe|say|sure|know|tell|classify|call|consider|to do) "
    rf"(?:(?!{_CLAUSE_START})[\w']{{1,20}} ){{0,7}}"
    rf"|(?:(?!{_CLAUSE_START}|is |it's |it is )[\w']{{1,20}} ){{0,3}}(?:as )?)(?:(?:an?|the) )?"
    r"|(?:\b(?:no|no sign of|without|except|anything but|unlike|(?:rather"
    r"|other) than|instead of|rules? out|unrelated to|far from|hardly"
    r"|i doubt(?: that)? it(?:'s| is)"
    r"|eliminat\w{1,3}|exclud\w{1,3}|nicht|keine?n?|pas|não(?: é)?|no es|non è|не)"
    r"|\b(?:wrong|incorrect)(?: \w{1,8})?(?: is|:)) (?:(?:an?|the|option|choice) )?"
    r"|\b(?:not|non)[-_]|(?:不是|不属于|不选|并非|而非|排除|不|非|ไม่ใช่|ไม่) ?"
    rf"){_OPENS}\Z"
)
_STARTS_LINE = _compile(r"(?:\A|\n)(?:option |choice )?[\"'(\[]{0,2}\Z")
_HAS_KEY = _compile(r"(?:\A|\n)[\w ]{1,30}: ?[\"'(\[]{0,2}\Z")
_IN_REASON = _compile(
    r"(?:\b(?:because|since|as (?:it|the|they))\b[^.;\n]*|\w \([^()\n]+"
    r"|(?:\b(?:despite|(?:al)?though|while)|, with)\b[^.,;\n]*)\Z"
)

# What stands after it.
_NOUN = r"""["')\]]{0,2}(?: \([^()\n]{1,40}\))?(?: (?:option|label|category|intent|issue))?"""
_REJECTED = _compile(
    rf"{_NOUN}(?: (?:(?:is|are|was|(?:would|can|must) be|seems) "
    r"(?:also |clearly |both |\w{1,12},? but )?(?:wrong|incorrect|false|unlikely|impossible"
    r"|ruled out|eliminated|excluded|a (?:mistake|distractor|trap)|not\b(?! only| wrong))"
    r"|[\u274c\u2717]|(?:is|are|does|do|would|ca)n't|(?:does|do|would|can) ?not)"
    r"|\? no\b|: (?:false|no)\b)"
)
_NEGATED = _compile(r"\W? ?(?:(?:では|じゃ)(?:ない|あり)|[이가은는]? ?아[니닙닌]|不对|不正确|是错)")
_PRAISED = _compile(
    rf"{_NOUN}(?:[ .:][^.\n]{{1,40}}?)? (?:is|(?:would|must) be|seems) (?:the )?"
    r"(?:correct|right|best|better|answer|most \w+)\b"
)
_ENDS_LINE = _compile(rf"{_CLOSES}(?:\n|\Z)")
_ENDS_CLAUSE = _compile(r"""["'\]]?(?:[.,:;)!\n\u2014]| [-(\u2014]|\Z)""")
_CALLED_WRONG = _compile(r"[^\n]{0,120}\b(?:wrong|incorrect|not)\b")
_ENDS_QUOTE = _compile(r'[.,]?"')
_SENTENCE_GOES_ON = _compile(r"""["')\]]{0,2} (?!n?or\b|and\b)\w""")

# How a model opens a reply in which it declines to answer.
_DECLINES = _compile(
    r"\bas an? [\w -]{0,20}\b(?:ai|assistant|chatbot|model)\b"
    r"|\bi (?:don't|do not) have (?:access|the \w*ability)|\bi(?:'m| am) (?:not able|unable)"
)

# What stands between two mentions that are offered together.
_ONLY_MARKS = _compile(r"[^\w\n]{0,8}|[ ,]{1,3}answer: ")
_ALTERNATIVE = _compile(
    r"(?:(?:(?!because|since|\bas\b|\bnot\b|n't)[^\n(]|\([^()\n]*\)){0,60}?\(?|[^\n]*[,.]|\W*\n)"
    r" ?(?:\b(?:n?or|maybe|perhaps|possibly|otherwise|alternatively"
    r"|(?:could|might|may) (?:also )?be"
    rf"|oder|ou)\b,?|或者?|还是|または|か|또는|หรือ){_LEADS_TO}"
)
_AND = _compile(rf"""["')\]]{{0,2}}(?: \([^()\n]*\)| \w+)?,? ?(?:\band\b|和|と){_LEADS_TO}""")
_NEXT_LINE = _compile(r"[^\n]*\n\n?(?:option |choice )?[\"'(\[]{0,2}\Z")

MAX_LABELS = 1000

_END_CHARS = 4000  # Characters that are read at each end of an answer.
_VOWEL_SIGNS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0980-\u0dff"  # Not in \w.
# What would continue a word. Ignoring case in so large a class would triple the time to compile.
_SPACED = rf"(?-i:[^\W_{UNSPACED}]|[{_VOWEL_SIGNS}])"
_JSON_KEY = re.compile(r'[{,]\s*+"([^"\n]{1,40}+)" ?: ?')

_GOLD_LETTER = re.compile(r"[(\[]?([A-Za-z])[)\].]{0,2}|\(?([A-Za-z])[.):] .+", re.DOTALL)
_LETTER = re.compile(
    rf"(?<!{_SPACED})(?<![°_\\/&+^])(?<![+*] )(?<!\w['-])(?<!\b[A-Za-z]\.)(?<![A-Za-z]\()[A-Za-z]"
    rf"(?!{_SPACED}|[_+#&^]|['-]\w|-(?!\S)|\.[A-Za-z]\b| ?[=+*]|/\d)"
    rf"|(?<=\b[A-Z]/)[A-Z](?!{_SPACED})"
)
_NAMES_A_THING = _compile(
    r"\b(?:vitamin|hepatitis|type|plan|point|figure|table|part|section|class|group|grade|step)s? \Z"
)
_INSIDE_SENTENCE = re.compile(r"\w \Z")
_BEFORE_LOWER_CASE = re.compile(r"(?:\A|[\n:(\"]|\b(?:option|choice|is|or|not)|\b[a-z],) ?\Z")
_CONJUNCTION = (
    r"(?:n?or|and|because|since|as|but|though|if|for|with|so|not|rather|instead|over|only)\b"
)
_OWN_WORD = re.compile(rf" (?!{_CONJUNCTION})[a-z]")
_ANY_WORD = _compile(_OWN_WORD.pattern)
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
_NEW_CLAUSE = _compile(r" (?:it|this|that|they|there|he|she|we|i|the|is|fits)\b")
_ANSWER_IS = _compile(ANSWER_IS)


@dataclass(frozen=True)
class _Mention:
    start: int
    end: int
    choice: str
    doubtful: bool = False  # It may be an ordinary word, so it counts only right after `Answer:`.


def choice(golds: Collection[str]) -> Comparison:
    """The grader for these gold answers: by letter if all are letters, and otherwise by label."""
    known = Golds(golds)
    if all(map(_letter, golds)):
        return _by_letter(known)
    labels = _Labels(golds, known)

    def compare(answer: str, gold: str) -> Grade:
        if (given := known.given(answer)) is not None:
            return _grade({given}, known.key(gold))
        text = _readable(answer)
        return _grade(_chosen(text, list(labels.mentions(text))), known.key(gold))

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
    known = Golds(labels)
    letters = all(len(label) == 1 and _letter(label) for label in labels)
    mentions, key = (_letters, _letter) if letters else (_Labels(labels, known).mentions, known.key)

    def find(answer: str) -> list[str]:
        text = _readable(answer)
        named = _chosen(text, list(mentions(text)))
        return [label for label in labels if key(label) in named]

    return find


def _by_letter(known: Golds) -> Comparison:
    def compare(answer: str, gold: str) -> Grade:
        text = _readable(answer)
        mentions = list(_letters(text))
        whole = known.given(text[mentions[0].start :]) if mentions else None
        if " " in (whole or "") and " " in known.key(gold) and whole != known.key(gold):
            return Grade(0.0)  # E. coli and E. faecium share a letter, and are two answers.
        return _grade(_chosen(text, mentions), _letter(gold))

    rule = "The answer must name the letter of the right choice, and no other."
    return Comparison(rule, compare, key=_letter, short=_letter)


def _grade(named: set[str], gold: str) -> Grade:
    if len(named) != 1:
        return Grade(0.0, f"The answer names {'several choices' if named else 'no choice'}.")
    return Grade(float(gold in named))


def _readable(answer: str) -> str:
    """Plain text, in which each field of a JSON object is a line `key: value`."""
    if len(answer) > 2 * _END_CHARS:
        answer = f"{answer[:_END_CHARS]}\n{answer[-_END_CHARS:]}"
    return without_markup(_JSON_KEY.sub(r"\n\1: ", tidy(answer)))


def _letter(gold: str) -> str:
    match = _GOLD_LETTER.fullmatch(tidy(gold))
    return (match[1] or match[2]).upper() if match else ""


def _letters(text: str) -> Iterator[_Mention]:
    """The letters that a text mentions. The words beside `A` or `I` show whether it is a word."""
    for match in _LETTER.finditer(text):
        start, end = match.span()
        before, leads_on = text[max(0, start - 20) : start], _OWN_WORD.match(text, end)
        if _NAMES_A_THING.search(before) or _FIRST_PERSON.match(text, end):
            continue
        if match[0].islower():
            is_word = leads_on or re.match(r" [\d$A-Z]", text[end : end + 2])
            if _BEFORE_LOWER_CASE.search(before.lower()) and not is_word:
                yield _Mention(start, end, match[0].upper())
        else:
            sure = not leads_on or _VERB.match(text, end) or _INSIDE_SENTENCE.search(before)
            yield _Mention(start, end, match[0], doubtful=not sure)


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
        self._each = [_compile(patterns[key]) for key in self._keys]
        either = "|".join(patterns[key] for key in self._keys)
        self._any = _compile(f"{_BEFORE_LABEL}(?:{either}){_AFTER_LABEL}")

    def mentions(self, text: str) -> Iterator[_Mention]:
        key_of = functools.cache(self._key)
        for match in self._any.finditer(text):
            (start, end), words = match.span(), match[0]
            if not words or _ANSWER_IS.match(text, start):
                continue
            if not words[0].isalpha() and _IN_A_NUMBER.search(text[max(0, start - 7) : start]):
                continue
            key = key_of(words)
            leads_on = key in _DETERMINERS and _ANY_WORD.match(text, end)
            if not leads_on or _NEW_CLAUSE.match(text, end):
                yield _Mention(start, end, key)

    def _key(self, words: str) -> str:
        if given := self._known.given(words):
            return given
        fitting = zip(self._keys, self._each, strict=True)
        return next(key for key, pattern in fitting if pattern.fullmatch(words))


def _pattern(label: str) -> str:
    """Matches a label however its words are parted. Its signs and symbols must be there."""
    pattern, parted = "", ""
    label = label.replace("İ", "I")  # Its lower case is two characters, which do not match it.
    for piece in _LABEL_PIECE.finditer(label.lower()):
        mark = piece[0]
        is_sign = mark in "#%&*@" or (mark == "-" and _is_sign(label, piece.start()))
        if len(mark) == 1 and unicodedata.category(mark)[0] == "P" and not is_sign:
            parted = parted if mark in "-/" else r"[^\w\n]{0,4}"
        else:
            spaced = label[piece.start() - 1 : piece.start()] in " _-/"
            joined = "[ -]?" if mark[0].isdigit() and pattern[-1:].isalpha() else " ?"  # W-2
            between = parted or (rf"[ _/-]{{0,3}}{_ARTICLE}" if spaced else joined)
            pattern += (between if pattern else "") + re.escape(mark)
            parted = ""
    if re.search(r"[a-z]{3}[a-rt-z]\Z", pattern):
        return f"{pattern}s?"
    return pattern or re.escape(label)


def _is_sign(label: str, at: int) -> bool:
    """Whether a hyphen starts or ends a word, as in -1 and A-, and joins none."""
    before, after = label[at - 1 : at].strip(), label[at + 1 : at + 2].strip()
    return bool(before) != bool(after)


@dataclass(frozen=True)
class _Group:
    """Mentions that are offered together, as in `A or B`, with the text on each side."""

    choices: frozenset[str]
    start: int
    before: str
    after: str
    praised: bool  # By the words up to the next mention.

    @functools.cached_property
    def denied(self) -> bool:
        rejected = _REJECTED.match(self.after) and not _STATES.search(self.before)
        return bool(rejected or _NEGATED.match(self.after) or _DENIES.search(self.before))

    def is_alone_after(self, lead: re.Pattern[str]) -> bool:
        return bool(lead.search(self.before) and _ENDS_LINE.match(self.after))


def _chosen(text: str, mentions: Sequence[_Mention]) -> set[str]:
    """The choices that the text puts forward most plainly. Several are a hedge."""
    mentions = [*mentions[:_MOST_MENTIONS], *mentions[_MOST_MENTIONS:][-_MOST_MENTIONS:]]
    groups = list(_groups(text, [mention for mention in mentions if not mention.doubtful]))
    denied = [group for group in groups if group.denied]
    kept = [group for group in groups if not group.denied]

    last_line = text.rfind("\n")
    stated = [
        group
        for group in kept
        if _STATES.search(group.before)
        or (group.start > last_line and group.is_alone_after(_STARTS_LINE))
    ]
    if stated:
        withdrawn = [
            g for g in denied if g.start > stated[-1].start and _ANNOUNCES.search(g.before)
        ]
        return set(stated[-1].choices) - _choices(withdrawn)

    first_line = len(text.partition("\n")[0])
    opening = [g for g in kept[:1] if g.start < first_line and _STARTS_LINE.search(g.before)]
    for plainest in (
        _on_announcing_line(text, kept, mentions),
        _choices([g for g in opening if _ENDS_LINE.match(g.after)]),
        _choices([g for g in kept if g.praised]),
        _choices([g for g in kept if _FAVOURS.search(g.before) and g.start > last_line]),
        _choices([g for g in opening if _ENDS_CLAUSE.match(g.after)]),
        _choices([g for g in kept if g.is_alone_after(_HAS_KEY) or _FAVOURS.search(g.before)]),
    ):
        if plainest:
            return plainest
    if _DECLINES.search(text, 0, _REACH):
        return set()
    passing = [group for group in kept if not _IN_REASON.search(group.before)] or kept
    quoted = [g for g in passing if g.before.endswith('"') and _ENDS_QUOTE.match(g.after)]
    unlisted = [group for group in passing if len(group.choices) < _LIST_LENGTH]
    return _choices(quoted or unlisted or passing) - _choices(denied)


def _choices(groups: Sequence[_Group]) -> set[str]:
    return {choice for group in groups for choice in group.choices}


def _on_announcing_line(
    text: str, kept: Sequence[_Group], mentions: Sequence[_Mention]
) -> set[str]:
    """What follows the last `Answer:` at some distance, as in `Answer: 9 litres, so (B)`."""
    starts = [cue.end() for cue in _ANNOUNCES.finditer(text)]
    if not starts:
        return set()
    line = range(starts[-1], starts[-1] + len(text[starts[-1] :].partition("\n")[0]))
    doubtful = {
        mention.choice for mention in mentions if mention.doubtful and mention.start == line.start
    }
    return _choices([group for group in kept if group.start in line]) or doubtful


def _groups(text: str, mentions: Sequence[_Mention]) -> Iterator[_Group]:
    first = 0
    for index, mention in enumerate(mentions, 1):
        if index == len(mentions) or not _together(text, mention, mentions[index]):
            start = mentions[first].start
            before, after = _before(text, start), text[mention.end : mention.end + _REACH]
            until = mentions[index].start if index < len(mentions) else len(text)
            choices = frozenset(m.choice for m in mentions[first:index])
            praised = bool(_PRAISED.match(text, mention.end, until))
            yield _Group(choices, start, before, after, praised)
            first = index


def _before(text: str, at: int) -> str:
    return text[:at] if at <= _REACH else f"…{text[at - _REACH : at]}"


def _together(text: str, one: _Mention, other: _Mention) -> bool:
    """Whether two mentions in a row are alternatives, or items of one list."""
    between, before = text[one.end : other.start], _before(text, one.start)
    if len(between) > 2 * _REACH:
        return False
    if _ALTERNATIVE.match(between):
        return True
    if _AND.match(between):  # But not in `It is B, and A is wrong`.
        return not (_REJECTED.match(text, other.end) and ("," in between or _STATES.search(before)))
    if _ONLY_MARKS.fullmatch(between):
        in_list = re.match(r",|\W? (?:n?or|and)\b", text[other.end : other.end + 6])
        if between.strip() == "," and in_list:
            return True
        ends = not (in_list or _SENTENCE_GOES_ON.match(text, other.end))
        return ends and not _DENIES.search(before)
    return bool(
        _NEXT_LINE.match(between)
        and _STARTS_LINE.search(before)
        and between[0] == (text[other.end : other.end + 1] or "\n")
        and not (_CALLED_WRONG.match(between) or _CALLED_WRONG.match(text, other.end))
    )
