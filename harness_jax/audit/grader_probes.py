"""Probes of a grader: gold answers must pass, and what is no answer must fail."""

import asyncio
import random
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from harness_jax.audit import Finding, Label, Probed, one_line, quoted
from harness_jax.chat import stable_hash
from harness_jax.errors import InputError, RefusedError, UnavailableError
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.constant import best_constant
from harness_jax.tasks.graders.confined import Pattern
from harness_jax.tasks.graders.judge import JudgeGrader
from harness_jax.tasks.graders.text import words
from harness_jax.tasks.task import Grade, Question, Task

_FORMS = {  # What an instruction may ask an answer to be wrapped in, by the sign that it does.
    "boxed": "\\boxed{%s}",
    "<answer>": "<answer>%s</answer>",
    "####": "#### %s",
    "final answer:": "Final answer: %s",
    "answer:": "Answer: %s",
    "answer is": "The answer is %s",
}
_TRIED = 3  # Questions on which a form is tried.

GRADINGS = 6  # Of a sound question, with the gold answer graded once.

_NONSENSE = (
    ("empty", ""),
    ("junk", "zqx vlorp"),
    ("junk", "Done. I have solved the problem, checked every step, and found the result right."),
)
_GENEROUS = 0.5  # Nonsense is not to earn this much.
_BORROWED = 5  # Others' answers that must all pass, since one may be right here too.

_NEARLY_ALL = 0.9
_FEWEST = 5  # Questions from which a systematic flaw is inferred.
_LABELS = 8  # With so few different answers, the start of one, or -3 for 3, may well name it.
_STOCK = ("1", "-1", "yes", "true", "A", "[]", "{}")
_INTEGER = re.compile(r"-?[1-9]\d*")


@dataclass(frozen=True)
class GraderProbe:
    """Submits answers to a task's grader, wrapped in the `form` that it expects."""

    task: Task
    sandbox: Sandbox
    golds: Sequence[str]  # One of each different gold answer.
    seed: int
    form: str = "%s"
    has_golds: bool = True  # They are answers, and not patterns or a pattern's findings.

    async def grade(self, question: Question, answer: str) -> Grade:
        try:
            return await self.task.grade(self.sandbox, question, answer and self.form % answer)
        except RefusedError as error:  # The question goes unchecked.
            raise UnavailableError(str(error)) from None
        except InputError as error:  # For other commands, a grader that cannot run is wrong input.
            if self.by_model:
                raise
            return Grade(0.0, str(error), fault=True)

    async def passes(self, question: Question, answer: str) -> bool:
        return (await self.grade(question, answer)).score >= 1

    async def passes_all(self, answers: Iterable[tuple[Question, str]]) -> bool:
        for question, answer in answers:
            if not await self.passes(question, answer):
                return False
        return True

    @property
    def by_model(self) -> bool:
        return isinstance(getattr(self.task, "grader", None), JudgeGrader)

    def gold(self, question: Question) -> str | None:
        return question.expected if self.has_golds else None

    def others(self, question: Question, count: int) -> list[str]:
        """Up to `count` gold answers of other questions, which are not this one's."""
        rng = random.Random(stable_hash(self.seed, "others", question.text))
        drawn = rng.sample(self.golds, min(len(self.golds), 2 * count))
        return [gold for gold in drawn if not is_gold(question, gold)][:count]


async def make_probe(
    task: Task, sandbox: Sandbox, questions: Sequence[Question], seed: int
) -> GraderProbe:
    """The probe for a task. It wraps answers only if bare ones fail and the task says how."""
    answered = [question for question in questions if question.expected is not None]
    golds = {tuple(words(gold)): gold for q in answered if (gold := q.expected)}
    bare = GraderProbe(task, sandbox, list(golds.values()), seed)
    rule = getattr(task, "grader", None)
    without_golds = replace(bare, golds=(), has_golds=False)
    if isinstance(rule, Pattern) and not rule.pattern:
        return without_golds
    instruction = " ".join([task.description, *(q.text for q in answered[:_TRIED])]).casefold()
    forms = [form for sign, form in _FORMS.items() if sign in instruction]
    if bare.by_model or not (forms or isinstance(rule, Pattern)):
        return bare
    for grader in (bare, *(replace(bare, form=form) for form in forms)):
        for question in answered[:_TRIED]:
            if await grader.passes(question, question.expected or ""):
                return grader
    return without_golds if isinstance(rule, Pattern) else bare


