"""Our end of a trial: checks a harness's requests, and serves them within the trial's limits."""

import asyncio
import contextlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import astuple, replace
from typing import Any

from harness_jax.chat import Completion, LanguageModel, Message, Sampling, stable_hash, valid_text
from harness_jax.concurrency import AsyncLruCache
from harness_jax.errors import BadRequestError, InputError, UnavailableError
from harness_jax.harness.classify import Provenance
from harness_jax.harness.examples import View
from harness_jax.harness.report import excerpt
from harness_jax.harness.tools import UserTools
from harness_jax.harness.trial import Call
from harness_jax.sandbox.limits import Limits
from harness_jax.sandbox.pool import Sandbox
from harness_jax.sandbox.process import Result, Serve
from harness_jax.settings import TrialLimits
from harness_jax.tasks.graders.choice import nearest_label
from harness_jax.tasks.task import Corpus, Passage

_ROLES = ("system", "user", "assistant")
_MAX_TEMPERATURE = 100
_MAX_STOPS = 16
_MAX_OPTIONS = 1000
_AROUND_OPTION = 32  # Tokens, for the JSON that an endpoint writes.
_KEPT_REPLIES = 8192
_TITLE_CHARS = 80
_MOST_EXAMPLES = 1000  # That one call of `nearest` returns.
_EXAMPLES_SHOWN = 5  # Of its rows, or of the labels of `predict`, in a trace.
_EARLIER_CHARS = 1500

_Request = dict[str, Any]  # As the harness sent it, so nothing in it can be trusted.
_Served = tuple[Call, Any]  # The record, and what the harness gets: a value, or an error.


class TrialLimitError(Exception):
    """A trial has passed one of its limits, which gives it the outcome `budget`.

    It is raised outside the sandbox, so no harness can catch it.
    """


class CachedSolver:
    """The solver, with a seed for each call, and a cache of replies that trials share."""

    def __init__(self, model: LanguageModel, defaults: Sampling, share_replies: bool):
        self.defaults = defaults
        self._model = model
        self._replies = AsyncLruCache[Completion](_KEPT_REPLIES) if share_replies else None

    async def complete(
        self, trial_key: int, messages: Sequence[Message], sampling: Sampling, repeat: int
    ) -> Completion:
        """The reply. `repeat` counts this trial's earlier equal calls, so that votes differ."""
        if sampling.temperature == 0:
            repeat = 0
        settings = sampling.identity()
        del settings["max_prompt_tokens"]  # A limit does not change the seed.
        if not sampling.response_format:
            del settings["response_format"]  # So that stored runs keep their seeds.
        key = stable_hash(trial_key, self._model.name, messages, settings, repeat)

        async def complete() -> Completion:
            reply = await self._model.complete(messages, replace(sampling, key=key))
            # Both are large, and a trial asks only whether there was any reasoning.
            return replace(reply, reasoning=reply.reasoning.strip()[:1], turn=None)

        return await (self._replies.get(key, complete) if self._replies else complete())


