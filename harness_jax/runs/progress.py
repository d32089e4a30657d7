"""The log and progress on stderr: a bar on a terminal, and occasional plain lines elsewhere."""

import asyncio
import contextlib
import datetime
import logging
import re
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, RenderableColumn
from rich.text import Text

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out the characters with which a user's or a model's text could drive a terminal."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def log_to_stderr() -> None:
    """Shows the package's log on stderr, unless the `harness_jax` logger already has a handler.

    The command line and the Python API call it. A level that the caller has set is kept.
    """
    package = logging.getLogger("harness_jax")
    if not package.level:
        package.setLevel(logging.INFO)
    if not package.handlers:
        package.addHandler(_STDERR)
        package.propagate = False  # Some dependencies give the root logger a handler.


class _StderrHandler(logging.Handler):
    """Writes each bare message to the current `sys.stderr`, which a live bar replaces."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(self.format(record)), file=sys.stderr, flush=True)


_STDERR = _StderrHandler()


@contextlib.contextmanager
def progress(label: str, *, total: int, completed: int = 0) -> Iterator["Bar"]:
    """Shows `total` steps of work, of which `completed` were done before a resume."""
    with contextlib.closing(Bar(label, max(total, completed), completed)) as bar:
        yield bar


class Activity:
    """A kind of work, such as sampling: how much of it is under way, and for how long any was."""

    def __init__(self, words: str) -> None:
        self.words, self.count, self.seconds = words, 0, 0.0
        self._since, self._lock = 0.0, threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            self._since = self._since if self.count else monotonic()
            self.count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.count -= 1
            self.seconds += 0 if self.count else monotonic() - self._since


COMPILING, LEARNING = Activity("compiling"), Activity("learning")
SAMPLING, TRIALS = Activity("responses being sampled: {}"), Activity("trials running: {}")
EPISODES = Activity("episodes under way: {}")


@contextlib.asynccontextmanager
async def live_progress(label: str, *, total: int, completed: int) -> AsyncIterator["Bar"]:
    """As `progress`, and also shows the activities that are under way."""

    def under_way() -> str:
        activities = COMPILING, EPISODES, SAMPLING, TRIALS, LEARNING
        return ", ".join(each.words.format(each.count) for each in activities if each.count)

    with progress(label, total=total, completed=completed) as bar:
        try:
            with bar.showing(under_way, every=0.5):
                yield bar
        finally:
            bar.show("")


class Bar:
    """The progress of some work: drawn if the log goes to a terminal, and logged otherwise."""

    def __init__(self, label: str, total: int, completed: int) -> None:
        self._label, self._total = printable(label), total
        self._completed = self._resumed_at = completed
        self._started = self._advanced = self._logged = monotonic()
        self._status = ""
        self._display: Progress | None = None
        console = Console(stderr=True)
        shown = (
            logger.isEnabledFor(logging.INFO)
            and _STDERR in logging.getLogger("harness_jax").handlers
        )
        if shown and sys.stderr.isatty() and console.is_interactive:
            self._display = Progress(
                BarColumn(),
                RenderableColumn(self),
                console=console,
                refresh_per_second=2,
                redirect_stdout=False,  # It carries the command's result.
            )
            self._task = self._display.add_task("", total=total, completed=completed)
            self._display.start()
        else:
            self.note(str(self))

    def advance(self, steps: int = 1) -> None:
        self._completed += steps
        self._advanced = now = monotonic()
        if self._display:
            self._display.advance(self._task, steps)
        elif now - self._logged >= _SECONDS_BETWEEN_LINES or self._completed == self._total:
            self._logged = now
            self.note(str(self))

    def show(self, status: str) -> None:
        """Sets what follows the time. A log gets a line too, if it has had none for a while."""
        self._status = status and f"; {status}"
        if not self._display and (now := monotonic()) - self._logged >= _SECONDS_BETWEEN_LINES:
            self._logged = now
            self.note(str(self))

    @contextlib.contextmanager
    def showing(self, status: Callable[[], str], every: float) -> Iterator[None]:
        """Shows `status()` anew `every` so many seconds, even while no step finishes."""

        async def refresh() -> None:
            while True:
                self.show(status())
                await asyncio.sleep(every)

        refreshing = asyncio.create_task(refresh())
        try:
            yield
        finally:
            refreshing.cancel()

    def note(self, line: str) -> None:
        """Prints a line that stays."""
        if self._display:
            self._display.console.print(Text(printable(line)), soft_wrap=True)
        else:
            logger.info(line)

    def close(self) -> None:
        if self._display:
            self._display.stop()

    def __str__(self) -> str:
        now = monotonic()
        line = f"{self._label} {self._completed}/{self._total}, {_clock(now - self._started)} spent"
        if not self._resumed_at < self._completed < self._total:
            return line + self._status
        # rich's own estimate looks back 30 seconds, and one step of ours can take minutes.
        pace = (self._advanced - self._started) / (self._completed - self._resumed_at)
        into_step = min(now - self._advanced, pace)
        remaining = _clock(pace * (self._total - self._completed) - into_step)
        return f"{line}, {remaining} remaining{self._status}"

    def __rich__(self) -> Text:
        return Text(str(self))


def _clock(seconds: float) -> datetime.timedelta:
    return datetime.timedelta(seconds=round(seconds))
