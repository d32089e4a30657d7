"""Recipes: revisions that code writes, with no model.

`adapt` starts with the portfolio's. The scripted teacher of `collect` writes those too, and short
recipes for Reasoning Gym. The latter use only what the brief prompt shows, so a proposer can learn
them.
"""

import json
import re
from collections.abc import Sequence

from harness_jax.chat import Completion
from harness_jax.harness.report import shown_failures
from harness_jax.harness.seeds import SEED
from harness_jax.harness.trial import Trial
from harness_jax.revise import portfolio
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Proposal
from harness_jax.settings import Settings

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


def portfolio_responses(context: Context, settings: Settings) -> dict[str, str]:
    """The portfolio's responses, by the recipe's name."""
    if context.task.corpus is not None:
        return _WITH_CORPUS
    return portfolio.recipes(context, settings.description)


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
        recipes |= portfolio_responses(context, settings)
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
