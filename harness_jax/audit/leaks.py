"""Gold answers that can be read from their questions.

That an answer occurs in its question proves nothing: options are listed, and spans are extracted.
A leak is a place that gives the answer away wherever it is filled.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from harness_jax.audit.examiner import accepted
from harness_jax.audit.verdicts import Finding, Label, quoted
from harness_jax.tasks.splits import folded
from harness_jax.tasks.task import Question

_RELIABLE = 0.8  # Of the times that a place is filled, it holds the gold answer.
_NEARLY_ALL = 0.9
_FEWEST = 3
_END = 2000  # Characters that are read at each end of a question.
_ANNOUNCED = re.compile(
    r"\b(?:(?:answer|solution|hint|spoiler|expected(?: output| result)?)(?: key)?"
    r"(?: is| will be| should be|[\"*]* ?[:=])(?: it is| it's)?"
    r"|(?:reply|respond|answer) with(?: exactly| only)?|just say)[ :*\"'`(\[<$]*"
)
_ASIDE = re.compile(r"[?.!] ?(?:[(\[{]|<!--|#|//) ?(?:[a-z' ]{1,30}(?:[:=,]| is|'s) ?){0,2}")
_TRAILING = re.compile(r"\? (?:(?:it|that|the result)(?: is|'s) )?(?=\S+$)")
_SUPPOSING = re.compile(r"\b(?:if|when|unless|otherwise|either|whether|example|e\.g)\b")
_CLOSED = re.compile(r"[*\"'`$]*(?:$| ?[)\]}>]| ?-->|[.!;](?: |$|[)\]\"])| \u2016|, [a-z]+ [a-z])")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_FEW_NUMBERS = 10  # Among more, the answer may stand by chance.
_LINE = "\u2016"  # Stands for a line break, once a text is folded.


def find_leaks(questions: Mapping[str, Question]) -> list[Finding]:
    answered = {name: question for name, question in questions.items() if question.expected}
    return [*_announcements(answered), *_copies(answered)]


def announces(text: str, answer: str) -> bool:
    return any(_announcements({"": Question(text, answer)}))


def announced(text: str) -> list[str]:
    """The words that a text gives as its answer."""
    rests = [rest for _, rest in _cues(text)]
    words = dict.fromkeys(word.strip(".,;:!?*\"'`()[]") for word in text.split())
    opening = (w for w in words if w and any(rest.startswith(folded(w)) for rest in rests))
    return [word for word in opening if announces(text, word)]


def states(text: str, number: str) -> bool:
    """Whether a number of three digits or more is one of the few in a text."""
    numbers = _NUMBER.findall(text)
    return len(number.replace(".", "")) > 2 and number in numbers and len(numbers) <= _FEW_NUMBERS


def fixed_place(questions: Sequence[Question]) -> str:
    """A note, if the same words nearly always lead to the answer. Extraction is a fair job."""
    leads: Counter[str] = Counter()
    for question in questions:
        text, gold = folded(question.text), folded(question.expected or "")
        found = re.finditer(rf"(?<!\w){re.escape(gold)}(?!\w)", text) if gold else ()
        before = (text[max(0, each.start() - 40) : each.start()].split()[-2:] for each in found)
        leads.update({lead for lead in map(" ".join, before) if lead and text.count(lead) == 1})
    lead, count = max(sorted(leads.items()), key=lambda pair: pair[1], default=("", 0))
    different = len({question.expected for question in questions})
    if different < _FEWEST or count < _NEARLY_ALL * len(questions):
        return ""
    return (
        f"The gold answer follows {quoted(lead)} in {count} of {len(questions)} questions. "
        "Unless the job is to extract it, that is a leak."
    )


def _announcements(questions: Mapping[str, Question]) -> Iterator[Finding]:
    """What follows a cue in several questions, and is never their answer, is their template."""
    seen: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for name, question in questions.items():
        golds = [folded(gold.replace("\n", f" {_LINE} ")) for gold in accepted(question)]
        for cue, rest in _cues(question.text):
            whole = (g for g in golds if rest.startswith(g) and _CLOSED.match(rest, len(g)))
            gold = next(whole, "")
            seen[cue, rest.partition(" ")[0]].append((name, gold and cue + gold))
    places: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for (cue, _), uses in seen.items():
        if len(uses) < _FEWEST or any(shown for _, shown in uses):
            places[cue] += uses
    for uses in places.values():
        leaks = [(name, shown) for name, shown in uses if shown]
        if len(leaks) >= _RELIABLE * len(uses):
            for name, shown in leaks:
                detail = f"The question gives its answer away: {quoted(shown.lstrip('?.! '))}."
                yield Finding(Label.LEAK, "readable answer", detail, (name,))


def _cues(text: str) -> Iterator[tuple[str, str]]:
    """Each place that may hold an answer, with the text from there on."""
    if len(text) > 2 * _END:
        text = f"{text[:_END]}\n{text[-_END:]}"
    text = folded(text.strip().replace("\n", f" {_LINE} "))
    for pattern in (_ANNOUNCED, _ASIDE, _TRAILING):
        for cue in pattern.finditer(text):
            sentence = re.split(rf"[.?!] |{_LINE}", text[max(0, cue.start() - 200) : cue.start()])
            rest = text[cue.end() :].removeprefix(f"{_LINE} ")
            if pattern is _ANNOUNCED:
                fits = not _SUPPOSING.search(sentence[-1])
            else:  # A list of options, such as (A) and (B), goes on after its first bracket.
                fits = not re.search(r"[)\]}>].*\w", rest)
            if rest and fits:
                yield cue[0], rest


def _copies(questions: Mapping[str, Question]) -> Iterator[Finding]:
    """The whole question, or one of its columns, is the answer nearly every time."""
    columns = defaultdict(list)
    for name, question in questions.items():
        inputs = question.item.get("inputs") if "stratum" in question.item else None
        inputs = inputs or (question.text,)
        for number, text in enumerate(inputs, 1):
            if folded(text) in map(folded, accepted(question)):
                columns[f"Question column {number}" if inputs[1:] else "The question"].append(name)
    for column, names in columns.items():
        if len(names) >= max(_FEWEST, _NEARLY_ALL * len(questions)):
            detail = f"{column} is the answer itself, in {len(names)} of {len(questions)}."
            yield Finding(Label.LEAK, "copied answer", detail, tuple(names))