class Retriever:
    """Searches the corpus for one trial, and remembers what it found."""

    def __init__(self, corpus: Corpus | None, max_passages: int):
        self._corpus, self._max_passages = corpus, max_passages
        self._retrieved: set[Passage] = set()

    async def search(self, query: str, k: int) -> list[Passage]:
        if self._corpus is None:
            raise BadRequestError("this task has no corpus to retrieve from")
        try:
            passages = await self._corpus.search(query, min(k, self._max_passages))
        except (InputError, UnavailableError):
            raise
        except Exception as error:  # Any string is a fair query, so the fault is ours.
            raise UnavailableError(f"The corpus failed: {error!r}") from error
        self._retrieved.update(passages)
        return passages

    def found_and_missed(
        self, supporting: Sequence[Passage]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The titles of the `supporting` documents that were retrieved, and of the others.

        One that the corpus lacks is in neither, since no harness could retrieve it.
        """
        if self._corpus is None:
            return (), ()
        found: list[str] = []
        missed: list[str] = []
        for document in (each for each in supporting if not each.absent):
            retrieved = any(self._corpus.same(passage, document) for passage in self._retrieved)
            (found if retrieved else missed).append(_title(document))
        return tuple(found), tuple(missed)


def _title(passage: Passage) -> str:
    """One short line to know a passage by: its title, or failing that its opening."""
    return " ".join((passage.title or passage.text).split())[:_TITLE_CHARS]


class Meter:
    """Our end of one trial: it checks, counts, serves and records the harness's requests."""

    def __init__(
        self,
        sandbox: Sandbox,
        solver: CachedSolver | None,
        retriever: Retriever,
        examples: Callable[[], View],
        fit: Callable[[str, View], Awaitable[Result]],
        tools: UserTools,
        provenance: Provenance,
        limits: TrialLimits,
        key: int,
    ):
        self._retriever, self._tools, self._provenance = retriever, tools, provenance
        self._sandbox, self._solver, self._limits, self._key = sandbox, solver, limits, key
        self._examples, self._fit = examples, fit
        self._calls: list[tuple[bool, Call]] = []  # Each with whether a thread made it.
        self._counts: Counter[str] = Counter()
        self._repeats: Counter[int] = Counter()
        self._last_settled: asyncio.Event | None = None
        self.refusal: BadRequestError | None = None  # The solver's first.

    @property
    def calls(self) -> tuple[Call, ...]:
        """The calls in the order made. Threads' calls are sorted, so that reports repeat."""
        ordered: list[Call] = []
        for threaded, run in itertools.groupby(self._calls, key=lambda entry: entry[0]):
            calls = [call for _, call in run]
            ordered += sorted(calls, key=astuple) if threaded else calls
        return tuple(ordered)

    async def serve(self, request: Any) -> dict[str, Any]:
        """Answers a request. Requests run at once, but are recorded and answered in order."""
        request = request if isinstance(request, dict) else {}
        earlier, settled = self._last_settled, asyncio.Event()
        self._last_settled = settled
        try:
            served: _Served | Exception = await self._call(request)
        except (BadRequestError, TrialLimitError) as error:
            served = error
        if earlier:
            await earlier.wait()
        reply = self._settle(served, threaded=bool(request.get("threaded")))
        settled.set()
        return reply

    def _settle(self, served: _Served | Exception, threaded: bool) -> dict[str, Any]:
        """Records a finished request, and returns the harness's reply: a value or an error."""
        if isinstance(served, TrialLimitError):
            raise served
        if isinstance(served, Exception):
            return {"error": str(served)}
        call, value = served
        if call.kind not in ("tool", "examples"):
            self._provenance.note(call.kind, [value] if isinstance(value, str) else value)
        self._calls.append((threaded, call))
        if sum(call.tokens for _, call in self._calls) > self._limits.model_tokens:
            raise TrialLimitError(f"used more than {self._limits.model_tokens} model tokens")
        return {"error": str(value)} if isinstance(value, BadRequestError) else {"value": value}

    async def _call(self, request: _Request) -> _Served:
        limits = self._limits
        name, most, serve = {
            "retrieve": ("retrieve", limits.retrievals, self._retrieve),
            "examples": ("model.examples", limits.example_calls, self._look_up),
            "tool": ("model.tools", limits.tool_calls, self._tool),
            "python": ("model.python", limits.python_calls, self._python),
        }.get(str(request.get("kind")), ("model", limits.model_calls, self._model))
        self._counts[name] += 1
        if self._counts[name] > most:
            raise TrialLimitError(f"called {name} more than {most} times")
        return await serve(request)

    async def _retrieve(self, request: _Request) -> _Served:
        query = _read_text(request, "query")
        passages = await self._retriever.search(query, _read_count(request, "k"))
        return Call("retrieve", query, "\n".join(map(_title, passages))), list(map(str, passages))

    async def _look_up(self, request: _Request) -> _Served:
        view = self._examples()
        if request.get("name") == "labels":
            labels = view.store.labels
            return Call("examples", "labels", f"{len(labels)} labels"), labels
        if request.get("name") == "fit":
            result = await self._fit(name := _read_text(request, "function"), view)
            if result.outcome != "ok":
                raise BadRequestError(f"model.examples.fit({name}) failed: {result.detail}")
            return Call("examples", f"fit({name})", "fitted"), result.value
        text = _read_text(request, "text")
        if request.get("name") == "predict":
            ranked = await view.predict(text)
            likeliest = [(label, round(chance, 2)) for label, chance in ranked[:_EXAMPLES_SHOWN]]
            return Call("examples", f"predict({text!r})", str(likeliest)), ranked
        k = _read_count(request, "k")
        rows = await view.nearest(text, min(k, _MOST_EXAMPLES))
        shown = [(excerpt(gold, 80), round(near, 2)) for _, gold, near in rows[:_EXAMPLES_SHOWN]]
        return Call("examples", f"nearest({text!r}, k={k})", str(shown)), rows

    async def _tool(self, request: _Request) -> _Served:
        name, args, kwargs = request.get("name"), request.get("args"), request.get("kwargs")
        if not (isinstance(name, str) and isinstance(args, list) and isinstance(kwargs, dict)):
            raise BadRequestError("call a tool as model.tools.NAME(...)")
        given = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        shown, most = f"{name}({', '.join(given)})", self._limits.output_kb
        try:
            reply = await self._tools.call(name, args, kwargs, self._limits.seconds)
            if len(reply) > most << 10:
                raise BadRequestError(f"{name} returned more than {most} KB")
        except BadRequestError as error:
            return Call("tool", shown, valid_text(str(error))), error
        return Call("tool", shown, valid_text(reply)), json.loads(reply)

    async def _model(self, request: _Request) -> _Served:
        if self._solver is None:
            raise InputError("The harness calls the model, and there is none. Pass --solver=MODEL.")
        messages = _read_messages(request)
        sampling = _read_sampling(request, self._solver.defaults)
        if sampling.max_tokens > max(self._limits.model_tokens, self._solver.defaults.max_tokens):
            raise TrialLimitError(
                f"asked for max_tokens={sampling.max_tokens}, "
                f"but a trial has {self._limits.model_tokens} model tokens in all"
            )
        repeat = self._repeat(messages, sampling.identity())
        saw = self._provenance.origins([*(m["content"] for m in messages), sampling.prefill])
        try:
            reply = await self._solver.complete(self._key, messages, sampling, repeat)
        except BadRequestError as error:
            self.refusal = self.refusal or error
            raise
        earlier = "\n".join(f"{each['role']}: {each['content']}" for each in messages[:-1])
        call = Call(
            "model",
            "\n".join(filter(None, [messages[-1]["content"], sampling.prefill])),
            nearest_label(reply.text, sampling.options) if sampling.options else reply.text,
            cut_off=reply.finish_reason == "length" and not sampling.options,
            tokens=reply.prompt_tokens + reply.completion_tokens,
            reasoning_only=bool(reply.reasoning) and not reply.text.strip(),
            saw=saw,
            earlier=excerpt(earlier, _EARLIER_CHARS),
            options=len(sampling.options),
        )
        return call, call.reply

    async def _python(self, request: _Request) -> _Served:
        code = _read_text(request, "code")
        key = stable_hash(self._key, code, self._repeat(code))
        max_chars = (self._limits.output_kb << 10) // 8  # As JSON, one takes up to six bytes.
        limits = replace(self._limits, seconds=self._limits.python_seconds)
        result = await run_confined(self._sandbox, limits, "python", code, key, max_chars)
        error = {"timeout": "TimeoutError", "memory": "MemoryError"}.get(result.outcome, "Error")
        reply = str(result.value) if result.outcome == "ok" else f"{error}: {result.detail}"
        return Call("python", code, reply), reply

    def _repeat(self, *call: object) -> int:
        key = stable_hash(*call)
        self._repeats[key] += 1
        return self._repeats[key] - 1


async def run_confined(
    sandbox: Sandbox,
    trial: TrialLimits,
    name: str,
    code: str,
    *args: Any,
    serve: Serve | None = None,
) -> Result:
    """Calls the function `name` of `harness/inside.py` on generated code, in the sandbox."""
    # The heavy packages make every fork slower, so only code that names them gets them warm.
    heavy = ("numpy.random", "sympy") if re.search("numpy|sympy|mpmath", code) else ()
    function = f"harness_jax.harness.inside:{name}"
    limits = Limits(trial.seconds, trial.memory_mb, trial.disk_mb, trial.output_kb)
    return await sandbox.call(function, code, *args, limits=limits, preload=heavy, serve=serve)


def _read_messages(request: _Request) -> list[Message]:
    given = request.get("prompt")
    prompt: Any = [{"role": "user", "content": given}] if isinstance(given, str) else given
    listed = isinstance(prompt, list) and prompt != []
    _require(listed, "the prompt must be a string or a list of messages", prompt)
    if request.get("system") is not None:
        prompt = [{"role": "system", "content": _read_text(request, "system")}, *prompt]
    rule = 'a message must be {"role": "system", "user" or "assistant", "content": a string}'
    for message in prompt:
        has_role = isinstance(message, dict) and message.get("role") in _ROLES
        _require(has_role and isinstance(message.get("content"), str), rule, message)
    return [{"role": message["role"], "content": message["content"]} for message in prompt]


def _read_sampling(request: _Request, defaults: Sampling) -> Sampling:
    changes: dict[str, Any] = {}
    if request.get("prefill") not in (None, ""):
        changes["prefill"] = _read_text(request, "prefill")
    if (temperature := request.get("temperature")) is not None:
        valid = type(temperature) in (int, float) and 0 <= temperature <= _MAX_TEMPERATURE
        _require(valid, f"temperature must be a number from 0 to {_MAX_TEMPERATURE}", temperature)
        changes["temperature"] = temperature
    if request.get("max_tokens") is not None:
        changes["max_tokens"] = _read_count(request, "max_tokens")
    if (stop := request.get("stop")) is not None:
        changes["stop"] = stops = tuple(stop) if isinstance(stop, list) else (stop,)
        rule = f"stop must be a non-empty string or a list of up to {_MAX_STOPS}"
        _require(len(stops) <= _MAX_STOPS and _are_texts(stops), rule, stop)
    if request.get("response_format") is not None:
        changes["response_format"] = _read_format(request)
    if "options" in request:
        options = request["options"]
        rule = f"options must be a list of 1 to {_MAX_OPTIONS} non-empty strings"
        listed = isinstance(options, list) and 0 < len(options) <= _MAX_OPTIONS
        _require(listed and _are_texts(options), rule, options)
        changes["options"] = tuple(dict.fromkeys(options))
        longest = max(len(json.dumps(option)) for option in options)
        changes |= {"temperature": 0, "thinking": False, "max_tokens": longest + _AROUND_OPTION}
    # 1 and 1.0 are one temperature, and so must give one key.
    changes["temperature"] = float(changes.get("temperature", defaults.temperature))
    return replace(defaults, **changes)


def _read_format(request: _Request) -> str:
    form, text = request["response_format"], ""
    if request.get("prefill"):
        raise BadRequestError("a reply cannot have both a prefill and a response_format")
    with contextlib.suppress(ValueError):
        text = json.dumps(form, allow_nan=False)
    valid = text != "" and isinstance(form, dict) and isinstance(form.get("type"), str)
    _require(valid, 'response_format must be a dict such as {"type": "json_object"}', form)
    return text


def _read_text(request: _Request, name: str) -> str:
    _require(isinstance(request.get(name), str), f"{name} must be a string", request.get(name))
    return request[name]


def _read_count(request: _Request, name: str) -> int:
    count = request.get(name)
    _require(type(count) is int and count > 0, f"{name} must be a positive integer", count)
    return request[name]


def _are_texts(values: Sequence[object]) -> bool:
    return all(isinstance(value, str) and value for value in values)


def _require(valid: bool, rule: str, value: object) -> None:
    if not valid:
        raise BadRequestError(f"{rule}, not {value!r:.80}")