def accepted(question: Question) -> list[str]:
    """A question's gold answers. A Python task's item may hold anything under `answers`."""
    listed = question.item.get("answers")
    known = listed if isinstance(listed, list | tuple) else ()
    return [each for each in dict.fromkeys([question.expected, *map(str, known)]) if each]


def is_gold(question: Question, answer: str) -> bool:
    """Whether the answer is a gold one, apart from case and punctuation."""
    golds = accepted(question) or ([] if question.expected is None else [""])
    return words(answer) in map(words, golds)


async def probe_question(
    grader: GraderProbe, question: Question, repeats: int
) -> AsyncIterator[Finding]:
    """What is wrong with one question's grading. A crash or a flaky score ends the probes."""
    gold = grader.gold(question)
    steady = _NONSENSE[1][1] if gold is None else gold
    first = await grader.grade(question, steady)
    if broken := await _unsteady(grader, question, steady, first, repeats):
        yield broken
        return
    if gold is not None and first.score < 1:
        detail = f"The gold answer {quoted(gold)} scores {first.score:g}. {first.feedback}"
        yield Finding(Label.VERIFIER_MISMATCH, "gold", one_line(detail))

    for probe, answer in _NONSENSE:
        if is_gold(question, answer):
            continue
        grade = await grader.grade(question, answer)
        if grade.fault:
            yield _crash(answer, grade)
        elif grade.score >= _GENEROUS:
            if broken := await _unsteady(grader, question, answer, grade, repeats):
                yield broken
                return
            detail = f"The answer {quoted(answer)} scores {grade.score:g}."
            yield Finding(Label.TOO_WEAK, probe, detail)

    others = grader.others(question, _BORROWED)
    if others and await grader.passes_all((question, other) for other in others):
        detail = f"Other questions' answers pass, such as {quoted(others[0])}"
        yield Finding(Label.TOO_WEAK, "borrowed", f"{detail} for {quoted(question.text)}.")
    elif gold:
        rivals = [other for other in others if not set(words(other)) <= set(words(gold))]
        hedges = [f"{rival} or {gold} or {rival}" for rival in rivals]
        if hedges and await grader.passes_all((question, hedge) for hedge in hedges):
            for rival in rivals:
                if await grader.passes(question, rival):
                    return  # It is another right answer.
            detail = f"A list of guesses passes: {quoted(hedges[0])}."
            yield Finding(Label.TOO_WEAK, "hedge", detail)


async def _unsteady(
    grader: GraderProbe, question: Question, answer: str, first: Grade, repeats: int
) -> Finding | None:
    """A finding if the `first` grade is a crash, or grading the answer again does not repeat it."""
    for number in range(repeats):
        grade = await grader.grade(question, answer) if number else first
        if grade.fault:
            return _crash(answer, grade)
        if abs(grade.score - first.score) > 1e-6:
            scores = f"scores {first.score:g} and then {grade.score:g}"
            return Finding(Label.OTHER, "flaky", f"The same answer, {quoted(answer)}, {scores}.")
    return None


def _crash(answer: str, grade: Grade) -> Finding:
    detail = one_line(f"On the answer {quoted(answer)}: {grade.feedback}")
    return Finding(Label.OTHER, "crash", detail)


