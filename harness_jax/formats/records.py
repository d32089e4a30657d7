"""The readers of JSON, JSON lines and Parquet.

`read_records` streams a download of any size. Its first bytes say what a file is: JSON lines, a
JSON array or Parquet, or a gzip, bzip2 or tar file around those. A folder is read like a tar file.
Tables and transcripts build on `parse_json` and `parquet_rows`.
"""

import bz2
import codecs
import contextlib
import gzip
import io
import json
import logging
import math
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import IO, Any, TypeVar

from harness_jax.chat import valid_text
from harness_jax.errors import InputError
from harness_jax.formats.text import unreadable
from harness_jax.runs.progress import progress

logger = logging.getLogger(__name__)

MAX_VALUE_CHARS = 8_000_000  # In a stream, where a broken value must not swallow all that follows.

_CHUNK = 2**16
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")  # Joined files keep their byte order marks.

Record = Mapping[str, Any]
_Members = Iterator[tuple[str, Iterator[Any]]]
T = TypeVar("T")

_DATA_FILE = re.compile(r"wiki_\d+|[^.].*\.(jsonl?|ndjson|parquet|bz2|t?gz|tar)", re.IGNORECASE)
_DAMAGE = (EOFError, OSError, tarfile.TarError, zlib.error)
_ADVICE = "Download it again, or fix it"


class NotJsonError(ValueError):
    """The text is not JSON at `line`."""

    def __init__(self, cause: str, line: int) -> None:
        super().__init__(cause)
        self.line = line


