"""The harnesses that are revised: working ones, and the faults that break them."""

import re
from collections.abc import Callable

from harness_jax.harness.seeds import SEED

# These send the solver the same request, so they share its stored replies.
FEW_SHOT = (
    """\
def solve(model, question):
    chat = []
    for row in model.examples.nearest(question, k=4)[::-1]:
        chat.append({"role": "user", "content": row.question})
        chat.append({"role": "assistant", "content": row.answer})
    chat.append({"role": "user", "content": question})
    reply = model(chat)
    return reply.strip()
""",
    """\
def solve(model, question):
    messages = [{"role": "user", "content": question}]
    for row in model.examples.nearest(question, k=4):
        messages.insert(0, {"role": "assistant", "content": row.answer})
        messages.insert(0, {"role": "user", "content": row.question})
    text = model(messages)
    return text.strip()
""",
    """\
def turn(role, content):
    return {"role": role, "content": content}


def solve(model, question):
    shots = []
    for row in reversed(model.examples.nearest(question, k=4)):
        shots += [turn("user", row.question), turn("assistant", row.answer)]
    answer = model([*shots, turn("user", question)])
    return answer.strip()
""",
)
MORE_FEW_SHOT = (  # For the third corpus. Their request is the same too.
    """\
def solve(model, question):
    history = [
        {"role": role, "content": content}
        for row in model.examples.nearest(question, k=4)[::-1]
        for role, content in [("user", row.question), ("assistant", row.answer)]
    ]
    output = model(history + [{"role": "user", "content": question}])
    return output.strip()
""",
    """\
def solve(model, question):
    similar = model.examples.nearest(question, k=4)
    prompt = []
    for row in reversed(similar):  # The closest comes last.
        prompt.append(dict(role="user", content=row.question))
        prompt.append(dict(role="assistant", content=row.answer))
    prompt.append(dict(role="user", content=question))
    said = model(prompt)
    return said.strip()
""",
)

SEEDS = (
    SEED,
    """\
def solve(model, question):
    reply = model(question)
    return reply.strip()
""",
    """\
def solve(model, question):
    answer = model(question, system="Reply with the answer alone.")
    return answer.strip()
""",
)

CLASSIFIER = """\
def solve(model, question):
    ranked = model.examples.predict(question)
    answer = ranked[0][0]
    return answer.strip()
"""

PROGRAMS = {  # Each is right on every question of its Reasoning Gym family.
    "products": """\
import math, re


def solve(model, question):
    numbers = re.findall(r"\\d+", question)
    answer = str(math.prod(map(int, numbers)))
    return answer.strip()
""",
    "gcd": """\
import math, re


def solve(model, question):
    numbers = [int(n) for n in re.findall(r"\\d+", question)]
    text = str(math.gcd(*numbers))
    return text.strip()
""",
    "spell_backward": """\
def solve(model, question):
    word = question.split(":")[-1].strip()
    reply = word[::-1]
    return reply.strip()
""",
}

