"""`adapt` on 30 sums (6 feedback, 12 scoring, 12 held-out), with scripted models on one server."""

import json
import re

from tests.commands import write_sums
from tests.mock_endpoint import serve

CALCULATOR = "def solve(model, question):\n    return str(eval(question))\n"
PAPER = ("--config.portfolio=false", "--config.halving=false", "--config.revision.prompt=brief")


def adapt_command(tmp_path, search=PAPER):
    task = write_sums(tmp_path / "sums.jsonl")
    return lambda server, *flags: [
        *("adapt", f"--task={task}", f"--workdir={tmp_path / 'run'}", "--candidates=2"),
        *search,
        *(f"--solver=solver@{server.url}", f"--proposer=proposer@{server.url}", *flags),
    ]


def program(source):
    return f"A diagnosis.\n```python\n{source}```"


def asking(wish, calls=1):
    """A response whose harness asks the solver that many times."""
    ask = f"[model(f'{wish} {{n}}: ' + question) for n in range({calls})][-1]"
    return program(f"def solve(model, question):\n    return {ask}\n")


def careful_solver(request):
    """Right only when asked to take care."""
    prompt = request["messages"][-1]["content"]
    terms = re.search(r"(\d+)\+(\d+)", prompt)
    return str(int(terms[1]) + int(terms[2])) if "Careful" in prompt else "no idea"


def models(propose, solve=lambda request: "no idea"):
    return serve(lambda request: (propose if request["model"] == "proposer" else solve)(request))


def sent(server, role):
    return [json.dumps(each) for each in server.requests if each["model"] == role]


def prompts(server):
    return [json.dumps(each["messages"]) for each in server.requests if each["model"] == "proposer"]
