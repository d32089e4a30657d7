"""Audits a task's questions: leaked answers, conflicting duplicates and the grader's probes.

That an answer occurs in its question proves nothing: options are listed, and spans are extracted.
A leak is a place that gives the answer away wherever it is filled.
"""

import functools
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from harness_jax.audit import Finding, Label, OracleAttempt, Probed, check_each, quoted
from harness_jax.audit.grader_probes import (
    GraderProbe,
    accepted,
    make_probe,
    probe_question,
    probe_systematic,
)
from harness_jax.chat import stable_hash
from harness_jax.errors import UnavailableError
from harness_jax.harness.runner import TrialRunner
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings
from harness_jax.tasks.graders.text import words
from harness_jax.tasks.rows import RowsTask
from harness_jax.tasks.splits import folded, wording
from harness_jax.tasks.task import Corpus, Passage, Question, StartingPoint, Task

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

_TRIED = 8  # Answers, for each question.

_AT_ONCE = 32
_SEARCHED = 20  # Passages, among which a document is to be found by its own text.
_OFTEN = 0.25  # A grader that is flaky on this share of the questions is taken as flaky on all.
_ORACLE = """\
import re


def solve(model, question):
    reply = model(question, system={!r})
    answers = re.findall(r"<answer>(.*?)</answer>", reply, re.S)
    return (answers[-1] if answers else reply.strip().split("\\n")[-1]).strip()
"""
_RECONSIDER = (
    "{question}\n\nTwo answers have been proposed, and either may be wrong. Work out which is "
    "right, and give it as your answer. If both are fair, give the second.\n- {own}\n- {gold}"
)


class QuestionSubject:
    """A task's questions under audit. `code` is the grader's source, for the judge.

    The oracle is the `runner`'s solver, in the `start`'s harness.
    """

    def __init__(
        self,
        start: StartingPoint,
        questions: Sequence[Question],
        sandbox: Sandbox,
        runner: TrialRunner,
        settings: Settings,
        code: str = "",
    ) -> None:
        self._task, self._harness, self._code = start.task, start.harness, code
        self._sandbox, self._runner, self._settings = sandbox, runner, settings
        self._questions = by_name(start.task, questions)
        self._has_golds = True  # And not patterns. The probes find that out.
        self.names = list(self._questions)

    async def probe(self) -> Probed:
        settings, questions = self._settings, self._questions
        asked = [question for question in questions.values() if question.text.strip()]
        grader = await make_probe(self._task, self._sandbox, asked, settings.seed)
        self._has_golds = grader.has_golds
        check = functools.partial(self._probe_one, grader)
        probed = await check_each(f"Probing {self._task.name}", check, self.names, _AT_ONCE)
        findings, unchecked = probed.findings, probed.unchecked
        broken = {name for f in findings if f.verdict == Label.OTHER for name in f.items}
        flaky = [finding for finding in findings if finding.probe == "flaky"]
        if len(flaky) > max(1, _OFTEN * len(questions)):
            findings.append(replace(flaky[0], items=()))
        sound = {n: q for n, q in questions.items() if n not in broken and n not in unchecked}
        answered = {name: question for name, question in questions.items() if question.expected}
        leaks = [*_announcements(answered), *_copies(answered)]
        findings += [*leaks, *await _find_conflicts(grader, sound)]
        rng = random.Random(stable_hash(settings.seed, "habits"))
        sample = rng.sample(list(sound.values()), min(len(sound), settings.audit.questions))
        systematic = await probe_systematic(grader, sample, settings.audit.constant_share)
        notes = list(systematic.notes)
        if not leaks and (note := _fixed_place(sample)):
            notes.append(note)
        if without := sum(grader.gold(question) is None for question in sound.values()):
            notes.append(
                f"{without} of {len(questions)} have no gold answer to submit, so no probe shows "
                "that they can be passed. An --oracle does."
            )
        return Probed(findings + systematic.findings, notes, unchecked)

    async def case(self, name: str) -> Mapping[str, object]:
        question, task = self._questions[name], self._task
        documents = [str(passage) for passage in question.supporting]
        searched = {"a corpus to search, which holds among others": documents}
        verifier = {"gold answers": accepted(question), "code": self._code}
        return {
            "instruction": {"job": task.description, "question": question.text},
            "environment": searched if task.corpus else "None. The agent replies with its answer.",
            "verifier": {name: part for name, part in verifier.items() if part},
        }

    async def attempt(self, name: str, number: int) -> OracleAttempt:
        return await self._ask_oracle(self._harness, self._questions[name], number)

    async def dispute(self, name: str, answers: Sequence[str]) -> list[Finding]:
        """A finding if the oracle gave one answer each time, and keeps to it beside the gold one.

        It is not told which is which. One answer that holds the other is only worded differently.
        """
        question, own = self._questions[name], words(answers[0])
        if not (self._has_golds and question.expected) or any(words(a) != own for a in answers):
            return []
        gold = set(words(question.expected))
        if gold.issuperset(own) or gold.issubset(own):
            return []
        read = "\n\n".join([*map(str, question.supporting), question.text])
        text = _RECONSIDER.format(question=read, own=answers[0], gold=question.expected)
        again = await self._ask_oracle(oracle_harness(self._task), replace(question, text=text), 0)
        untagged = again.answer.strip("<>")  # A small model may write <Rome> for the tags.
        if again.passed or own not in (words(again.answer), words(untagged)):
            return []
        detail = (
            f"The gold answer {quoted(question.expected)} seems wrong. The oracle answers "
            f"{quoted(answers[0])} each time, even when shown both."
        )
        return [Finding(Label.VERIFIER_MISMATCH, "wrong gold", detail)]

    async def _ask_oracle(self, harness: str, question: Question, number: int) -> OracleAttempt:
        seed = stable_hash("oracle", number)
        (trial,) = await self._runner.trials(harness, self._task, [question], seed)
        if trial.outcome != "ok" or trial.score is None:
            raise UnavailableError(f"The oracle gave no answer: {trial.detail}")
        return OracleAttempt(trial.score >= 1, trial.answer or "")

    async def _probe_one(self, grader: GraderProbe, name: str) -> list[Finding]:
        task, question = self._task, self._questions[name]
        if not question.text.strip():
            return [Finding(Label.OTHER, "no question", "Its question is empty.")]
        if isinstance(task, RowsTask) and name in task.bad_golds:
            detail = f"The grader cannot read its answer: {task.bad_golds[name]}"
            return [Finding(Label.OTHER, "bad answer", detail)]
        if isinstance(task, RowsTask) and not task.grades(question):
            detail = f"Its answer is empty, so nothing passes.{task.table.why_empty}"
            return [Finding(Label.OTHER, "no answer", detail)]
        found = [f async for f in probe_question(grader, question, self._settings.audit.repeats)]
        if task.corpus is not None and (document := await _lacking(task.corpus, question)):
            detail = f"The corpus lacks {quoted(document.title)}, on which the answer rests."
            found.append(Finding(Label.ENV_MISMATCH, "corpus", detail))
        return found


