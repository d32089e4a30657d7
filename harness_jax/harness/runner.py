"""Runs a harness on questions, each trial in its own confined process, and grades the answers."""

import asyncio
import contextlib
import copy
import functools
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from harness_jax.chat import LanguageModel, Sampling, stable_hash
from harness_jax.concurrency import AsyncLruCache, map_concurrently
from harness_jax.errors import (
    BadRequestError,
    BudgetExceeded,
    EndpointDownError,
    InputError,
    RefusedError,
    UnavailableError,
    retry_faults,
)
from harness_jax.harness import inside
from harness_jax.harness.classify import Provenance
from harness_jax.harness.examples import ExampleStore, View
from harness_jax.harness.inside import Entry
from harness_jax.harness.meter import CachedSolver, Meter, Retriever, TrialLimitError, run_confined
from harness_jax.harness.source import entry_name
from harness_jax.harness.tools import NO_TOOLS, UserTools
from harness_jax.harness.trial import Outcome, Trial
from harness_jax.runs.progress import TRIALS
from harness_jax.sandbox import wire
from harness_jax.sandbox.pool import Sandbox
from harness_jax.sandbox.process import Result
from harness_jax.settings import Settings, TrialLimits
from harness_jax.tasks.rows import splits_of
from harness_jax.tasks.task import Corpus, Question, StartingPoint, Task

_KEPT_TRIALS = 2048
_FITTED_KB = 8 << 10  # Of what `model.examples.fit` returns, in Base64.

_REHEARSAL_SECONDS = 3  # A harness that computes for longer is given the benefit of the doubt.
_REHEARSAL_ROWS = 50  # For `model.examples.fit`.


class InProcess:
    """Runs a trusted harness unconfined. It is loaded once, and each trial runs on a thread."""

    def __init__(self, source: str, entry: Entry, threads: int) -> None:
        self._module = f"harness_{id(self):x}"
        try:
            self._function = inside.load(source, entry, self._module)
        except Exception as error:
            raise InputError(f"The harness does not load: {error!r}") from error
        self._entry, self._threads = entry, ThreadPoolExecutor(threads, "harness")

    async def trial(self, question: str, meter: Meter) -> Result:
        """Runs one trial. As in the sandbox, an error of the `meter` ends it, even if caught."""
        loop = asyncio.get_running_loop()
        faults: list[BaseException] = []

        def ask(request: Any) -> Any:
            request = wire.decode(wire.encode(request))  # As from a sandbox: tuples are lists.
            if not faults:
                try:
                    return asyncio.run_coroutine_threadsafe(meter.serve(request), loop).result()
                except BaseException as error:
                    faults.append(error)
            raise faults[0]

        answer = functools.partial(inside.answer, self._function, ask, self._entry, question)
        try:
            result = await loop.run_in_executor(self._threads, _result, answer)
        except asyncio.CancelledError as error:
            faults.append(error)  # The thread ends at its next request.
            raise
        if faults:
            raise faults[0]
        return result

    async def fit(self, name: str, rows: list[tuple[str, str]]) -> Result:
        """Serves `model.examples.fit` in this process, which hashes strings as trials do."""

        def run() -> str:
            return inside.fitted(getattr(sys.modules[self._module], name), rows)

        return await asyncio.to_thread(_result, run)  # The trials' threads may all wait for it.

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _result(function: Callable[[], str]) -> Result:
    try:
        return Result("ok", function())
    except Exception as error:
        return Result("error", detail=f"{type(error).__name__}: {error}")


