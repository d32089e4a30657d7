"""Harnesses that wire helpers into the solver's loop, and some that only look as if they did."""

PRELUDE = r'''
import re

HELPERS = """
def count_legs(animals):
    return sum({"dog": 4, "hen": 2}[name] * n for name, n in animals.items())
"""
SYSTEM = "Write Python. count_legs(animals) is already defined. Finish with ANSWER: <number>."
TURNS = 4

def solve(model, question):
    messages = [{"role": "user", "content": question}]
    for _ in range(TURNS):
        reply = model(messages, system=SYSTEM)
        block = re.search(r"```python\n(.*?)```", reply, re.S)
        if not block:
            break
        output = model.python(HELPERS + block.group(1))
        messages.append({"role": "assistant", "content": reply})
        messages.append({"role": "user", "content": f"It printed: {output}"})
    return reply.split("ANSWER:")[-1].strip()
'''

TABLE = r"""
import json, math, re

def gcd(a, b):
    return math.gcd(a, b)

TOOLS = {"gcd": gcd}
PROMPT = 'Call a tool with {"tool": "gcd", "args": [4, 6]}, or end with ANSWER: x.\n'

def solve(model, question):
    transcript = PROMPT + question
    for turn in range(5):
        reply = model(transcript)
        if "ANSWER:" in reply:
            return reply.split("ANSWER:")[1].strip()
        try:
            call = json.loads(re.search(r"\{.*\}", reply).group())
            result = TOOLS[call["tool"]](*call["args"])
        except Exception:
            result = "That was no valid call."
        transcript += f"\n{reply}\nResult: {result}\n"
    return ""
"""

GETSOURCE = r'''
import inspect

def digit_sum(n):
    """The sum of the digits of n."""
    return sum(map(int, str(n)))

def solve(model, question):
    library = "\n".join(inspect.getsource(f) for f in [digit_sum])
    prompt = f"These are defined:\n{library}\n{question}\nReply with code, or DONE and the answer."
    while not (reply := model(prompt)).startswith("DONE"):
        prompt += reply + "\nOutput: " + model.python(library + reply)
    return reply[4:].strip()
'''

WRAPPED_PRELUDE = r'''
import textwrap

def ask(llm, history):
    return llm(history, system="You have GRID, and can use `bfs` for distances. Write code.")

def run(llm, rows, code):
    setup = textwrap.dedent(f"""
        GRID = {rows!r}
        def bfs(start):
            seen, queue = {{start: 0}}, [start]
            for cell in queue:
                seen.setdefault(cell + 1, seen[cell] + 1)
            return seen
    """)
    return llm.python("\n".join([setup, code]))[:2000]

def solve(model, question):
    history, turns = [dict(role="user", content=question)], 0
    while turns < 5:
        turns += 1
        text = ask(model, history)
        if "```" not in text:
            return text
        seen = run(model, question.splitlines(), text.split("```")[1])
        history = history + [dict(role="assistant", content=text), dict(role="user", content=seen)]
    return ""
'''

KEYWORD = r"""
import re

def calculate(expression):
    return eval(expression, {"__builtins__": {}})

def solve(model, question):
    notes = []
    for _ in range(6):
        reply = model("Write CALC: <expression> to compute.\n" + question + "\n".join(notes))
        wanted = re.search(r"\bCALC: (.*)", reply)
        if wanted is None:
            return reply.split()[-1]
        notes.append("%s = %s" % (wanted[1], calculate(wanted[1])))
    return "0"
"""

IF_CHAIN = r"""
def flip(grid): return grid[::-1]
def turn(grid): return list(zip(*grid))

def dispatch(command, grid):
    if command == "flip":
        return flip(grid)
    elif command == "turn":
        return turn(grid)
    return grid

def solve(model, question):
    grid = question.splitlines()[1:]
    for _ in range(8):
        command = model(f"{grid}\nSay flip, turn or stop.").strip()
        if command == "stop":
            break
        grid = dispatch(command, grid)
    return str(grid)
"""

CLASSES = r"""
class Board:
    def __init__(self, text):
        self.rows = text.splitlines()

    def cell(self, r, c):
        return self.rows[int(r)][int(c)]

class Agent:
    def __init__(self, model, board):
        self.model, self.board, self.log = model, board, []

    def step(self):
        reply = self.model("Say `cell R C` to look, or `done X`.\n" + "\n".join(self.log))
        name, *args = reply.split()
        if name == "done":
            return args[0]
        self.log.append(str(getattr(self.board, name)(*args)))

def solve(model, question):
    agent = Agent(model, Board(question))
    for _ in range(9):
        if answer := agent.step():
            return answer
    return ""
"""

REGISTRY = r"""
TOOLS = {}

def tool(function):
    TOOLS[function.__name__] = function
    return function

@tool
def is_prime(n):
    "Whether n is prime."
    return all(n % d for d in range(2, n))

def solve(model, question):
    menu = "\n".join(f"{f.__name__}: {f.__doc__}" for f in TOOLS.values())
    chat = [{"role": "user", "content": f"{menu}\n{question}"}]
    while len(chat) < 9:
        reply = model(chat)
        if reply.startswith("="):
            return reply[1:]
        chat += [{"role": "user", "content": repr(eval(reply, dict(TOOLS)))}]
    return ""
"""

