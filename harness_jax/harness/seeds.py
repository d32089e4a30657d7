"""The harnesses that revision starts from, and the baseline that it is compared with."""

import json

from harness_jax.harness.template import Template
from harness_jax.tasks.task import Task

SEED = """\
def solve(model, question):
    reply = model(question + "\\nEnd with the answer alone on the last line.")
    return reply.strip().split("\\n")[-1]
"""

TAGGED_SEED = r"""import re

REQUEST = "\nEnd with the answer alone between <answer> and </answer>. It may have several lines."


def solve(model, question):
    reply = model(question + REQUEST)
    answer = reply.rpartition("<answer>")[2].partition("</answer>")[0].strip()
    return re.sub(r"\A```\w*\n|\n```\Z", "", answer)
"""

TAGGED_RETRIEVING_SEED = r"""import re

REQUEST = "\nEnd with the answer alone between <answer> and </answer>. It may have several lines."


def run(model, retrieve, question):
    reply = model("\n\n".join([*retrieve(question, k=5), question + REQUEST]))
    answer = reply.rpartition("<answer>")[2].partition("</answer>")[0].strip()
    return re.sub(r"\A```\w*\n|\n```\Z", "", answer)
"""

TWO_HOP_SEED = r"""EXAMPLE = [
    {"role": "user", "content": "Notes: Ibsen was born in Skien.\nQuestion: Where was Ibsen born?"},
    {"role": "assistant", "content": "Skien"},
]


def summarise(model, question, passages):
    task = "In two sentences, summarise what the passages say that helps to answer the question."
    return model("\n\n".join([task, *passages, f"Question: {question}"])).strip()


def run(model, retrieve, question):
    first = summarise(model, question, retrieve(question, k=5))
    second = summarise(model, question, retrieve(f"{question} {first}", k=5))
    request = {"role": "user", "content": f"Notes: {first}\n{second}\nQuestion: {question}"}
    reply = model([*EXAMPLE, request], system="Reply with the answer alone, in a few words.")
    return reply.strip().split("\n")[0]
"""

TOOL_LOOP = r'''import re

TURNS = 5
SYSTEM = """Solve the problem. You may use Python: write one ```python block and stop, and you will
be shown what it prints. Each block runs afresh, with the standard library, numpy and sympy.
When you are sure, write no code, and put the answer between <answer> and </answer>, exactly in
the form that the problem asks for. It may have several lines."""
LAST_CALL = "Write no more code. Give your final answer between <answer> and </answer>."
ANSWER = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.S)
CODE = re.compile(r"```(?:python3?|py)[ \t]*\n(.*?)```", re.S | re.I)


def solve(model, question):
    messages, ran = [{"role": "user", "content": question}], []
    for turn in range(1, TURNS + 1):
        reply = model(messages, system=SYSTEM)
        code = "\n".join(CODE.findall(ANSWER.sub("", reply)))
        if code and code not in ran:  # An answer beside new code is only a guess at its output.
            ran.append(code)
            output = model.python(code).strip() or "Nothing was printed."
            if len(output) > 4000:
                output = output[:2000] + "\n[...]\n" + output[-2000:]
            feedback = f"Output:\n{output}" + (f"\n\n{LAST_CALL}" if turn == TURNS else "")
        elif ANSWER.search(reply):
            return extract(reply)
        else:
            feedback = LAST_CALL
        messages.append({"role": "assistant", "content": reply})
        messages.append({"role": "user", "content": feedback})
        if feedback == LAST_CALL:
            break
    return extract(model(messages, system=SYSTEM))


def extract(reply):
    answers = ANSWER.findall(reply) or [reply.rpartition("<answer>")[2]]
    return re.sub(r"\A```\w*\n|\n```\Z", "", answers[-1].strip())
'''
"""The paper's fixed baseline: up to five turns of Python execution."""


ONE_LINE_SEEDS = {TAGGED_SEED: SEED, TAGGED_RETRIEVING_SEED: TWO_HOP_SEED}
"""For each seed that reads tags, the one that takes a line of the reply."""


def seed_harness(task: Task) -> str:
    """The harness that a task starts from. Its text holds nothing of any one row."""
    if fields := getattr(task, "answer_fields", ()):
        request = f"\nReply with only a JSON object with the keys {json.dumps(fields)}."
        return Template("", ("", "question", request)).harness((), task.corpus is not None)
    if getattr(task, "multiline", False):
        return TAGGED_SEED if task.corpus is None else TAGGED_RETRIEVING_SEED
    return SEED if task.corpus is None else TWO_HOP_SEED