class TrialRunner:
    """Runs and grades trials, and caches them.

    `sampling` holds the solver's defaults, which a harness may override call by call. `examples`
    gives a task's labelled rows, or is those rows. `own_solvers` pairs tasks with solvers that
    replace `solver` for them. With `in_process`, every trial runs that harness, unconfined.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        solver: LanguageModel | None,
        sampling: Sampling,
        limits: TrialLimits = TrialLimits(),  # noqa: B008 (it is frozen)
        *,
        seed: int = 0,
        share_replies: bool = True,
        tools: UserTools = NO_TOOLS,
        examples: ExampleStore | Callable[[Task], ExampleStore] | None = None,
        in_process: InProcess | None = None,
        own_solvers: Sequence[tuple[Task, LanguageModel]] = (),
    ):
        self.tools, self._examples, self._in_process = tools, examples, in_process
        self._examples_by_task: dict[int, tuple[Task, ExampleStore]] = {}
        self._sandbox, self._limits = sandbox, limits
        self._seed, self._share_replies = seed, share_replies
        self._model, self._own_solvers, self._sampling = solver, own_solvers, sampling
        self._load_errors = AsyncLruCache[str | None](_KEPT_TRIALS)
        self.forget()

    def forget(self) -> None:
        """Drops the cached trials and replies. Call it when the solver changes."""
        models = [self._model, *(model for _, model in self._own_solvers)]
        self._solvers = {
            id(model): CachedSolver(model, self._sampling, self._share_replies)
            for model in models
            if model is not None
        }
        self._trials = AsyncLruCache[tuple[Task, Trial]](_KEPT_TRIALS)

    def with_solver(self, solver: LanguageModel) -> "TrialRunner":
        other = copy.copy(self)
        other._model = solver
        other.forget()
        return other

    def own_solver(self, task: Task | None) -> LanguageModel | None:
        """The solver of this task alone, if it has one."""
        return next((model for each, model in self._own_solvers if each is task), None)

    def examples(self, task: Task | None) -> ExampleStore | None:
        """The labelled rows behind `model.examples` for this task, made once for its splits."""
        if not callable(self._examples):
            return self._examples
        assert task is not None
        if (key := id(splits_of(task) or task)) not in self._examples_by_task:
            self._examples_by_task[key] = task, self._examples(task)
        return self._examples_by_task[key][1]

    async def load_error(self, source: str, task: Task) -> str | None:
        """Why `source` is no harness for `task`, or None if it is. Its top level runs, confined."""
        entry = entry_name(task)

        async def load() -> str | None:
            result = await run_confined(self._sandbox, self._limits, "check", source, entry)
            return None if result.outcome == "ok" else result.detail

        return await self._load_errors.get(stable_hash(source, entry), lambda: retry_faults(load))

    async def trials(
        self,
        source: str,
        task: Task,
        questions: Sequence[Question],
        solver_seed: int,
        on_trial: Callable[[Trial], None] | None = None,
    ) -> list[Trial]:
        """One trial for each question, in order.

        `solver_seed` seeds the solver's sampling. Harnesses that share it get comparable scores.
        """
        # Once the endpoint is down or the budget is spent, no further trial starts.
        down: list[EndpointDownError] = []
        over: list[BudgetExceeded] = []
        asked = Counter[str]()

        async def execute(question: Question, solver_seed: int) -> tuple[Task, Trial]:
            if over:
                raise over[0]
            if down:
                raise EndpointDownError(str(down[0]))
            key = self._trial_key(source, question, solver_seed)
            # The cache key has `id(task)`. Caching the task too stops that id from being reused.
            with TRIALS:
                return task, await retry_faults(lambda: self._graded(source, task, question, key))

        async def run(question: Question) -> Trial | None:
            repeat = 0 if self._share_replies else asked[question.text]
            asked[question.text] += 1
            seed = stable_hash(solver_seed, repeat) if repeat else solver_seed
            supporting = [str(passage) for passage in question.supporting]
            key = stable_hash(source, id(task), question.text, question.expected, supporting, seed)
            try:
                _, trial = await self._trials.get(key, lambda: execute(question, seed))
            except BudgetExceeded as error:  # Trials that have paid for their replies still finish.
                over.append(error)
                return None
            except UnavailableError as error:
                if isinstance(error, EndpointDownError):
                    down.append(error)
                trial = Trial(
                    question.text, question.expected, None, None, "unavailable", str(error)
                )
            if on_trial:
                on_trial(trial)
            return trial

        trials = await map_concurrently(self._sandbox.max_live, run, questions)
        if over:
            raise over[0]
        return [each for each in trials if each]

    async def answer(
        self, source: str, question: str, corpus: Corpus | None = None, solver_seed: int = 0
    ) -> Trial:
        """One trial that nobody grades, so its score is 0. An outage is raised."""
        asked = Question(question, None)
        key = self._trial_key(source, asked, solver_seed)
        return await retry_faults(lambda: self._ungraded(source, None, corpus, asked, key))

    def _trial_key(self, source: str, question: Question, solver_seed: int) -> int:
        """The seed of everything random in one trial."""
        harness = None if self._share_replies else source
        return stable_hash(self._seed, solver_seed, question.text, harness)

    async def _graded(self, source: str, task: Task, question: Question, key: int) -> Trial:
        """Runs one trial, and grades its answer if it gave one."""
        trial = await self._ungraded(source, task, task.corpus, question, key)
        if trial.answer is None:
            return trial
        try:
            grade = await task.grade(self._sandbox, question, trial.answer)
        except RefusedError as error:
            return replace(trial, outcome="refused", detail=str(error), refusal=str(error))
        return replace(
            trial,
            score=grade.score,
            detail=grade.feedback,
            grader_fault=grade.fault,
            fields=grade.fields,
        )

    async def _ungraded(
        self, source: str, task: Task | None, corpus: Corpus | None, question: Question, key: int
    ) -> Trial:
        """Runs one trial, with a `Meter` to serve its requests. Its score is left at 0."""
        entry, limits = "solve" if corpus is None else "run", self._limits
        retriever = Retriever(corpus, limits.passages)
        provenance = Provenance(source, question.text)

        def view() -> View:
            if examples := self.examples(task):
                return examples.seen_by(question)
            raise BadRequestError("there are no labelled rows here, so model.examples is empty")

        fit = functools.partial(self._fit, source)
        solver = self._solvers.get(id(self.own_solver(task) or self._model))
        meter = Meter(
            self._sandbox, solver, retriever, view, fit, self.tools, provenance, limits, key
        )

        def record(outcome: Outcome, detail: str = "", answer: str | None = None) -> Trial:
            found, missed = retriever.found_and_missed(question.supporting)
            trial = Trial(question.text, question.expected, answer, 0.0, outcome, detail)
            refusal = str(meter.refusal or "")
            return replace(trial, calls=meter.calls, found=found, missed=missed, refusal=refusal)

        try:
            if self._in_process:
                result = await self._in_process.trial(question.text, meter)
            else:
                args = source, entry, question.text, key
                result = await run_confined(
                    self._sandbox, limits, "trial", *args, serve=meter.serve
                )
        except TrialLimitError as error:
            return record("budget", str(error))
        if result.outcome == "error" and isinstance(meter.refusal, RefusedError):
            return record("refused", str(meter.refusal))
        if result.outcome != "ok":
            return record(result.outcome, result.detail)
        if not isinstance(result.value, str):  # A harness could bypass the check in `inside.py`.
            return record("error", f"{entry} must return a string")
        return record("ok", answer=result.value)

    async def _fit(self, source: str, name: str, view: View) -> Result:
        """Runs a harness's function on labelled rows, in a process that sees no question.

        The value is a pickle, which only that harness's own trials may load.
        """
        room = 1 if view.part else 2  # What passed on a part of the rows must pass on all.
        limits = _fit_limits(self._limits, room)

        async def fit(rows: list[tuple[str, str]]) -> Result:
            if self._in_process:
                return await self._in_process.fit(name, rows)
            return await run_confined(self._sandbox, limits, "fit", source, name, rows)

        return await view.fitted(stable_hash(source, name), fit)


def _fit_limits(trial: TrialLimits, room: int = 1) -> TrialLimits:
    """The limits of `model.examples.fit`, which has `room` times a trial's time and memory."""
    seconds, memory_mb = room * trial.seconds, room * trial.memory_mb
    return replace(trial, seconds=seconds, memory_mb=memory_mb, output_kb=room * _FITTED_KB)


