"""Runs code as `python script.py` would, and words its errors the same on every machine."""

import atexit
import contextlib
import io
import linecache
import os
import re
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_PROGRAM = "<program>"
_MAX_MESSAGE = 500
_FILE = "script.py"
# These are compiled here, or every fork would compile them again.
_NEWLINE = re.compile(r"\r\n?|\n")
_ADDRESS = re.compile(r" at 0x[0-9a-f]{6,}")

_hidden: dict[str, str] = {}


def run(code: str, max_characters: int) -> tuple[str, str]:
    """Runs `code`, and returns its output and first error. The process is of no use afterwards."""
    errors: list[str] = []
    too_much = f"printed more than {max_characters} characters"
    max_bytes = 4 * max_characters
    with tempfile.TemporaryFile() as output:
        os.dup2(output.fileno(), 1)
        stdout = io.BufferedWriter(_BoundedStdout(max_bytes, too_much))
        sys.stdout = io.TextIOWrapper(stdout, "utf-8", "replace", line_buffering=True)
        vars(sys)["__stdout__"] = sys.stdout
        threading.excepthook = lambda thread: errors.append(_describe_failure(thread.exc_value))
        main = _become_script(code)
        try:
            exec(compile_program(code), vars(main))
        except MemoryError:
            raise
        except BaseException as error:
            errors.append(_describe_failure(error))
        _shut_down(main)
        text = os.pread(output.fileno(), max_bytes + 1, 0).decode(errors="replace")
    if len(text) > max_characters:
        errors.append(_describe_failure(OverflowError(too_much)))
    return text[:max_characters], next(filter(None, errors), "")


class _BoundedStdout(io.FileIO):
    """Ends a loop that prints forever, long before the limit on time or disk would."""

    def __init__(self, max_bytes: int, complaint: str):
        super().__init__(1, "w", closefd=False)
        self._max_bytes, self._complaint = max_bytes, complaint

    def write(self, data: Any) -> int:
        if (room := self._max_bytes + 1 - self.tell()) <= 0:
            raise OverflowError(self._complaint)
        return super().write(data[:room])


def _become_script(code: str) -> ModuleType:
    Path(_FILE).write_text(code, "utf-8", "replace")
    sys.argv = [_FILE]
    sys.path.insert(0, str(Path.cwd()))
    atexit._clear()  # These are the warm process's.
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = _FILE
    return main


def _shut_down(main: ModuleType) -> None:
    """The interpreter's own steps at exit, in its order."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    threading.excepthook = lambda _: None  # Only daemons are left, and they lose their globals.
    vars(main).clear()  # A file object that it left open is flushed as it goes.
    for stream in sys.stdout, sys.__stdout__:
        with contextlib.suppress(Exception):  # It may have been closed, detached or replaced.
            stream.flush()  # type: ignore[union-attr]


def _describe_failure(error: BaseException | None) -> str:
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return ""
    return describe(error)


def compile_program(source: str) -> CodeType:
    """Compiles generated code so that `describe` and `inspect.getsource` can quote its lines."""
    lines = [f"{line}\n" for line in _NEWLINE.split(source)]
    linecache.cache[_PROGRAM] = (len(source), None, lines, _PROGRAM)
    return compile(source, _PROGRAM, "exec", dont_inherit=True)


def describe(error: BaseException) -> str:
    """The text of an exception, with the innermost line of generated code that led to it."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == _PROGRAM]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename == _PROGRAM and error.lineno:
        lines, message = [error.lineno], error.msg
    text = type(error).__name__ + (f": {_scrub(message)[:_MAX_MESSAGE]}" if message else "")
    if lines and lines[-1]:
        text += f" (line {lines[-1]}: {linecache.getline(_PROGRAM, lines[-1]).strip()[:200]})"
    return text


def _scrub(text: str) -> str:
    """Takes out this machine's paths and this run's memory addresses."""
    for path in sorted(_hidden, key=len, reverse=True):
        text = text.replace(path, _hidden[path])
    return _ADDRESS.sub("", text)


def hide(path: str, replacement: str) -> None:
    """Has errors show `replacement` in place of `path`."""
    _hidden[path] = replacement


def remember_paths() -> None:
    """Hides the folders of `sys.path` from errors. Call it before that is restricted."""
    for folder in sys.path:
        if folder.count("/") > 1:  # A short one, such as /app, could be part of an answer.
            hide(f"{folder}/", "")
