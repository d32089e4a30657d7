"""Runs the tests' own harnesses in this process, for tests of the search and not of the sandbox."""

import asyncio
import functools

from harness_jax.harness import inside
from harness_jax.sandbox import wire
from harness_jax.sandbox.inside import script
from harness_jax.sandbox.pool import Sandbox
from harness_jax.sandbox.process import Result

JOBS = {f"{inside.__name__}:{job.__name__}": job for job in (inside.check, inside.trial)}


class Unanswered(BaseException):
    """Ends a harness at its first request that has no reply yet."""


def no_forks(monkeypatch):
    """A harness is loaded and tried here, unless it uses NumPy or SymPy. Other jobs still fork."""
    forked = Sandbox.call

    async def call(sandbox, function, *args, **options):
        if function not in JOBS or options.get("preload"):
            return await forked(sandbox, function, *args, **options)
        return await _replay(JOBS[function], args, options.get("serve"))

    monkeypatch.setattr(Sandbox, "call", call)


async def _replay(job, args, serve):
    """Starts the job again after each reply, so that it needs no thread to wait in."""
    replies = []
    while True:
        await asyncio.sleep(0)
        served = [functools.partial(_ask, list(replies))] if serve else []
        try:
            return Result("ok", job(*served, *args))
        except Unanswered as unanswered:
            (request,) = unanswered.args
        except Exception as error:
            return Result("error", detail=script.describe(error))
        replies.append(wire.encode(await serve(wire.decode(request))))


def _ask(replies, request):
    if not replies:
        raise Unanswered(wire.encode(request))
    return wire.decode(replies.pop(0))
