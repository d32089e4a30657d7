"""Recipes: revisions that code writes, with no model.

`adapt` starts with the portfolio's. The scripted teacher of `collect` writes those too, and short
recipes for Reasoning Gym. The latter use only what the brief prompt shows, so a proposer can learn
them.
"""

import json
import re
import statistics
import string
from collections.abc import Sequence

from harness_jax.chat import Completion
from harness_jax.harness.examples import ExampleStore
from harness_jax.harness.report import shown_failures
from harness_jax.harness.seeds import SEED, literal, seed_harness
from harness_jax.harness.trial import Trial
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Proposal
from harness_jax.settings import Settings
from harness_jax.tasks.graders.numeric import as_number, final_answer

_SHOWN_CHARS = 4000  # Of the examples in one prompt, which decides how many there are.
_LISTED_LABELS = 100

# The portfolio. Each recipe is a response, in which `portfolio_responses` fills in every $name.
_CHAT = """

def chat(rows, question):
    messages = []
    for row in reversed(rows):  # The most similar comes last.
        messages.append({"role": "user", "content": row.question})
        messages.append({"role": "assistant", "content": row.answer})
    return [*messages, {"role": "user", "content": question}]

"""

_REASON = r"""

def reason(model, question, temperature):
    prompt = f"{question}\nLet's think step by step."
    reply = model(prompt, system=INSTRUCTION, temperature=temperature)
    numbers = re.findall(r"-?\d[\d,]*(?:\.\d+)?(?:/\d+)?", reply)
    return numbers[-1].replace(",", "") if numbers else reply.strip()

"""

_FOR_LABELS = {
    "classifier": """A linear classifier of the rows needs no call.
```python
def solve(model, question):
    label, _ = model.examples.predict(question)[0]
    return label
```""",
    "classifier, then solver": """\
Trust the classifier where it is sure, and let the solver choose where it is not.
```python
INSTRUCTION = $instruction
K = $shots
SURE = 0.8
$chat
def solve(model, question):
    ranked = model.examples.predict(question)
    if ranked[0][1] >= SURE:
        return ranked[0][0]
    labels = [label for label, _ in ranked[:3]]
    rows = [row for row in model.examples.nearest(question, k=50) if row.answer in labels]
    return model.choose(chat(rows[:K], question), labels, system=INSTRUCTION)
```""",
    "nearest examples": """Show the most similar rows, and let the solver choose among their labels.
```python
INSTRUCTION = $instruction
K = $shots
$chat
def solve(model, question):
    rows = model.examples.nearest(question, k=K)
    labels = [row.answer for row in rows] or model.examples.labels
    return model.choose(chat(rows, question), labels, system=INSTRUCTION)
```""",
}

_FOR_FEW_LABELS = {
    "labels and examples": r"""List the labels, and show the most similar rows.
```python
INSTRUCTION = $instruction
K = $shots
$chat
def solve(model, question):
    rows, labels = model.examples.nearest(question, k=K), model.examples.labels
    system = f"{INSTRUCTION}\nThe labels are: {'; '.join(labels)}"
    return model.choose(chat(rows, question), labels, system=system)
```""",
    "label list": r"""List the labels.
```python
INSTRUCTION = $instruction


def solve(model, question):
    labels = model.examples.labels
    system = f"{INSTRUCTION}\nThe labels are: {'; '.join(labels)}"
    return model.choose(question, labels, system=system)
```""",
    "reasoning": r"""Let the solver reason, and then choose a label.
```python
INSTRUCTION = $instruction


def solve(model, question):
    labels = model.examples.labels
    system = f"{INSTRUCTION}\nThe labels are: {'; '.join(labels)}"
    messages = [{"role": "user", "content": f"{question}\n\nThink it through briefly."}]
    thought = model(messages, system=system, temperature=0)
    messages.append({"role": "assistant", "content": thought})
    messages.append({"role": "user", "content": "So which is the answer?"})
    return model.choose(messages, labels, system=system)
```""",
}

_FOR_ROWS = {
    "nearest answer": """The most similar row's answer needs no call.
```python
def solve(model, question):
    rows = model.examples.nearest(question, k=1)
    return rows[0].answer if rows else ""
```""",
    "nearest examples": """\
Show the most similar rows, so that the solver sees the form of an answer.
```python
INSTRUCTION = $instruction
K = $shots
MAX_TOKENS = $max_tokens
$chat
def solve(model, question):
    messages = chat(model.examples.nearest(question, k=K), question)
    return model(messages, system=INSTRUCTION, temperature=0, max_tokens=MAX_TOKENS).strip()
```""",
}

