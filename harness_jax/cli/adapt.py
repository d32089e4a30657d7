"""`harness-jax adapt`: revise a harness."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Iterator

from harness_jax.cli.options import TASK_FLAGS, Options, Output

FLAGS = (
    *(*TASK_FLAGS, "description", "solver", "proposer", "judge", "rounds", "candidates", "workdir"),
    *("budget_calls", "budget_tokens", "budget_seconds", "estimate", "environment"),
    *("solver_key_variable", "proposer_key_variable", "judge_key_variable"),
    *("trial_timeout", "unconfined"),
)


async def execute(options: Options) -> Output:
    # Imported here, so that --help answers at once.
    from harness_jax.cli.adaptation import adapt_task, estimate_task
    from harness_jax.endpoint import is_endpoint

    settings = options.settings
    options.require("task", "solver", "proposer")
    if options["estimate"]:
        return await estimate_task(settings)
    options.require("workdir")
    paid = any(map(is_endpoint, (settings.solver, settings.proposer, settings.judge)))
    hears_signals = threading.current_thread() is threading.main_thread()
    with _patient_interrupt() if paid and hears_signals else contextlib.nullcontext():
        return await adapt_task(settings, options["workdir"])


@contextlib.contextmanager
def _patient_interrupt() -> Iterator[None]:
    """The first Ctrl-C cancels the run, which stores the replies under way. A second ends it."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task is not None

    def cancel(*_: object) -> None:
        signal.signal(signal.SIGINT, impatient)
        loop.call_soon_threadsafe(task.cancel)

    impatient = signal.signal(signal.SIGINT, cancel)
    try:
        yield
    except asyncio.CancelledError:
        if signal.getsignal(signal.SIGINT) is cancel:
            raise
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, impatient)
