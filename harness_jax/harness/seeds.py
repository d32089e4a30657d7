"""The harnesses that revision starts from, and the baseline that it is compared with."""

from harness_jax.tasks.task import Task

SEED = """\
def solve(model, question):
    reply = model(question + "\\nEnd with the answer alone on the last line.")
    return reply.strip().split("\\n")[-1]
"""

TWO_HOP_SEED = """\
def summarise(model, question, passages):
    context = "\\n".join(passages)
    return model(
        f"Passages:\\n{context}\\n\\nQuestion: {question}\\n\\n"
        "In two sentences, summarise the facts in the passages that bear on the question."
    ).strip()


def run(model, retrieve, question):
    first = summarise(model, question, retrieve(question, k=5))
    second = summarise(model, question, retrieve(f"{question} {first}", k=5))
    reply = model(
        f"Notes:\\n{first}\\n{second}\\n\\nQuestion: {question}\\n\\n"
        "Reply with the answer alone: a name, a date, a number, a few words, yes or no."
    )
    return reply.strip().split("\\n")[0]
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


def seed_harness(task: Task) -> str:
    return SEED if task.corpus is None else TWO_HOP_SEED
