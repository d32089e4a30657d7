"""The proposer's prompts: the brief one, the full one, and the one that revises an instruction.

Adapters, `starter` too, were trained on the brief prompt's wording, so it must not change.
`report.failures` sets the size of every part, so that halving it makes a prompt fit.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from harness_jax.chat import Feature, Message
from harness_jax.harness import syntax
from harness_jax.harness.edits import MARKER
from harness_jax.harness.examples import ExampleStore
from harness_jax.harness.report import excerpt, execution_report, shown_failures, summary, trace
from harness_jax.harness.seeds import literal
from harness_jax.harness.source import entry_point
from harness_jax.harness.trial import Trial
from harness_jax.revise.candidate import History, Standing, describe_history
from harness_jax.settings import Settings
from harness_jax.tasks.task import Question, Task

# The full prompt shows this many rows that were not run, for each of `report.failures`.
UNRUN_ROWS, UNRUN_CHARS = 16, 1500

# The brief prompt, and the parts that both prompts have.
_INTERFACE = """\
Improve a harness: a Python program whose {entry_point} returns the answer as a string.
model(prompt_or_messages, system=None, prefill="", temperature=None, max_tokens=None, stop=None) \
returns a frozen model's continuation. model.python(code) returns what the code prints, or the \
error. You may import the standard library, numpy and sympy. It is scored on other questions."""

_NEAREST = (
    "model.examples.nearest(text, k) returns similar labelled rows, with .question and .answer."
)

_PREDICT = """\
model.examples.predict(text) returns a classifier's (label, probability) pairs, the likeliest \
first. model.choose(prompt_or_messages, options) picks an option, as from model.examples.labels."""

_RETRIEVAL = """\
retrieve(query, k=5) returns the k best passages by BM25, up to {passages}, each as \
"title | text". One question may take {model_calls} model calls and {retrievals} retrievals."""

_TOOLS = """\
The program may call these tools, up to {most} times for one question. They take and return JSON \
values, and raise an exception if they fail. The model cannot call them itself.
{tools}"""

_FORMAT = "model also takes response_format, as OpenAI's API does, but not with a prefill."

_LACKS = {
    "prefill": "This model cannot continue a prefill. Ask for the form in the prompt instead.",
    "top_k": "This model samples without top-k.",
}

_BLOCK = """\
<<<<<<< SEARCH
exact old lines
=======
new lines
>>>>>>> REPLACE"""

_FORMS = {
    "any": f"give the whole program in a ```python block, or NO CHANGE, or edits:\n{_BLOCK}",
    "edits": f"give a line that says NO CHANGE, or edits, each matching in one place:\n{_BLOCK}",
    "program": "give the whole program in one ```python block.",
}

_INSTRUCTION_ALONE = "To change only INSTRUCTION, give <instruction>its new text</instruction>."

_MANIFEST = """\
End with a manifest of two lines:
FIXES: the failures that you expect this to mend
RISKS: what it may break"""

_HELPERS = (
    "Give the solver tools: define helper functions, describe them in its prompt, let its code "
    "call them in a loop, and show it their results."
)
_DIRECTIVES = {
    "none": "",
    "plain": _HELPERS,
    "specific": f"{_HELPERS} Write helpers for this task's own operations, and check their "
    "input and output, so that a wrong call gets an error which the solver can act on.",
    "guarded": f"{_HELPERS} If a helper fails or the loop gives no answer, fall back on asking "
    "the solver directly.",
}

_ANGLES = (
    "Change what the solver is asked.",
    "Change what code does, and what is left to the solver.",
    "Change how the answer is read and checked.",
    "Change how many calls are made, and how their replies are combined.",
)

# The full prompt.
_ROLE = """\
Improve a harness: a Python program around a frozen language model, the solver. Its {entry_point} \
returns the answer as a string. It is scored on other questions, so do not copy rows into it."""

_API = """\
The API:
- model(prompt_or_messages, system=None, prefill="", temperature=None, max_tokens=None, stop=None, \
response_format=None) returns the solver's reply. response_format is OpenAI's, and \
excludes a prefill.
- model.choose(prompt_or_messages, options, system=None) is one call, and always returns one of \
the options. The solver does not see the options unless the prompt lists them.
- model.python(code) returns what the code prints, or the error.{examples}
- You may import the standard library, numpy and sympy. The program starts afresh for each \
question."""

