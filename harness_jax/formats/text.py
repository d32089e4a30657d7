"""Reads a user's text or Python file, in whichever encoding their editor saved it."""

import logging
import re
import symtable
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from harness_jax.errors import InputError

logger = logging.getLogger(__name__)

MAX_PYTHON_BYTES = 1_000_000

_ENCODINGS = (  # What editors and spreadsheets save. With more, plain ASCII can pass for UTF-7.
    *("ascii", "utf-8", "utf-8-sig"),
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5hkscs", "mac-roman", "latin-1", "koi8-r", "euc_kr", "euc_jis_2004"),
)
_NOT_ASCII = re.compile(r"[^\0-\x7f][^\r\n]{0,30}")
_CODING_LINE = re.compile(r"\A((?:[ \t]*(?:#.*)?\n)??[ \t]*#.*?(?<!de)coding[:=][ \t]*)[-\w.]+")


def read_text(path: Path, max_bytes: int, encoding: str | None = None) -> str:
    """A file's text, with every line ending in a plain newline. `encoding` is as in `decode`."""
    return plain_newlines(decode(path, read_bytes(path, max_bytes), encoding))


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """A file's bytes. One over `max_bytes` is refused."""
    try:
        with path.open("rb") as file:
            raw = b"" if path.stat().st_size > max_bytes else file.read(max_bytes + 1)
            too_large = len(raw) > max_bytes or file.read(1)  # A pipe has no size to ask for.
    except OSError as error:
        raise unreadable(path, error.strerror) from None
    if too_large:
        raise InputError(
            f"{path} is over the limit of {max_bytes // 10**6} MB. Use a smaller file."
        )
    return raw


def unreadable(path: object, cause: object) -> InputError:
    """The error for a file that cannot be opened."""
    return InputError(f"Cannot read {path}: {cause}. Check the path.")


def decode(path: Path, raw: bytes, encoding: str | None = None) -> str:
    """The text of a file's bytes, in `encoding` or else in the one that chardet detects.

    `encoding` is the value of --encoding, or None for a file to which that flag does not apply.
    """
    advice = "Save it as UTF-8" + ("." if encoding is None else ", or name its --encoding.")
    name = encoding or _detect(raw)
    try:
        text = raw.decode(name).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not {name} text. {advice}") from None
    except (LookupError, ValueError):
        raise InputError(
            f"{path}: unknown encoding {name!r}. Name one such as utf-8, cp1252 or shift_jis."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path} is not a text file: line {line} has a NUL. {advice}")
    if not (encoding or name.startswith("utf")) and (found := _NOT_ASCII.search(text)):
        sample = text[max(0, found.start() - 20) : found.end()].splitlines()[-1]
        logger.warning(f"{path}: read as {name}, which gives {sample!r}. Is that garbled? {advice}")
    return text


def _detect(raw: bytes) -> str:
    import chardet  # It is slow to import, and the sandbox needs only `load_module`.

    found = chardet.detect(
        raw,
        max_bytes=len(raw) + 1,
        include_encodings=_ENCODINGS,
        prefer_superset=True,
        compat_names=False,
    )
    return found["encoding"] or "utf-8"  # It names none for bytes that do not look like text.


def plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_python(path: Path, defining: str) -> str:
    """A Python file's source, checked but never executed.

    `defining` is the signature of a function that it must define, such as `f(x, y)`.
    """
    # We store sources as UTF-8, so the old coding line would mislead Python.
    source = _CODING_LINE.sub(r"\1utf-8", read_text(path, MAX_PYTHON_BYTES))
    try:
        names = top_level_names(source)
    except SyntaxError as error:
        where = f"{path}, line {error.lineno}" if error.lineno else path
        raise InputError(f"{where}: {error.msg}. Fix it so that the file compiles.") from None
    name = defining.partition("(")[0]
    if name not in names:
        raise InputError(f"{path} defines no `{name}`. Add `def {defining}:` at its top level.")
    return source


def top_level_names(source: str) -> set[str]:
    """The names that a module binds. Raises `SyntaxError` if it does not compile."""
    with warnings.catch_warnings(action="ignore"):
        try:
            compile(source, "<source>", "exec", dont_inherit=True)
            symbols = symtable.symtable(source, "<source>", "exec").get_symbols()
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error) or "too deeply nested") from None
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def load_function(path: Path, signature: str) -> Callable[..., Any]:
    """Executes a user's trusted file, and returns the function with this `signature`."""
    source, name = read_python(path, signature), signature.partition("(")[0]
    try:
        return getattr(load_module(f"user_{name}", str(path), source), name)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} fails to load: {error!r}. Fix the file.") from None


def split_plugin(spec: str) -> tuple[Path, str] | None:
    """The file and the name in FILE.py:NAME, or None if `spec` has another form."""
    file, _, name = spec.rpartition(":")
    return (Path(file).expanduser(), name) if file.endswith(".py") and name.isidentifier() else None


def load_plugin(field: str, spec: str, parameters: str) -> Callable[..., Any]:
    """The user's function that a config field names as FILE.py:NAME."""
    if not (parts := split_plugin(spec)):
        raise InputError(f"{field} is {spec!r}, and must be FILE.py:NAME.")
    path, name = parts
    return load_function(path, f"{name}({parameters})")


def load_module(name: str, path: str, source: str) -> ModuleType:
    """Executes trusted source in this process, and returns it as the module `name`."""
    module = sys.modules[name] = ModuleType(name)  # Dataclasses and pickle look modules up there.
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module
