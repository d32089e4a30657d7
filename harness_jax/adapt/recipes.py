"""The scripted teacher: five fixed revision recipes, and no model.

A recipe sees only what the proposer's prompt shows, so that a proposer can learn to write it.
"""

import json

from harness_jax.adapt.prompt import Context
from harness_jax.adapt.reviser import Proposal
from harness_jax.chat import Completion
from harness_jax.harness.report import shown_failures
from harness_jax.harness.seeds import SEED
from harness_jax.settings import ReportSettings, Settings

_INTERPRETER = """\
The solver miscalculates. Let it write Python, and run that.
```python
def solve(model, question):
    chat = [
        {"role": "user", "content": "Compute: 12 * 7 - 3 ="},
        {"role": "assistant", "content": "print(12 * 7 - 3)"},
        {"role": "user", "content": "Find the GCD of 8, 20."},
        {"role": "assistant", "content": "print(gcd(8, 20))"},
        {"role": "user", "content": question},
    ]
    code = model(chat, system="Reply in Python.", prefill="print(", stop="\\n")
    return model.python("from math import *\\nprint(" + code).strip()
```"""

_WORKED_EXAMPLES = """\
Answers have the wrong form. Show worked examples.
```python
EXAMPLES = [
{examples}]

def solve(model, question):
    chat = []
    for q, a in EXAMPLES:
        chat += [{{"role": "user", "content": q}}, {{"role": "assistant", "content": a}}]
    chat.append({{"role": "user", "content": question}})
    return model(chat, stop="\\n", max_tokens=12).strip()
```"""

_VOTING = """\
One reply is unreliable. Vote over three short ones.
```python
def solve(model, question):
    votes = []
    for _ in range(3):
        reply = model(question, prefill="The answer is", temperature=0.5, max_tokens=8)
        votes.append((reply.split() or [""])[0].strip(".,:"))
    return max(votes, key=votes.count)
```"""

_LAST_NUMBER = """\
The last line is a sentence. Extract its last number.
<<<<<<< SEARCH
    return reply.strip().split("\\n")[-1]
=======
    import re
    return (re.findall(r"-?\\d+(?:\\.\\d+)?", reply) or [""])[-1]
>>>>>>> REPLACE"""

_SHORT_ANSWER = """\
Replies ramble. Prefill the answer's opening.
<<<<<<< SEARCH
    reply = model(question + "\\nEnd with the answer alone on the last line.")
=======
    reply = model(question, prefill="The answer is", stop=[".", ",", "\\n"], max_tokens=12)
>>>>>>> REPLACE"""


def proposals(context: Context, settings: Settings) -> list[Proposal]:
    """The recipes, as if a model had written them."""
    prompt, texts = context.messages(settings), responses(context, settings.report).values()
    return [Proposal(prompt, Completion(text, "stop", 0, 0)) for text in texts]


def responses(context: Context, report: ReportSettings) -> dict[str, str]:
    """The response of each recipe that suits this context."""
    recipes = {"interpreter": _INTERPRETER, "voting": _VOTING}
    if context.parent == SEED:
        recipes |= {"last number": _LAST_NUMBER, "short answer": _SHORT_ANSWER}
    examples = [
        f"    ({_literal(trial.question.strip())}, {_literal(trial.expected)}),\n"
        for trial in shown_failures(context.feedback, report)
        if trial.expected and len(trial.question.strip()) <= report.question_chars
    ]
    if examples:
        recipes["worked examples"] = _WORKED_EXAMPLES.format(examples="".join(examples))
    return recipes


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