IN_PROCESS = r"""
import contextlib, functools, io

def solve(model, question):
    def neighbours(r, c):
        return [(r + 1, c), (r, c + 1)]

    ask = functools.partial(model, system="Your code may call neighbours(r, c).")
    for _ in range(3):
        code, buffer = ask(question), io.StringIO()
        with contextlib.redirect_stdout(buffer):
            exec(code, {"neighbours": neighbours})
        question += buffer.getvalue()
    return model(question)
"""

MATCH = r"""
def solve(model, question):
    tools, seen = {"add": lambda a, b: int(a) + int(b)}, ""
    for _ in range(3):
        match model(f"{question} Commands: {', '.join(tools)}. {seen}").split():
            case [name, a, b] if name in tools:
                seen += str(tools.get(name)(a, b))
            case [answer]:
                return answer
"""

VERIFIER = r"""
import re

def check_answer(question, answer):
    return "" if sorted(answer) == sorted(question) else f"{answer} uses other letters."

def solve(model, question):
    prompt = question + "\nSolve it, check your work, and end with ANSWER: <word>."
    for _ in range(3):
        if found := re.search(r"ANSWER: (\w+)", model(prompt)):
            if not (problem := check_answer(question, found[1])):
                return found[1]
            prompt += problem
    return ""
"""

EXTRACTOR = r"""
import re

def extract_code(reply):
    return re.findall(r"```python(.*?)```", reply, re.S)[-1]

def run_python(model, code):
    return model.python("import math\n" + code)

def solve(model, question):
    prompt = f"{question}\nExtract the numbers, write python code and I will run it."
    for _ in range(3):
        reply = model(prompt)
        if "```python" in reply:
            prompt += run_python(model, extract_code(reply))
    return reply
"""

PREPROCESSOR = r"""
def row_sums(question):
    return [sum(map(int, line.split())) for line in question.splitlines()]

def solve(model, question):
    votes = []
    for _ in range(5):
        votes.append(model(f"{question}\nrow_sums(grid) gives {row_sums(question)}."))
    return max(votes, key=votes.count)
"""

HANOI = r"""
import re

def validate_moves(moves):
    return [f"Disk {disk} stays put." for disk, start, end in moves if start == end]

def solve(model, question):
    prompt = question + " One on each line: Move disk X from Y to Z"
    for _ in range(3):
        reply = model(prompt)
        if moves := re.findall(r"Move disk (\d+) from (\d) to (\d)", reply):
            if not (problems := validate_moves(moves)):
                break
            prompt += f"Wrong: {problems}"
    return reply
"""

CONFIRMER = r"""
def parse_number(text):
    return text.split()[-1]

def solve(model, question):
    prompt = question + " End with number: N"
    for _ in range(2):
        reply = model(prompt)
        if "number:" in reply:
            prompt += f"You said {parse_number(reply)}. Sure?"
    return reply
"""

CLASS_ATTRIBUTES = r"""
class Loop:
    HELPERS = "def shortest_path(g): return len(g) + 1\n"
    NAMES = "shortest_path(g)"
    SYSTEM: str = f"You may call {NAMES}."

    def go(self, model, question):
        for _ in range(4):
            question += model.python(self.HELPERS + model(question, system=Loop.SYSTEM))
        return question

def solve(model, question):
    return Loop().go(model, question)
"""

DEFAULTS = r"""
HELPERS = "def shortest_path(g): return len(g) + 1\n"

def execute(model, code, prelude=HELPERS):
    return model.python(prelude + code)

def solve(model, question, *, system="You may call shortest_path(g)."):
    for _ in range(4):
        question += execute(model, model(question, system=system))
    return question
"""

NAMESPACE = r"""
import contextlib, io

HELPERS = "def shortest_path(g): return len(g) + 1\n"

def solve(model, question):
    names, others = {}, {}
    exec(HELPERS, names)
    for _ in range(4):
        code, buffer = model(question, system="You may call shortest_path(g)."), io.StringIO()
        with contextlib.redirect_stdout(buffer):
            exec(code, names)
        question += buffer.getvalue()
    return question
"""

POSITIVE = {
    "prelude": PRELUDE,
    "table": TABLE,
    "getsource": GETSOURCE,
    "wrapped prelude": WRAPPED_PRELUDE,
    "keyword": KEYWORD,
    "if-chain": IF_CHAIN,
    "classes": CLASSES,
    "registry": REGISTRY,
    "in process": IN_PROCESS,
    "match": MATCH,
    "class attributes": CLASS_ATTRIBUTES,
    "defaults": DEFAULTS,
    "namespace": NAMESPACE,
    "call-shaped command": KEYWORD.replace("CALC: <expression>", "calc(1)").replace("CALC", "calc"),
}
NEGATIVE = {
    "verifier": VERIFIER,
    "extractor": EXTRACTOR,
    "preprocessor": PREPROCESSOR,
    "hanoi": HANOI,
    "hanoi in capitals": HANOI.replace("Move disk", "MOVE disk"),
    "confirmer": CONFIRMER,
    "confirmer by another name": CONFIRMER.replace("parse_number", "last_number"),
}