# Each fault is a pattern with its replacement. It applies to the parents that have the pattern.
_RETURN = r"return (\w+)\.strip\(\)"
_CALL = r"= model\((.*)\)\n"
_OPPOSITE = {"question": "row.answer", "answer": "row.question"}
FAULTS: dict[str, dict[str, tuple[str, str | Callable[[re.Match[str]], str]]]] = {
    "training": {
        "missing import": (_RETURN, r'return re.sub(r"\\s+", " ", \1).strip()'),
        "import removed": (r"import math, re", "import re"),
        "misspelt name": (_RETURN, r"return \1s.strip()"),
        "returns a list": (_RETURN, r"return \1.split()"),
        "answer cut short": (_RETURN, r"return \1.strip()[:1]"),
        "unknown method": (_RETURN, r"return \1.trim()"),
        "parsed as JSON": (_RETURN, r'import json\n    return json.loads(\1)["answer"]'),
        "one token": (_CALL, r"= model(\1, max_tokens=1)\n"),
        "unknown argument": (_CALL, r"= model(\1, top_n=1)\n"),
        "unknown attribute": (r"row\.question", "row.text"),
        "unknown function": (r"examples\.(nearest|predict)", "examples.search"),
        "unknown role": (r'"assistant"', '"bot"'),
        "constant": (_RETURN, 'return "unknown"'),
    },
    "more": {
        "unknown helper": (_RETURN, r"return clean(\1)"),
        "added to a number": (_RETURN, r"return \1.strip() + 1"),
        "its length": (_RETURN, r"return len(\1)"),
        "start cut off": (_RETURN, r"return \1.strip()[4:]"),
        "the question": (_RETURN, "return question"),
        "not an object": (_RETURN, r"return \1.text"),
        "unknown key": (r'"content":', '"text":'),
        "missing argument": (r"nearest\(question, ", "nearest("),
        "not iterable": (r"model\.examples\.nearest\(question, k=4\)", "model.examples"),
        "unknown field": (r"row\.answer", "row.label"),
        "misspelt row": (r"for row in", "for rows in"),
        "unknown method of model": (r"= model\(", "= model.generate("),
        "stops at once": (_CALL, r'= model(\1, stop=list("aeiouAEIOU0123456789"))\n'),
    },
    "third": {  # Most are in the middle of the program.
        "misspelt examples": (r"model\.examples", "model.example"),
        "examples without model": (r"model\.examples", "examples"),
        "misspelt question": (r"nearest\(question", "nearest(query"),
        "nearest to the model": (r"nearest\(question", "nearest(model"),
        "row unpacked": (r"for row in", "for row, a, b, c in"),
        "field called": (r"row\.question", "row.question()"),
        "similarity as content": (r"row\.answer", "row.similarity"),
        "unknown method of list": (r"\.(append|insert)\(", ".push("),
        "tuple for list": (r"= \[\]", "= ()"),
        "role in capitals": (r'"user"', '"USER"'),
        "role renamed": (r'"role":', '"speaker":'),
        "unknown variable": (_CALL, r"= model(conversation)\n"),
        "model not used": (_CALL, r"= llm(\1)\n"),
        "no prompt": (_CALL, r"= model()\n"),
        "reply as an object": (_CALL, r"= model(\1).choices[0]\n"),
        "missing module": (r"(def solve.*\n)", r"\1    import nltk\n"),
        "not written": (r"(def solve.*\n)", r"\1    raise NotImplementedError\n"),
        "too many calls": (_CALL, r"= max(model(\1) for _ in range(9))\n"),
        "empty answers": (r"row\.answer", '""'),
        "constant answers": (r"row\.answer", '"I do not know."'),
        "answers as lengths": (r"row\.answer", "str(len(row.answer) * 1000)"),
        "refusing prefill": (_CALL, r'= model(\1, prefill="Sorry, I", max_tokens=4)\n'),
        "reply cleared": (_CALL, r"= model(\1)[:0]\n"),
        "letters spaced": (_CALL, r'= "~".join(model(\1))\n'),
    },
    "validation": {
        "method not called": (_RETURN, r"return \1.strip"),
        "row as a dict": (r"row\.answer", 'row["answer"]'),
        "answer reversed": (_RETURN, r"return \1.strip()[::-1]"),
    },
    "test": {
        "no return": (_RETURN, r"\1.strip()"),
        "index out of range": (_RETURN, r'return \1.split("Answer:")[1]'),
        "k as text": (r"k=4", 'k="4"'),
        "examples swapped": (r"row\.(question|answer)", lambda m: _OPPOSITE[m[1]]),
    },
    "second test": {  # Written after the first attempt, and before the second's training.
        "arguments swapped": (r"solve\(model, question\)", "solve(question, model)"),
        "question in quotes": (r'("content": |turn\("user", )question', r'\1"question"'),
        "parsed as a number": (_RETURN, r"return str(int(\1, 2))"),
        "failed assertion": (r"(    return \w+\.strip)", r"    assert not question\n\1"),
    },
}