_SCHEMA = """Show the most similar rows, and hold the reply to a JSON schema.
```python
INSTRUCTION = $instruction
K = $shots
SCHEMA = $schema
$chat
def solve(model, question):
    messages = chat(model.examples.nearest(question, k=K), question)
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
    return model(messages, system=INSTRUCTION, temperature=0, response_format=form).strip()
```"""

_FOR_NUMBERS = {
    "reasoning": """Reason, and take the last number.
```python
import re

INSTRUCTION = $instruction
$reason
def solve(model, question):
    return reason(model, question, temperature=0)
```""",
    "reasoning with voting": """Reason three times, and vote.
```python
import re

INSTRUCTION = $instruction
$reason
def solve(model, question):
    votes = [reason(model, question, temperature) for temperature in (0, 0.7, 0.7)]
    return max(votes, key=votes.count)
```""",
}

_REASON_THEN_EXTRACT = r"""Reason, and then ask for the answer alone.
```python
INSTRUCTION = $instruction


def solve(model, question):
    messages = [{"role": "user", "content": f"{question}\nLet's think step by step."}]
    thought = model(messages, system=INSTRUCTION, temperature=0)
    messages.append({"role": "assistant", "content": thought})
    messages.append({"role": "user", "content": "Now give the final answer alone."})
    return model(messages, system=INSTRUCTION, temperature=0).strip()
```"""

_WRITE_CODE = r"""Let the solver write Python, and run it.
```python
import re

INSTRUCTION = $instruction
SHOWN = [
    {"role": "user", "content": "A crate has 6 rows of 8 jars, and 5 break. How many are left?"},
    {"role": "assistant", "content": "```python\njars = 6 * 8\nprint(jars - 5)\n```"},
    {"role": "user", "content": "Give the initials of: Rapid Eye Movement"},
    {"role": "assistant", "content": "```python\nwords = 'Rapid Eye Movement'.split()\n"
     "print(''.join(word[0] for word in words))\n```"},
]


def solve(model, question):
    system = f"{INSTRUCTION}\nReply with a short Python program that prints the answer alone."
    reply = model([*SHOWN, {"role": "user", "content": question}], system=system, temperature=0)
    code = re.search(r"```(?:python)?\n(.*?)(?:```|$)", reply, re.DOTALL)
    return model.python(code[1] if code else reply).strip()
```"""

# These keep the user's own harness whole, and call it as `own_harness`.
_OWN_WITH_EXAMPLES = r"""Give each call of the starting harness the most similar rows.
```python
$own
EXAMPLES_SHOWN = $shots


def solve(model, question):
    rows = model.examples.nearest(question, k=EXAMPLES_SHOWN)
    shown = "".join(f"{row.question}\nAnswer: {row.answer}\n\n" for row in reversed(rows))

    def with_examples(prompt, *, system=None, **options):
        system = f"{system or ''}\n\nExamples:\n\n{shown}".strip()
        return model(prompt, system=system, **options)

    return own_harness(with_examples, question)
```"""

_OWN_IF_DOUBTFUL = """Ask the starting harness only where the classifier is not sure.
```python
$own
SURE_OF_CLASSIFIER = 0.8


def solve(model, question):
    label, probability = model.examples.predict(question)[0]
    if probability >= SURE_OF_CLASSIFIER:
        return label
    answer = own_harness(model, question).casefold()
    named = [each for each in model.examples.labels if each.casefold() in answer]
    return max(named, key=len, default=label)
```"""

_OWN_AND_VOTE = """Run the starting harness three times, and vote.
```python
$own


def solve(model, question):
    votes = [own_harness(model, question).strip() for _ in range(3)]
    return max(votes, key=votes.count)
```"""