def read_records(path: Path, parse: Callable[[Record], T], doing: str = "") -> Iterator[T]:
    """Each record of a file or a folder, after `parse`, which raises `ValueError` for a bad one.

    With a verb for what we are `doing`, such as "Indexing", it shows its progress.
    """
    files, before, shown = files_of(path), 0, 0
    total = math.ceil(sum(file.stat().st_size for file in files) / 10**6)
    label = f"{doing} {path.name}, MB"
    with progress(label, total=total) if doing else contextlib.nullcontext() as bar:
        for file in files:
            with _open(file) as stream:
                for where, records in _members(stream, str(file)):
                    for parsed in _parse_records(records, parse, where):
                        yield parsed
                        if bar and (done := (before + stream.tell()) // 10**6) > shown:
                            bar.advance(done - shown)
                            shown = done
            before += file.stat().st_size
        if bar and total > shown:
            bar.advance(total - shown)


def files_of(path: Path) -> list[Path]:
    """The file itself, or the data files anywhere in a folder."""
    if path.is_dir():
        inside = (file for file in path.rglob("*") if _DATA_FILE.fullmatch(file.name))
        return sorted(filter(Path.is_file, inside))
    if not path.is_file():
        cause = "it is not a regular file" if path.exists() else "No such file or directory"
        raise unreadable(path, cause)
    return [path]


def required_field(record: Record, name: str) -> Any:
    """The field's value. If it is absent or null, raises `ValueError`."""
    if record.get(name) is None:
        keys = [key for key, value in record.items() if value is not None]
        raise ValueError(f"no `{name}` among the keys {keys!r:.200}. Fix or remove the record")
    return record[name]


def text_of(value: Any, name: str) -> str:
    """The text or number in the field `name`, as text. Anything else raises `ValueError`."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"`{name}` holds {value!r:.60} in place of text. Fix the record")
    return valid_text(str(value))


def log_remarks(source: object, counts: Mapping[str, int]) -> None:
    """Logs what was skipped or wrong in a file. Each key has a `{}` for its count."""
    for remark, count in sorted(counts.items()):
        if count:
            logger.warning("%s: %s.", source, remark.format(f"{count:,}"))


def parse_json(source: object, text: str, advice: str, **hooks: Any) -> Iterator[tuple[int, Any]]:
    """`json_values` of a file's text. An `InputError` names `source`, the line and the `advice`."""
    try:
        yield from json_values(text, **hooks)
    except NotJsonError as error:
        raise InputError(f"{source}, line {error.line}: {error}. {advice}") from None


def json_values(
    text: str = "", read: Callable[[int], str] = lambda _: "", **hooks: Any
) -> Iterator[tuple[int, Any]]:
    """Each JSON value in `text`, or each item of an array, with the line where it starts.

    `read` gives what comes after `text`, and `hooks` go to `json.JSONDecoder`.
    """
    decoder = json.JSONDecoder(parse_float=_decimal, parse_constant=lambda _: None, **hooks)
    at, line, in_array = 0, 1, False
    while True:
        start = gap.end() if (gap := _BETWEEN_VALUES.match(text, at)) else at
        line += text.count("\n", at, start)
        if start == len(text):
            text, at = read(_CHUNK), 0
            if not text:
                break
        elif text[start] == ("]" if in_array else "["):
            at, in_array = start + 1, not in_array
        else:
            try:
                value, at = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                text, at = _read_more(text[start:], read, error, line), 0
            except RecursionError:
                raise NotJsonError("nested too deeply", line) from None
            except ValueError as error:  # An integer of thousands of digits.
                raise NotJsonError(f"not JSON ({error})", line) from None
            else:
                yield line, value
                line += text.count("\n", start, at)
    if in_array:
        raise NotJsonError("the file is cut short before its closing ]", line)


def parquet_rows(
    stream: IO[bytes],
    rows_of: Callable[[Any], Iterable[Any]] = lambda batch: batch.to_pylist(),
    check_size: Callable[[int, int], None] = lambda rows, unpacked_bytes: None,
) -> Iterator[Any]:
    """The rows of a Parquet file, as `rows_of` gives them for each Arrow record batch.

    `check_size` may refuse a file before it is unpacked. A damaged file raises `OSError`.
    """
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(file.metadata.num_rows, sum(group.total_byte_size for group in groups))
        size = 0  # A value that repeats is stored, and counted above, only once.
        for batch in file.iter_batches(batch_size=256, use_threads=False):
            check_size(0, size := size + batch.nbytes)
            yield from rows_of(batch)
    except pyarrow.ArrowException as error:
        raise OSError(str(error).partition(".")[0]) from None


def _open(file: Path) -> IO[bytes]:
    try:
        return file.open("rb", buffering=_CHUNK)
    except OSError as error:
        raise unreadable(file, error.strerror) from None


def _parse_records(records: Iterator[Any], parse: Callable[[Record], T], where: str) -> Iterator[T]:
    number = 1
    try:
        for record in records:
            if not isinstance(record, dict):
                raise ValueError(f"not a JSON object. {_ADVICE}")
            yield parse(record)
            number += 1
    except UnicodeError:
        cause = "is not UTF-8 text, or is cut short. Save it as UTF-8, or download it again"
        raise InputError(f"{where}, record {number} or later: the file {cause}.") from None
    except ValueError as error:
        advice = f" {_ADVICE}." if isinstance(error, NotJsonError) else ""
        raise InputError(f"{where}, record {number}: {error}.{advice}") from None
    except _DAMAGE as error:
        raise _damaged(f"{where}, record {number} or later", error) from None


def _members(source: Any, where: str) -> _Members:
    """The name and the records of each file in `source`, or of `source` itself."""
    with io.BufferedReader(source, _CHUNK) as stream:
        try:
            head = stream.peek(512)
        except _DAMAGE as error:
            raise _damaged(f"{where}, record 1 or later", error) from None
        if head.startswith((b"\x1f\x8b", b"BZh")):
            unpack = bz2.open if head.startswith(b"BZh") else gzip.open
            yield from _members(unpack(stream), where)
        elif head[257:262] == b"ustar":
            yield from _tar_members(stream, where)
        elif head.startswith(b"PK\3\4"):
            raise InputError(f"{where} is a zip file. Unpack it, and name the file inside.")
        elif head.startswith(b"PAR1"):
            yield where, parquet_rows(stream)
        else:  # TextIOWrapper asks whether it can seek, which a tar stream cannot answer.
            text = codecs.getreader(json.detect_encoding(head))(stream)
            yield where, (value for _, value in json_values(read=text.read))


def _tar_members(stream: IO[bytes], where: str) -> _Members:
    reached = "record 1"
    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                if member.isfile() and _DATA_FILE.fullmatch(PurePath(member.name).name):
                    yield from _members(archive.extractfile(member), f"{where}, {member.name}")
                    reached = f"after the last record of {member.name}"
        while stream.read(_CHUNK):  # The compression's checksum comes last.
            pass
    except _DAMAGE as error:
        raise _damaged(f"{where}, {reached}", error) from None


def _damaged(where: str, error: Exception) -> InputError:
    return InputError(f"{where}: the file is cut short or damaged ({error}). Download it again.")


def _decimal(spelling: str) -> float | str:
    """A float, or the text if a float would be spelt otherwise: 1.50 must not become 1.5."""
    number = float(spelling)
    same = repr(number) == spelling and "e" not in spelling and not number.is_integer()
    return number if same else spelling


def _read_more(
    start: str, read: Callable[[int], str], error: json.JSONDecodeError, line: int
) -> str:
    """More of a value that did not parse, in case its end was still to come."""
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    if not (more := read(max(_CHUNK, len(start)))):
        raise NotJsonError(f"cut short, or not JSON ({cause})", line)
    if len(start) > MAX_VALUE_CHARS:
        raise NotJsonError(f"not JSON ({cause}), or over {MAX_VALUE_CHARS:,} characters", line)
    return start + more