_EXAMPLES = """
- model.examples.nearest(text, k=5) returns the most similar of {count:,} labelled rows, each with \
.question, .answer and .similarity. k may be up to 1000. The question's own row is never there. \
In the trials below it had only a third of the rows.
- model.examples.fit(train) returns train(rows) for all those rows. It runs once, in \
{seconds:g} seconds at most, and is kept for later questions, so do all learning there. train is a \
top-level function with no model, and its result must pickle into 6 MB."""

_LABELS = """
- model.examples.labels lists the labels. model.examples.predict(text) returns [(label, \
probability), ...], the likeliest first, from a linear classifier of words and letters in those \
rows."""

_SOLVER = """\
The solver is {name}. By default it samples at temperature {temperature:g}, for up to {max_tokens} \
tokens. One question may take {trial.model_calls} calls, {trial.model_tokens:,} tokens and \
{trial.seconds:g} seconds of computing."""

_COST = """\
Only the solver's calls cost anything. The best score wins, and of harnesses that are level, the \
cheaper. Code that needs no call is welcome if it holds for new questions."""

_AIM = """\
Write the best program that you can, and not a patch for the failures shown. {length}\
The rows here are a small sample, so think what else this task may ask, and cover that \
too. Combine what you know of the task, written out in full as rules and vocabulary; any labelled \
rows, which can set the weights that you would otherwise guess; and the solver, where it does \
better than code."""

_BRANCHES = (
    "Keep what works, and extend it to the kinds of question that it misses.",
    "Start anew, with the approach that you expect to score best.",
)

# Revisions of the instruction alone start from these, if no program has an INSTRUCTION.
_PLAIN = """\
INSTRUCTION = ""


def solve(model, question):
    return model(question, system=INSTRUCTION).strip()
"""

_PLAIN_WITH_CORPUS = """\
INSTRUCTION = ""


def run(model, retrieve, question):
    return model("\\n\\n".join([*retrieve(question), question]), system=INSTRUCTION).strip()
"""

_TAGGED = re.compile(r"<instruction>(.*?)</instruction>", re.DOTALL)
_MAX_INSTRUCTION_CHARS = 4000


@dataclass(frozen=True)
class Context:
    """The x of Eq. 1: a task, a parent harness, and its trials on feedback questions."""

    task: Task
    parent: str
    feedback: Sequence[Trial]
    history: History = ()
    solver_lacks: frozenset[Feature] = frozenset()
    tools: str = ""  # As `UserTools.describe` gives them.
    examples: ExampleStore | None = None
    # The rest are for the full prompt and the recipes.
    unrun: Sequence[Question] = ()  # Further feedback rows.
    standings: Sequence[Standing] = ()
    solver: str = ""  # The task's own, if it has one.

    def messages(self, settings: Settings, aside: str = "") -> list[Message]:
        """The prompt. `aside` comes last, so that prompts that differ in it share a prefix."""
        earlier = describe_history(self.history, settings.revision.history)
        request = [
            *self._evidence(settings),
            earlier and f"Earlier revisions:\n\n{earlier}",
            _DIRECTIVES[settings.revision.directive],
            aside,
        ]
        return [
            {"role": "system", "content": self._instructions(settings)},
            {"role": "user", "content": "\n\n".join(filter(None, request))},
        ]

    def branch(self, member: int, settings: Settings) -> str:
        """The aim of one member of a group. In the brief prompt, it names a failure first."""
        if settings.revision.prompt == "full":
            aims = (*_BRANCHES, *_ANGLES)
            return aims[member % len(aims)]
        failures = len(shown_failures(self.feedback, settings.report))
        lap, place = divmod(member, max(failures, 1))
        aim = f"Start from the cause of failure {place + 1} in the report." if failures else ""
        angle = _ANGLES[(lap - 1) % len(_ANGLES)] if lap or not failures else ""
        return f"{aim} {angle}".strip()

    def _evidence(self, settings: Settings) -> Iterable[str]:
        if settings.revision.prompt == "full":
            return _full_evidence(self, settings)
        return (
            f"Task: {self.task.description}",
            f"```python\n{self.parent.rstrip()}\n```",
            execution_report(self.feedback, settings.report),
        )

    def _instructions(self, settings: Settings) -> str:
        revision = settings.revision
        lines = [_INTERFACE.format(entry_point=entry_point(self.task))]
        if full := revision.prompt == "full":
            length = "" if revision.max_lines else "Its length costs nothing. "
            lines = [*full_instructions(self, settings), _AIM.format(length=length)]
        elif revision.examples and self.examples and self.examples.rows:
            lines += [_NEAREST, _PREDICT] if self.examples.labels else [_NEAREST]
        if self.task.corpus is not None:
            lines.append(_RETRIEVAL.format_map(vars(settings.trial)))
        if self.tools:
            lines.append(_TOOLS.format(most=settings.trial.tool_calls, tools=self.tools))
        if "response_format" in self.parent and not full:
            lines.append(_FORMAT)
        lines += [_LACKS[feature] for feature in sorted(self.solver_lacks)]
        if revision.max_lines:
            lines.append(f"The program may have {revision.max_lines} lines at most.")
        lines.append(f"Write a short diagnosis. Then {_FORMS.get(revision.form, _FORMS['any'])}")
        if full and "INSTRUCTION = " in self.parent:
            lines.append(_INSTRUCTION_ALONE)
        if revision.manifest:
            lines.append(_MANIFEST)
        return "\n".join(lines)