# The scripted teacher's further recipes.
PROGRAMS = {
    "interpreter": r"""The solver miscalculates. Let it write Python, and run that.
```python
def solve(model, question):
    chat = [
        {"role": "user", "content": "Compute: 12 * 7 - 3 ="},
        {"role": "assistant", "content": "print(12 * 7 - 3)"},
        {"role": "user", "content": "Find the GCD of 8, 20."},
        {"role": "assistant", "content": "print(gcd(8, 20))"},
        {"role": "user", "content": question},
    ]
    code = model(chat, system="Reply in Python.", prefill="print(", stop="\n")
    return model.python("from math import *\nprint(" + code).strip()
```""",
    "voting": r"""One reply is unreliable. Vote over three short ones.
```python
def solve(model, question):
    votes = []
    for _ in range(3):
        reply = model(question, prefill="The answer is", temperature=0.5, max_tokens=8)
        votes.append((reply.split() or [""])[0].strip(".,:"))
    return max(votes, key=votes.count)
```""",
    "focus": r"""Other facts distract the solver. Show it the one that matches.
```python
def solve(model, question):
    *facts, ask = question.split("?")[0].split(".")
    fact = max(facts, key=lambda f: len(set(f.split()) & set(ask.split())))
    return model(f"{fact}.{ask}?", max_tokens=6).split()[0]
```""",
    "calculator": r"""Calculate the question's expression in code.
```python
import re, sympy

def solve(model, question):
    found = re.findall(r"[-(\d][-+*/^(). \dxyz]*[)\d]", question)
    return str(sympy.expand(max(found, key=len)))
```""",
    "equation": r"""Solve the question's equation in code.
```python
import re, sympy

def solve(model, question):
    left, right = re.search(r":\s*(.+) = (.+)", question).groups()
    roots = sympy.real_roots(f"{left} - ({right})")
    return ", ".join(f"{float(x):g}" for x in set(roots))
```""",
    "reverse": r"""Reverse the question's items in code.
```python
def solve(model, question):
    text = question.split(":")[-1].strip()
    return ", ".join(text.split(", ")[::-1]) if "," in text else text[::-1]
```""",
    "sort": r"""Sort the question's items in code.
```python
def solve(model, question):
    ask, text = question.strip().split("\n")[-1].rsplit(": ", 1)
    return ", ".join(sorted(text.split(", "), reverse="descending" in ask))
```""",
}

_EDITS_OF_THE_SEED = {
    "last number": r"""The last line is a sentence. Extract its last number.
<<<<<<< SEARCH
    return reply.strip().split("\n")[-1]
=======
    import re
    return (re.findall(r"-?\d+(?:\.\d+)?", reply) or [""])[-1]
>>>>>>> REPLACE""",
    "short answer": r"""Replies ramble. Prefill the answer's opening.
<<<<<<< SEARCH
    reply = model(question + "\nEnd with the answer alone on the last line.")
=======
    reply = model(question, prefill="The answer is", stop=[".", ",", "\n"], max_tokens=12)
>>>>>>> REPLACE""",
}

_WORKED_EXAMPLES = r"""Answers have the wrong form. Show worked examples.
```python
EXAMPLES = [
{examples}]

def solve(model, question):
    chat = []
    for q, a in EXAMPLES:
        chat += [{{"role": "user", "content": q}}, {{"role": "assistant", "content": a}}]
    chat.append({{"role": "user", "content": question}})
    return model(chat, stop="\n", max_tokens=12).strip()
```"""

_WITH_CORPUS = {
    "five passages": r"""Summaries lose the answer. Read the passages themselves.
```python
def run(model, retrieve, question):
    text = "\n".join(retrieve(question, k=5))
    return model(f"{text}\n{question}", prefill="In one word:", stop=".", max_tokens=4)
```""",
    "best passage": r"""One passage holds the answer. Read only that.
```python
def run(model, retrieve, question):
    text = retrieve(question, k=1)[0]
    return model(f"{text}\n{question}", prefill="In one word:", stop=".", max_tokens=4)
```""",
    "second hop": r"""Two passages are needed. Follow the first to the second.
```python
def run(model, retrieve, question):
    first = retrieve(question, k=1)[0]
    text = [p for p in retrieve(first.split()[-1], k=2) if p != first][0]
    return model(f"{text}\n{question}", prefill="In one word:", stop=".", max_tokens=4)
```""",
}

_MISSING_MODULE = re.compile(r"NameError: name '(re|math|json|sympy|numpy)'")
_FIRST_DEFINITION = re.compile(r"^def .*", re.MULTILINE)
_TIGHT_LIMIT = re.compile(r"max_tokens=[123]\b")
_ALTERED_ANSWER = re.compile(r"^    return (?!answer$).*\banswer\b.*", re.MULTILINE)


