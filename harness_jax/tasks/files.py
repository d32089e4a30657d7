"""A user's text or Python file, however their editor saved it."""

import codecs
import re
import symtable
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from harness_jax.errors import InputError

MAX_PYTHON_BYTES = 1_000_000

_BYTE_ORDER_MARKS = {  # UTF-32's come first, because one of them starts with UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_WESTERN = re.compile(r"[\x80-\xff\u2000-\u20ff]")  # Accents, quotation marks and the euro.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{6}")  # No Western word has so many accents in a row.
_CODING_LINE = re.compile(r"\A((?:[ \t]*(?:#.*)?\n)??[ \t]*#.*?coding[:=][ \t]*)([-\w.]+)")


def read_text(path: Path, max_bytes: int) -> str:
    """A file's text, with every line ending in a plain newline."""
    return _decode(path, read_bytes(path, max_bytes))


def read_python(path: Path, defining: str) -> str:
    """A Python file's source, checked but never executed.

    `defining` is the signature of a function that it must define, such as `f(x, y)`.
    """
    raw = read_bytes(path, MAX_PYTHON_BYTES)
    declared = _CODING_LINE.match(raw.decode("latin-1").replace("\r\n", "\n"))
    source = _decode(path, raw, declared[2] if declared else None)
    # We store sources as UTF-8, so the old coding line would garble the next reading.
    source = _CODING_LINE.sub(r"\1utf-8", source)
    try:
        names = top_level_names(source)
    except SyntaxError as error:
        where = f"{path}, line {error.lineno}" if error.lineno else path
        raise InputError(f"{where}: {error.msg}. Mend it so that the file compiles.") from None
    name = defining.partition("(")[0]
    if name not in names:
        raise InputError(f"{path} defines no `{name}`. Add `def {defining}:` at its top level.")
    return source


def load_module(name: str, path: str, source: str) -> ModuleType:
    """Executes trusted source in this process."""
    module = sys.modules[name] = ModuleType(name)  # Dataclasses and pickle look modules up there.
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def load_function(path: Path, signature: str) -> Callable[..., Any]:
    """Executes a user's trusted file, and returns the function with this `signature`."""
    source, name = read_python(path, signature), signature.partition("(")[0]
    try:
        return getattr(load_module(f"user_{name}", str(path), source), name)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} fails to load: {error!r}. Mend the file.") from None


def top_level_names(source: str) -> set[str]:
    """The names that a module binds. Raises `SyntaxError` if it does not compile."""
    with warnings.catch_warnings(action="ignore"):
        try:
            compile(source, "<source>", "exec", dont_inherit=True)
            symbols = symtable.symtable(source, "<source>", "exec").get_symbols()
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error) or "too deeply nested") from None
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            raw = b"" if path.stat().st_size > max_bytes else file.read(max_bytes + 1)
            too_large = len(raw) > max_bytes or file.read(1)  # A pipe has no size to ask for.
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if too_large:
        raise InputError(
            f"{path} is over the limit of {max_bytes // 10**6} MB. Use a smaller file."
        )
    return raw


def _decode(path: Path, raw: bytes, declared: str | None = None) -> str:
    encoding = declared or _encoding_of(raw)
    try:
        text = raw.decode(encoding)
    except LookupError:
        raise InputError(f"{path} declares the unknown coding {encoding}. Use utf-8.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not {encoding} text. Save it as UTF-8.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path} is not a text file: line {line} has a NUL. Save it as plain text in UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding_of(raw: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if raw.startswith(mark):
            return encoding
    if b"\0" in raw[:2]:  # Our formats start with an ASCII character.
        return "utf-16-be" if raw[0] == 0 else "utf-16-le"
    return "cp1252" if _is_windows_1252(raw) else "utf-8"


def _is_windows_1252(raw: bytes) -> bool:
    """One well-formed accent makes it UTF-8, perhaps damaged, which Windows-1252 would garble.

    Other characters arise by chance, as from the last two of „groß“, so they can be outnumbered.
    """
    text = raw.decode("utf-8", "ignore")
    if text.isascii() or _WESTERN.search(text) or _OTHER_SCRIPT.search(raw):
        return text.isascii()
    return len(raw) - len(text.encode()) > len(text) - len(text.encode("ascii", "ignore"))
