"""The solvers, behind one loopback server that stores every reply of the real models.

A solver's name is MODEL, or MODEL/TASK/FORM/X/Y for one whose replies come in a format. The model
`ideal` is a script that knows the gold answers.
"""

import json
import string
from collections.abc import Mapping
from typing import Any

from experiments.adapt.proxy import Proxy
from experiments.adapt.server import Json, digest
from experiments.proposer import protocol
from experiments.proposer.tasks import Task


class Solvers:
    def __init__(self, models: Mapping[str, Proxy], tasks: Mapping[str, Task]) -> None:
        self._models, self._tasks = models, tasks

    def answer(self, request: Json) -> tuple[int, bytes]:
        """A format wraps only free text. A schema or a prefill overrides it."""
        model, *rest = request["model"].split("/")
        last, task = request["messages"][-1], self._tasks[rest[0]] if rest else None
        free = last["role"] == "user" and "response_format" not in request
        asked = [row for row in task.rows if row[0] in last["content"]] if task and free else []
        if model == "ideal" and asked:
            message = {"role": "assistant", "content": max(asked, key=lambda row: len(row[0]))[1]}
            reply: Json = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        else:
            real = self._models.get(model, self._models["135m"])
            status, body = real.answer(request | {"model": real.name})
            if status != 200:
                return status, body
            reply = json.loads(body)
        if task and asked and rest[1:]:
            message = reply["choices"][0]["message"]
            message["content"] = _formatted(message["content"].strip(), task, last, *rest[1:])
        return 200, json.dumps(reply).encode()


def _formatted(reply: str, task: Task, question: Json, form: str, x: str, y: str) -> str:
    others = sorted({answer for _, answer in task.rows if answer.casefold() != reply.casefold()})
    other = others[int(digest(question), 16) % len(others)]
    template = protocol.FORMS[form].replace("X", x).replace("Y", y)
    return _Formatter().format(template, a=" ".join(reply.split()), b=other)


class _Formatter(string.Formatter):
    def convert_field(self, value: Any, conversion: str | None) -> Any:
        return json.dumps(value) if conversion == "j" else value