def portfolio_responses(context: Context, description: str) -> dict[str, str]:
    """The response of each recipe that suits the task, by name, the most promising first.

    `description` is the user's.
    """
    if context.task.corpus is not None:
        return _WITH_CORPUS
    examples = context.examples if context.examples and context.examples.rows else None
    fields = getattr(context.task, "answer_fields", ())
    answers = examples.answers if examples else [t.expected or "" for t in context.feedback]
    longest = max((len(answer.encode(errors="replace")) for answer in answers), default=0)
    values = {
        "instruction": literal(description or _instruction(context)),
        "shots": examples and _shots(examples),
        "max_tokens": min(longest + 24, 4096),
        "own": f"{context.parent.rstrip()}\n\n\nown_harness = solve",
        "chat": _CHAT,
        "reason": _REASON,
    }
    if examples and examples.labels:
        found = _FOR_LABELS | (_FOR_FEW_LABELS if len(examples.labels) <= _LISTED_LABELS else {})
    elif fields and examples:
        found = _FOR_ROWS | {"schema": _SCHEMA}
        values["schema"] = _schema(fields, answers)
    elif fields:
        found = {}
    else:
        numeric = answers and all(as_number(final_answer(each)) is not None for each in answers)
        reasoning = _FOR_NUMBERS if numeric else {"reasoning": _REASON_THEN_EXTRACT}
        found = (_FOR_ROWS if examples else {}) | reasoning | {"code": _WRITE_CODE}
    if context.parent != seed_harness(context.task) and "own_harness" not in context.parent:
        if examples and not re.search(r"model\.\w", context.parent):  # The wrapper has no `choose`.
            found["own with examples"] = _OWN_WITH_EXAMPLES
        if examples and examples.labels:
            found["classifier, then own"] = _OWN_IF_DOUBTFUL
        found["own with voting"] = _OWN_AND_VOTE
    return {name: string.Template(text).safe_substitute(values) for name, text in found.items()}


def _instruction(context: Context) -> str:
    """The solver's instruction, for a task without a description."""
    if context.examples and context.examples.labels:
        return "Give each message its label."
    if fields := getattr(context.task, "answer_fields", ()):
        return f"Reply with a JSON object with the keys {json.dumps(fields)}."
    return "Answer the question."


def _shots(examples: ExampleStore) -> int:
    """How many examples a prompt shows, from 2 to 8."""
    sizes = [len(row.text) + len(row.expected or "") for row in examples.rows]
    return min(max(round(_SHOWN_CHARS / statistics.fmean(sizes) / 2), 2), 8)


def _schema(fields: Sequence[str], answers: Sequence[str]) -> str:
    """The answers' JSON schema. A field is text if it is in every row, and else any value."""
    golds = [json.loads(answer, strict=False) for answer in answers]
    kinds = {
        name: {"type": "string"} if all(isinstance(g.get(name), str) for g in golds) else {}
        for name in fields
    }
    schema = {"type": "object", "properties": kinds, "required": list(fields)}
    return json.dumps(schema, ensure_ascii=False)


def scripted_proposals(context: Context, settings: Settings) -> list[Proposal]:
    """The scripted teacher's responses, as if a model had written them."""
    prompt, written = context.messages(settings), scripted_responses(context, settings).values()
    return [Proposal(prompt, Completion(text, "stop", 0, 0)) for text in written]


def scripted_responses(context: Context, settings: Settings) -> dict[str, str]:
    """The response of each recipe that can be written for this context, useful or not.

    Fixes come first, so that a whole program which is the same counts as their duplicate.
    """
    report = settings.report
    failures = shown_failures(context.feedback, report)
    recipes = _fixes(context.parent, failures)
    if settings.portfolio:
        recipes |= portfolio_responses(context, settings.description)
    if context.task.corpus is not None:
        return recipes | _WITH_CORPUS
    recipes |= PROGRAMS | (_EDITS_OF_THE_SEED if context.parent == SEED else {})
    examples = [
        f"    ({_literal(trial.question.strip())}, {_literal(trial.expected)}),\n"
        for trial in failures
        if trial.expected and len(trial.question.strip()) <= report.question_chars
    ]
    if examples:
        recipes["worked examples"] = _WORKED_EXAMPLES.format(examples="".join(examples))
    return recipes


def _fixes(parent: str, failures: Sequence[Trial]) -> dict[str, str]:
    """Edits for three common faults, by name, if the parent or its failures show them."""
    fixes = {}
    missing = _MISSING_MODULE.search("\n".join(trial.detail for trial in failures))
    if missing and (line := _FIRST_DEFINITION.search(parent)):
        fixed = f"import {missing[1]}\n{line[0]}"
        fixes["mend a crash"] = _edit("It crashes. Import the module.", line[0], fixed)
    cut_off = any(call.cut_off for trial in failures for call in trial.calls)
    if cut_off and (limit := _TIGHT_LIMIT.search(parent)):
        diagnosis = "Replies are cut off. Allow more tokens."
        fixes["mend a cut-off reply"] = _edit(diagnosis, limit[0], "max_tokens=24")
    if line := _ALTERED_ANSWER.search(parent):
        diagnosis = "The answer is spoilt at the end. Return it as it is."
        fixes["mend the extraction"] = _edit(diagnosis, line[0], "    return answer")
    return fixes


def _edit(diagnosis: str, old: str, new: str) -> str:
    return f"{diagnosis}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
