"""Stands before a model, stores its replies, and counts what one cell asks of it.

A request counts once, whether it is served or read from disk. So the counts do not depend on the
order of the cells, on restarts, or on whether an arm has a cache of its own.
"""

import contextlib
import json
import threading
from collections.abc import Iterator
from pathlib import Path

import httpx
from etils import epath

from experiments.adapt.server import Json, digest, serve
from harness_jax.endpoint.model import parse_spec
from harness_jax.errors import UnavailableError
from harness_jax.runs.storage import write_whole

_REFUSED = (400, 413, 422)  # The request's own fault, such as a prompt that is too long.


class Proxy:
    """`spec` is the model, as NAME@URL. `key` is sent to it as a bearer token."""

    def __init__(self, spec: str, cache: Path, key: str = "") -> None:
        self.name, self._upstream = parse_spec(spec)
        self._asked: set[str] = set()
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        limits = httpx.Limits(max_keepalive_connections=0)  # A server may close an idle one.
        self._cache, self._client = cache, httpx.Client(headers=headers, limits=limits)
        self._tokens: dict[str, tuple[int, int]] = {}
        self._faults: dict[str, str] = {}
        self._locks: dict[str, threading.Lock] = {}
        cache.mkdir(parents=True, exist_ok=True)

    @contextlib.contextmanager
    def serving(self, port: int = 0) -> Iterator["Proxy"]:
        with serve(self.answer, port) as self.url:
            self.spec = f"{self.name}@{self.url}"
            yield self

    @property
    def calls(self) -> int:
        return len(self._asked)

    def take(self) -> set[str]:
        """The digests of the requests that were served since the last `take`."""
        asked, self._asked = self._asked, set()
        return asked

    def usage(self, requests: set[str]) -> dict[str, int]:
        tokens = [self._tokens[each] for each in requests]
        return {
            "calls": len(tokens),
            "tokens_in": sum(sent for sent, _ in tokens),
            "tokens_out": sum(written for _, written in tokens),
        }

    def check(self) -> None:
        """Raises if a request was lost to an outage, which a peer would score as a wrong answer."""
        for fault in list(self._faults.values()):
            raise UnavailableError(f"{self.name} did not serve a request: {fault}")

    def answer(self, request: Json) -> tuple[int, bytes]:
        greedy = request.get("temperature") == 0
        key = digest(request | {"seed": None, "temperature": 0} if greedy else request)
        path = self._cache / f"{key}.json"
        with self._locks.setdefault(key, threading.Lock()):
            status, body = (200, path.read_bytes()) if path.exists() else self._forward(request)
            self._faults.pop(key, None)
            if status == 200:
                self._tokens[key] = _tokens(request, json.loads(body))
                self._asked.add(key)
                if not path.exists():
                    write_whole(epath.Path(path), body)
            elif status not in _REFUSED:
                self._faults[key] = f"HTTP {status}, {body[:300].decode(errors='replace')}"
        return status, body

    def _forward(self, request: Json) -> tuple[int, bytes]:
        try:
            response = self._client.post(self._upstream, json=request, timeout=None)
            if response.status_code == 200 and not response.json().get("choices"):
                return 502, response.content  # Some providers send errors inside a 200.
        except (httpx.HTTPError, ValueError) as error:
            return 502, json.dumps({"error": {"message": repr(error)}}).encode()
        return response.status_code, response.content


def _tokens(request: Json, reply: Json) -> tuple[int, int]:
    """In and out, by the server's count, or else at four characters each."""
    if usage := reply.get("usage"):
        return usage["prompt_tokens"], usage["completion_tokens"]
    sent = sum(len(message["content"]) for message in request["messages"])
    return sent // 4, len(reply["choices"][0]["message"]["content"] or "") // 4
