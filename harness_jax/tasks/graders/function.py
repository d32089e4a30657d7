"""The user's own `grade(answer, item)`: from a file, which runs confined, or as a Python object."""

import asyncio
import concurrent.futures
import copy
import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness_jax.errors import InputError
from harness_jax.formats.table import cell_text, column_key
from harness_jax.sandbox.pool import Sandbox
from harness_jax.sandbox.process import Result
from harness_jax.tasks.graders.confined import to_grade
from harness_jax.tasks.script import ScriptFile
from harness_jax.tasks.script_grader import read_verdict
from harness_jax.tasks.task import Grade, Question

SECONDS = 60.0  # For a Python object, which may wait for a service.
_ADVICE = "Use no files, network or modules of your own there: put what it needs in a column."


class OwnFunction:
    """Grades with a Python callable, in this process."""

    rule = "The task's own function scores the answer."

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            inspect.signature(function).bind("answer", "item")
        except TypeError:
            name = getattr(function, "__name__", "grade")
            raise InputError(f"The grader must be a function {name}(answer, item).") from None

    def check(self, gold: str) -> None:
        """Any text will do."""

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        """Grades on a daemon thread, which is left behind if it takes too long."""
        result: concurrent.futures.Future[Result] = concurrent.futures.Future()
        result.set_running_or_notify_cancel()
        item = _item(question)
        threading.Thread(
            target=lambda: result.set_result(self._call(answer, item)), daemon=True
        ).start()
        try:
            return to_grade(await asyncio.wait_for(asyncio.wrap_future(result), SECONDS))
        except TimeoutError:
            return to_grade(Result("timeout", detail=f"ran for more than {SECONDS:g} s"))

    def _call(self, answer: str, item: dict[str, Any]) -> Result:
        try:
            verdict = self._function(answer, item)
            verdict = asyncio.run(verdict) if inspect.iscoroutine(verdict) else verdict
            return Result("ok", read_verdict(verdict))
        except BaseException as error:
            return Result("error", detail=f"{type(error).__name__}: {error}")


class FileFunction(OwnFunction):
    """Grades with a function in a file, in the sandbox."""

    def __init__(self, path: Path, name: str) -> None:
        self._file = ScriptFile(path, f"{name}(answer, item)", name, _ADVICE)
        super().__init__(getattr(self._file.module, name, None))  # type: ignore[arg-type]

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        return await self._file.grade(sandbox, question, answer, _item(question))


def _item(question: Question) -> dict[str, Any]:
    """The row, by its headers and by their plain forms. Cells are text in every format."""
    row = {name: _cell(value) for name, value in question.item["row"].items()}
    answers = list(question.item["answers"])
    own = {"question": question.text, "answer": question.expected, "answers": answers}
    return own | {column_key(name): value for name, value in row.items()} | row


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return copy.deepcopy(value)
    return str(value) if isinstance(value, str) else cell_text(value)