async def _lacking(corpus: Corpus, question: Question) -> Passage | None:
    """The first supporting document that a search for its own text does not find."""
    for document in question.supporting:
        found = await corpus.search(f"{document.title} {document.text}", _SEARCHED)
        if not any(corpus.same(passage, document) for passage in found):
            return document
    return None


def oracle_harness(task: Task) -> str:
    """A harness that asks for a tagged answer. The seed's would keep only a reply's last line."""
    request = "End with the answer alone, between <answer> and </answer>."
    return _ORACLE.format(f"{task.description}\n{request}")


def by_name(task: Task, questions: Sequence[Question]) -> dict[str, Question]:
    """The questions by name, which for a row is its place in the file."""
    return {
        question.item["place"] if isinstance(task, RowsTask) else f"question {number}": question
        for number, question in enumerate(questions, 1)
    }


async def _find_conflicts(grader: GraderProbe, questions: Mapping[str, Question]) -> list[Finding]:
    """Finds equal questions with conflicting answers, and flags all, since any may be wrong."""
    alike = defaultdict(list)
    for name, question in questions.items():
        if grader.gold(question) is not None:
            alike[wording(question)].append(name)
    findings = []
    for names in alike.values():
        versions = list({questions[name].expected: questions[name] for name in names}.values())
        if len(versions) > 1 and not await _reconciled(grader, versions):
            golds = " and ".join(quoted(each.expected or "") for each in versions[:2])
            detail = f"{quoted(versions[0].text)} has conflicting gold answers: {golds}."
            findings.append(Finding(Label.AMBIGUOUS, "conflict", detail, tuple(names)))
    return findings


async def _reconciled(grader: GraderProbe, versions: list[Question]) -> bool:
    """Whether some answer passes all versions: `7` and `7.0` do under `numeric`, not `exact`."""
    answers = dict.fromkeys(answer for question in versions for answer in accepted(question))
    for answer in list(answers)[:_TRIED]:
        if await grader.passes_all((question, answer) for question in versions):
            return True
    return False


def announces(text: str, answer: str) -> bool:
    """Whether a text gives this answer away."""
    return any(_announcements({"": Question(text, answer)}))


def announced(text: str) -> list[str]:
    """The words that a text gives as its answer."""
    rests = [rest for _, rest in _cues(text)]
    bare = dict.fromkeys(word.strip(".,;:!?*\"'`()[]") for word in text.split())
    opening = (w for w in bare if w and any(rest.startswith(folded(w)) for rest in rests))
    return [word for word in opening if announces(text, word)]


def states(text: str, number: str) -> bool:
    """Whether a number of three digits or more is one of the few in a text."""
    numbers = _NUMBER.findall(text)
    return len(number.replace(".", "")) > 2 and number in numbers and len(numbers) <= _FEW_NUMBERS


def _fixed_place(questions: Sequence[Question]) -> str:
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
    """Finds answers after a cue such as "hint:". Text that several questions share is none."""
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
    """Finds a question, or a column of it, that is the answer itself nearly every time."""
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