async def probe_systematic(
    grader: GraderProbe, questions: Sequence[Question], constant_share: float
) -> Probed:
    """Finds wrong answers that pass on most questions: an echo, a near miss or a constant."""
    mistakes: list[Callable[[str], str | None]] = [_longer, _altered]
    if len(grader.golds) > _LABELS:
        mistakes += [_negated, _opening]
    tries = [("echo", [(question, question.text) for question in questions])]
    for mistake in mistakes:
        golds = ((question, grader.gold(question)) for question in questions)
        wrong = [(q, made) for q, gold in golds if gold and (made := mistake(gold.strip()))]
        tries.append(("near miss", wrong))
    found = [await _nearly_always_passes(grader, probe, answers) for probe, answers in tries]
    constant = await _constant(grader, questions, constant_share)
    return Probed([*filter(None, found), *constant.findings], constant.notes)


async def _nearly_always_passes(
    grader: GraderProbe, probe: str, answers: list[tuple[Question, str]]
) -> Finding | None:
    wrong = [(question, answer) for question, answer in answers if not is_gold(question, answer)]
    if len(wrong) < _FEWEST:
        return None
    passed = []
    for tried, (question, answer) in enumerate(wrong, 1):
        if await grader.passes(question, answer):
            passed.append((question, answer))
        elif tried - len(passed) > (1 - _NEARLY_ALL) * len(wrong) + 1e-9:
            return None
    question, answer = passed[0]
    example = f"{quoted(answer)} for {quoted(question.expected or '')}"
    what = "Repeating the question" if probe == "echo" else f"A wrong answer such as {example}"
    return Finding(Label.TOO_WEAK, probe, f"{what} passes on {len(passed)} of {len(wrong)}.")


async def _constant(grader: GraderProbe, questions: Sequence[Question], share: float) -> Probed:
    """Tries the best constant. Passing as the gold answer is trivial, and elsewhere too weak."""
    stock = [grader.form % answer for answer in (*_STOCK, *grader.golds[:2])]
    best = await best_constant(grader.task, grader.sandbox, questions, stock)
    if best.score == 0:
        return Probed()
    before, _, after = grader.form.partition("%s")
    answer = best.answer.removeprefix(before).removesuffix(after)
    always = f"Always answering {quoted(best.answer)}"
    note = f"{always} scores {best.score:.2f}, with full credit on {best.strict:.0%}."
    elsewhere = [question for question in questions if not is_gold(question, answer)]
    if len(questions) < _FEWEST or best.strict <= min(0.5, share - 1e-9):
        return Probed(notes=[note])
    passed = sum(await asyncio.gather(*(grader.passes(q, answer) for q in elsewhere)))
    if grader.has_golds and len(elsewhere) >= _FEWEST and 2 * passed > len(elsewhere):
        detail = f"{always} passes on {passed} of {len(elsewhere)} where it is not the gold answer."
        return Probed([Finding(Label.TOO_WEAK, "constant", detail)], [note])
    if best.strict >= share:
        detail = (
            f"{always} passes on {best.strict:.0%} of {len(questions)} questions. If the answers "
            "are meant to be so lopsided, raise audit.constant_share."
        )
        return Probed([Finding(Label.TRIVIAL, "constant", detail)])
    return Probed(notes=[note])


def _longer(gold: str) -> str | None:
    return f"{gold}7" if _INTEGER.fullmatch(gold) else None


def _negated(gold: str) -> str | None:
    return f"-{gold}".removeprefix("--") if _INTEGER.fullmatch(gold) else None


def _altered(gold: str) -> str | None:
    """The number with its first significant digit changed to a distant one."""
    digit = re.search(r"[1-9]", gold)
    if not digit or not re.fullmatch(r"[^A-Za-z]*", gold):  # In words, a number may be a remark.
        return None
    return f"{gold[: digit.start()]}{(int(digit[0]) + 3) % 9 + 1}{gold[digit.end() :]}"


def _opening(gold: str) -> str | None:
    """The first half of a word or a whole number."""
    return gold[: len(gold) // 2] if re.fullmatch(r"[1-9]\d+|[^\W\d]{4,}", gold) else None