def retry_messages(messages: Sequence[Message], response: str, error: str) -> list[Message]:
    """The conversation that asks for a failed response again."""
    request = f"That revision failed: {error}\nThe harness is unchanged. Revise it again."
    return [
        *messages,
        {"role": "assistant", "content": response},
        {"role": "user", "content": request},
    ]


def full_instructions(context: Context, settings: Settings) -> list[str]:
    """The lines that open the full prompt's system message."""
    examples, sampling, cost = context.examples, settings.solver_sampling, settings.cost
    offered = ""
    if examples and examples.rows and settings.use_examples:
        offered = _EXAMPLES.format(count=len(examples.rows), seconds=settings.trial.seconds)
        offered += _LABELS * bool(examples.labels)
    name = (context.solver or settings.solver).partition("@http")[0].rstrip("/").rpartition("/")[2]
    lines = [
        _ROLE.format(entry_point=entry_point(context.task)),
        _API.format(examples=offered),
        _SOLVER.format(name=name, trial=settings.trial, **vars(sampling)),
        _COST,
    ]
    if cost.per_call or cost.per_token:
        lines.append(f"A call takes {cost.per_call:g} off a score, and a token {cost.per_token:g}.")
    return lines


def _full_evidence(context: Context, settings: Settings) -> Iterator[str]:
    """The parts of the full prompt's user message, from the task to the parent's trials."""
    size, task = settings.report.failures, context.task
    rule = getattr(getattr(task, "grader", None), "rule", "")
    yield f"Task: {task.description}" + f"\nGrading: {rule}" * (rule not in task.description)
    if context.examples and context.examples.labels:
        yield _labels(context.examples, 20 + 40 * size)
    yield _rows(context, settings)
    yield _standings(context.standings, context.parent, size)
    yield f"The harness to revise:\n```python\n{context.parent.rstrip()}\n```"
    yield from _trials([trial for trial in context.feedback if trial.score is not None], settings)


def _labels(examples: ExampleStore, most: int) -> str:
    counts = [f"{label!r} ({count})" for label, count in examples.label_counts.items()]
    more = f", and {len(counts) - most} rarer ones" * (len(counts) > most)
    return f"The {len(counts)} labels, with their counts: {', '.join(counts[:most])}{more}."


def _rows(context: Context, settings: Settings) -> str:
    """Feedback rows that were not run, which cost no call to show."""
    report, lines = settings.report, list[str]()
    room = UNRUN_CHARS * report.failures
    for row in context.unrun[: UNRUN_ROWS * report.failures]:
        question = excerpt(row.text, report.question_chars)
        answer = excerpt(row.expected or "", report.question_chars)
        if (room := room - len(question) - len(answer)) > 0:
            lines.append(f"{question!r} -> {answer!r}" if row.expected else repr(question))
    return "\n".join(["Some rows:", *lines]) if lines else ""