@dataclass(frozen=True)
class Rehearsal:
    """What a trial with a fake solver showed."""

    error: str  # The exception that ended it, if one did.
    requests: tuple[dict[str, Any], ...]  # The harness's calls of the model.


async def rehearse(start: StartingPoint, sandbox: Sandbox, settings: Settings) -> Rehearsal:
    """Runs one trial with a fake solver that always gives the gold answer. No tool is called."""
    task, limits = start.task, settings.trial
    question = task.sample("feedback", 1, settings.seed)[0]
    gold = question.expected or "0"
    requests: list[dict[str, Any]] = []
    most = limits.model_calls + limits.python_calls + limits.tool_calls + limits.retrievals
    most += limits.example_calls

    async def serve(request: Any) -> dict[str, Any]:
        requests.append(request := request if isinstance(request, dict) else {})
        if len(requests) > most:
            raise TrialLimitError
        match request:
            case {"kind": "retrieve"} if task.corpus is not None:
                return {"value": list(map(str, await task.corpus.search(question.text, 5)))}
            case {"kind": "examples", "name": "fit"}:
                few = task.sample("feedback", _REHEARSAL_ROWS, settings.seed)
                rows = [(row.text, row.expected or "0") for row in few]
                args = start.harness, str(request.get("function")), rows
                fit = await run_confined(sandbox, _fit_limits(limits), "fit", *args)
                return {"value": fit.value} if fit.outcome == "ok" else {"error": fit.detail}
            case {"kind": "examples"}:
                values = {"labels": [gold], "predict": [(gold, 0.0)]}
                return {"value": values.get(str(request.get("name")), [(question.text, gold, 0.0)])}
        return {"value": gold}

    error = ""
    with contextlib.suppress(TrialLimitError):
        args = start.harness, entry_name(task), question.text, 0
        brief = replace(limits, seconds=min(limits.seconds, _REHEARSAL_SECONDS))
        result = await run_confined(sandbox, brief, "trial", *args, serve=serve)
        error = result.detail if result.outcome == "error" else ""
    asked = [request for request in requests if request.get("kind") == "model"]
    return Rehearsal(error, tuple(asked[: limits.model_calls]))
