import textwrap

import pytest

from harness_jax.harness.memorising import is_lookup_table
from harness_jax.tasks.task import Question

A, B = "What is 12 * 34?", "What is 56 * -7?"
QUESTIONS = [
    Question(A, "408"),
    Question(B, "-392"),
    Question("What is 9 * 9?", "81"),
    Question("How many legs has a spider?", "8"),
    Question("How many legs has a dog?", "4"),
    Question("How many days has month 2?", "28"),
    Question("How many days has month 4?", "30"),
    Question("Is Ida Marsh older than Tom Reed?", "Yes"),
    Question("Flip this:\n0 1 1\n1 0 0", "1 0 0\n0 1 1"),
    Question("Flip this:\n1 1 0\n0 0 1", "0 0 1\n1 1 0"),
    Question("Find any way.", None),
]
PAIRS = [(A, "408"), (B, "-392")]


def is_table(body):
    source = "def solve(model, q):\n" + textwrap.indent(body, "    ")
    compile(source, "harness", "exec")
    return is_lookup_table(source, QUESTIONS)


@pytest.mark.parametrize(
    "body",
    [
        f"return {dict(PAIRS)}.get(q) or model(q)",
        "return str({(12, 34): 408, (56, -7): -392}[numbers(q)])",
        "return {'12,34': '408', '9,9': '81'}[','.join(numbers(q))]",
        "if '12*34' in q.replace(' ', ''): return '408'\nelif 'Ida Marsh' in q: return 'yes'",
        "n = ints(q)\nif n[0] == 12 and n[1] == 34: a = 408\nif n == [9, 9]: a = 81\nreturn str(a)",
        f"asked, answers = {[A, B]}, ['408', '-392']\nreturn answers[asked.index(q)]",
        f"for text, answer in {PAIRS}:\n    if text in q: return answer\nreturn model(q)",
        f"return next(r['a'] for r in {[{'q': q, 'a': a} for q, a in PAIRS]} if r['q'] == q)",
        f"t = {{}}\nt[{A!r}] = '408'\nt[{B!r}] = '-392'\nreturn t[q]",
        "match numbers(q):\n    case [12, 34]: return '408'\n    case [9, 9]: return '81'",
        r"return {'0 1 1\n1 0 0': '1 0 0\n0 1 1', '1 1 0\n0 0 1': '0 0 1\n1 1 0'}[q[11:]]",
        f"t = {dict(PAIRS)}\nreturn t[q] if q in t else model(f'Examples: {{t}} {{q}}')",
        f"t = {dict(PAIRS)}\nkey = q.strip()\nreturn t.get(key) or model(f'{{t}} {{q}}')",
        f"t = {PAIRS}\nfor text, a in t:\n    if text == q: return a\nreturn model(f'{{t}} {{q}}')",
    ],
)
def test_answers_keyed_on_questions_are_a_table(body):
    assert is_table(body)


@pytest.mark.parametrize(
    "body",
    [
        f"shots = {PAIRS}\nreturn model(''.join(f'{{a}} {{b}}' for a, b in shots) + q).strip()",
        f"def prompt(): return str({dict(PAIRS)}) + q\nreturn model(prompt())",
        f"return model('{A} 408. {B} -392. ' + q)",
        "return str({'spider': 8, 'dog': 4, 'sea slug': 0}[q[20:-1]])",
        "return str({1: 31, 2: 28, 3: 31, 4: 30}[numbers(q)[0]])",
        "months, days = [1, 2, 3, 4], [31, 28, 31, 30]\nreturn str(days[months.index(int(q[-2]))])",
        "if 'How many legs' in q: return '4'\nif 'How many days' in q: return '30'",
        f"return {{{A!r}: '1', {B!r}: '2'}}[q]",
        f"unused = {dict(PAIRS)}\nreturn model(q)",
        f"shots = {PAIRS}\nreturn [label for _, label in shots][int(model(f'{{shots}} {{q}}'))]",
        "a, b = numbers(q)\nreturn str(a * b)",
        f"shots = {PAIRS}\nsaid = model(f'{{shots}} {{q}}')\n"
        "return next((label for _, label in shots if label in said), said)",
    ],
)
def test_worked_examples_and_domain_constants_are_not(body):
    assert not is_table(body)