def _standings(standings: Sequence[Standing], parent: str, size: int) -> str:
    """Every earlier candidate in a line, and the programs of the best others."""
    if not (listed := standings[: 3 * size]):
        return ""
    lines = ["Candidates so far, with their scores on the scoring questions:"]
    for each in listed:
        lines.append(each.line() + (" This is the one to revise." if each.source == parent else ""))
    rivals = [each for each in standings if each.on_front and each.source != parent]
    for each in rivals[: size // 4]:
        lines.append(excerpt(f"{each.name}:\n```python\n{each.source.rstrip()}\n```", 750 * size))
    return "\n".join(lines)


def _trials(trials: Sequence[Trial], settings: Settings) -> Iterator[str]:
    """A summary of the trials, whole traces of some, and a line on each further failure."""
    report = replace(settings.report, excerpt_chars=2 * settings.report.excerpt_chars)
    failed = [trial for trial in trials if (trial.score or 0) < 1]
    failed.sort(key=lambda trial: trial.outcome == "ok")
    shown = failed[: report.failures]
    solved = [trial for trial in trials if trial.score == 1]
    shown += solved[: max(report.failures - len(shown), report.failures // 4) // 2]
    yield f"Its trials on feedback questions: {summary(trials, report)}"
    yield from (trace(trial, report, whole=True) for trial in shown)
    if others := failed[report.failures : 4 * report.failures]:
        lines = (excerpt(_failure(trial), report.excerpt_chars) for trial in others)
        yield "\n".join(["Its other failures:", *lines])


def _failure(trial: Trial) -> str:
    said = trial.detail if trial.answer is None else f"returned {trial.answer!r}"
    return f"{trial.question!r}: {said}" + f", expected {trial.expected!r}" * bool(trial.expected)


def instruction_messages(context: Context, settings: Settings, aside: str) -> list[Message]:
    """The prompt that asks for a better instruction, and for no code."""
    constant, report = _instruction_node(_instructed_program(context)), settings.report
    assert constant is not None
    failed = [trial for trial in context.feedback if trial.score is not None and trial.score < 1]
    cases = [
        f"Question: {excerpt(trial.question, report.question_chars)}\n"
        f"Answer given: {excerpt(trial.answer or '', report.excerpt_chars)}\n"
        f"Right answer: {excerpt(trial.expected or '', report.excerpt_chars)}"
        for trial in failed[: report.failures]
    ]
    parts = [
        f"A language model has this task: {context.task.description}",
        f"Its instruction is now:\n{constant.value!s}",
        *cases,
        aside,
        "Write a better instruction for it, between <instruction> and </instruction>.",
    ]
    return [{"role": "user", "content": "\n\n".join(filter(None, parts))}]


def read_instruction(reply: str, *, whole: bool) -> str:
    """The instruction in a reply, or an empty string. With `whole`, untagged prose is one."""
    if tagged := _TAGGED.findall(reply):
        return str(tagged[-1].strip()[:_MAX_INSTRUCTION_CHARS])
    is_code = MARKER.search(reply) or re.search(r"```|^def ", reply, re.MULTILINE)
    prose = reply.rpartition("<instruction>")[2].strip()
    return prose[:_MAX_INSTRUCTION_CHARS] if whole and not is_code else ""


def with_instruction(context: Context, instruction: str) -> str:
    """The program whose instruction is revised, with this as its INSTRUCTION."""
    constant = _instruction_node(source := _instructed_program(context))
    assert constant and constant.end_lineno
    text = source.encode(errors="replace")  # The tree's columns count bytes.
    lines = text.splitlines(keepends=True)
    start = len(b"".join(lines[: constant.lineno - 1])) + constant.col_offset
    end = len(b"".join(lines[: constant.end_lineno - 1])) + (constant.end_col_offset or 0)
    return f"{text[:start].decode()}{literal(instruction)}{text[end:].decode()}"


def _instructed_program(context: Context) -> str:
    """The parent if it has an INSTRUCTION, or else the best candidate that has one."""
    sources = [context.parent, *(each.source for each in context.standings)]
    plain = _PLAIN if context.task.corpus is None else _PLAIN_WITH_CORPUS
    return next((source for source in sources if _instruction_node(source)), plain)


def _instruction_node(source: str) -> ast.Constant | None:
    """The string that a program assigns to INSTRUCTION, if it does."""
    for statement in syntax.parse(source).body:
        match statement:
            case ast.Assign([ast.Name("INSTRUCTION")], ast.Constant(str()) as constant):
                return constant
    return None
