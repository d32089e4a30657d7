"""A saved harness as a function, for the user's own service."""

import asyncio
import contextlib
import itertools
import os
import secrets
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self, cast

from harness_jax.adapt.scored import Columns, find_run, scored_columns, scored_settings
from harness_jax.api.function_model import CALLERS_LOOP
from harness_jax.api.functions import Functions, Keywords, Model, PathLike, public
from harness_jax.api.service import Service
from harness_jax.commands.models import dated_tokenizers, is_local, open_models
from harness_jax.commands.resources import check_loads, check_tools, make_runner, make_sandbox
from harness_jax.commands.starts import saved_examples
from harness_jax.errors import HarnessError, InputError
from harness_jax.harness.runner import InProcess
from harness_jax.harness.source import entry_name, read_harness
from harness_jax.harness.tools import UserTools
from harness_jax.harness.trial import Trial, refused_if_cut_off
from harness_jax.settings import Settings
from harness_jax.tasks.task import StartingPoint, Task

_Answer = Callable[[str], Awaitable[Trial]]


class Harness:
    """A function from a question to its answer, which any number of threads may call at once.

    A call raises `HarnessError` if the harness fails, and `UnavailableError` if its solver does.
    """

    def __init__(self, service: Service[_Answer], columns: Columns) -> None:
        """Private: use `load_harness`."""
        self._service, self._columns = service, columns
        # At exit there is nothing to do, since the sandbox ends with its socket.
        weakref.finalize(self, service.close, wait=False).atexit = False  # type: ignore[misc]

    def __call__(self, question: str | Mapping[str, Any]) -> str:
        """A task with several input columns takes a mapping of them, in any order."""
        return _answer_of(self.trace(question))

    async def acall(self, question: str | Mapping[str, Any]) -> str:
        """The same, leaving the caller's event loop free. Cancelling it ends the trial."""
        return _answer_of(await self.atrace(question))

    def trace(self, question: str | Mapping[str, Any]) -> Trial:
        """The answer with its calls and tokens. A failure is in `outcome`, and is not raised."""
        text = self._columns.question(question)
        return self._service.call(lambda answer: answer(text))

    async def atrace(self, question: str | Mapping[str, Any]) -> Trial:
        """`trace`, leaving the caller's event loop free."""
        text, loop = self._columns.question(question), asyncio.get_running_loop()

        def ask(answer: _Answer) -> Awaitable[Trial]:
            CALLERS_LOOP.set(loop)
            return answer(text)

        return await asyncio.wrap_future(self._service.submit(ask))

    def close(self) -> None:
        """Ends its processes and connections. Calls under way raise `UnavailableError`."""
        self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)


@public
def load_harness(
    path: PathLike,
    solver: Model | None = None,
    *,
    corpus: PathLike | None = None,
    examples: PathLike | None = None,
    in_process: bool = False,
    tools: PathLike | Functions | None = None,
    solver_key_variable: str | None = None,
    trial_timeout: float | None = None,
    unconfined: bool | None = None,
    seed: int | None = None,
    config: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Harness:
    """The harness in a file, or in the workdir of `adapt`. The keywords are flags of `run`.

    One from a workdir runs with the settings and the columns that it was scored with.
    Each call runs it in a fresh confined process, within the limits of a trial. With
    `in_process` it runs in yours instead, with all your rights: read it first.
    """
    given = {
        "harness": path,
        "solver": solver,
        "corpus": corpus,
        "examples": examples,
        "tools": tools,
        "solver_key_variable": solver_key_variable,
        "trial_timeout": trial_timeout,
        "unconfined": unconfined,
        "seed": seed,
        "config": config,
        "overrides": overrides,
    }
    keywords = Keywords("run", given)
    settings = scored_settings(keywords.config)
    start, run_folder = _read(settings), find_run(settings.harness)
    columns = scored_columns(run_folder) if run_folder else Columns()
    own_tools, pid = keywords.tools(settings), os.getpid()
    service = Service(lambda: _open(keywords, settings, start, own_tools, in_process, pid))
    return Harness(service, columns)


def _read(settings: Settings) -> StartingPoint:
    corpus = None
    if settings.corpus:
        from harness_jax.tasks.retrieval import open_corpus

        corpus = open_corpus(Path(settings.corpus).expanduser(), settings.index_folder)
    task = cast(Task, SimpleNamespace(corpus=corpus))  # It has no questions, and needs no more.
    return StartingPoint(task, read_harness(settings.harness, task))


def _answer_of(trial: Trial) -> str:
    if trial.answer is None:
        raise HarnessError(trial.outcome, trial.detail)
    return trial.answer


@contextlib.asynccontextmanager
async def _open(
    keywords: Keywords,
    settings: Settings,
    start: StartingPoint,
    tools: UserTools | None,
    in_process: bool,
    loaded_by: int,
) -> AsyncIterator[_Answer]:
    """What one process needs to answer. It may be a fork of the process `loaded_by`."""
    found, forked = keywords.models(settings, "solver"), os.getpid() != loaded_by
    repeatable = keywords.config.sets("seed") and not forked
    draws = itertools.count(0 if repeatable else secrets.randbits(62))
    if forked and any(map(is_local, found.values())):
        raise InputError("JAX does not survive a fork. Load a local solver after forking.")
    sandbox, own, examples = make_sandbox(settings), None, saved_examples(start, settings)
    settings = replace(settings, use_examples=bool(examples))  # They were saved beside the harness.
    check_tools(start, settings, tools)
    async with contextlib.AsyncExitStack() as stack:
        if in_process:  # The sandbox then starts only if `model.python` needs it.
            own = InProcess(start.harness, entry_name(start.task), sandbox.max_live)
            stack.callback(own.close)
            stack.push_async_exit(sandbox)
        else:
            await check_loads([start], await stack.enter_async_context(sandbox), settings)
        for tokenizer in dated_tokenizers(found):
            tokenizer.date = None  # A service outlives the day that it began on.
        models = await stack.enter_async_context(open_models(found, settings))

        async def answer(question: str) -> Trial:
            # A runner keeps its replies, so each call has its own.
            runner = make_runner(sandbox, models.get("solver"), settings, tools, examples, own)
            trial = await runner.answer(start.harness, question, start.task.corpus, next(draws))
            return refused_if_cut_off(trial)

        yield answer
