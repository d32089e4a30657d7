"""The recipes that are fixed texts. Each is as short as it can be: a small model must write it."""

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

EDITS_OF_THE_SEED = {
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

WORKED_EXAMPLES = r"""Answers have the wrong form. Show worked examples.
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

WITH_CORPUS = {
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
