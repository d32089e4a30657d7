"""From a file of passages to its index, which is built the first time."""

import hashlib
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.runs.progress import printable, progress
from harness_jax.tasks import saved
from harness_jax.tasks.records import Record, field, megabytes, read_records, tell, text_of
from harness_jax.tasks.retrieval.build import FORMAT, NoWordsError, write_index
from harness_jax.tasks.retrieval.documents import (
    PASSAGE_CHARS,
    READING,
    document_name,
    documents_in,
    read_documents,
    texts_in,
)
from harness_jax.tasks.retrieval.index import Index
from harness_jax.tasks.task import Passage

Paragraphs = Callable[[Record], Iterable[Passage]]
Read = Callable[[Counter[str]], Iterable[Passage]]  # It counts what it skips.

_open: weakref.WeakValueDictionary[Path, Index] = weakref.WeakValueDictionary()


def open_corpus(path: Path, index_folder: str) -> Index:
    """Text and Markdown files, or records with a `text` and perhaps a `title`."""
    if files := documents_in(path):
        names = [document_name(path, file) for file in files]
        folder = saved.place(index_folder, "bm25", files, names, PASSAGE_CHARS, READING, FORMAT)
        return _index(path, folder, lambda remarks: read_documents(path, files, remarks))
    return open_pool(path, index_folder, "", lambda record: [_document(record)])


def open_pool(path: Path, index_folder: str, dataset: str, paragraphs: Paragraphs) -> Index:
    """The paragraphs that come with a file's questions."""

    def read(remarks: Counter[str]) -> Iterator[Passage]:
        remarks["text files skipped beside its larger files of records: {}"] = len(texts_in(path))
        with progress(f"Indexing {path.name}, MB", total=megabytes(path)) as bar:
            for passages in read_records(path, paragraphs, bar):
                yield from passages

    folder = saved.place(index_folder, "bm25", path, dataset, FORMAT)
    return _index(path, folder, read, pooled=bool(dataset))


def _index(path: Path, folder: Path, read: Read, pooled: bool = False) -> Index:
    def write(empty: Path) -> None:
        try:
            write_index(empty, _distinct(path, read))
        except NoWordsError:
            raise InputError(
                f"{path} has no passages to search. Name .txt or .md files, or JSON lines of "
                '{"title": ..., "text": ...}.'
            ) from None

    if (index := _open.get(folder)) is None:
        saved.ensure(folder, write)
        index = _open[folder] = Index(folder, pooled=pooled)
    return index


def _distinct(path: Path, read: Read) -> Iterator[Passage]:
    seen: set[bytes] = set()
    remarks: Counter[str] = Counter()
    for passage in read(remarks):
        digest = hashlib.sha1(f"{passage.title}\0{passage.text}".encode()).digest()
        if not passage.text:
            remarks["passages skipped for having no text: {}"] += 1
        elif digest in seen:
            remarks["passages skipped as repeats: {}"] += 1
        else:
            seen.add(digest)
            remarks["passages without a `title`: {}"] += not passage.title
            yield passage
    tell(path, remarks)
    print(printable(f"{path}: passages to index: {len(seen):,}."), file=sys.stderr)


def _document(record: Record) -> Passage:
    if "text" not in record:
        record = {key.strip().casefold(): value for key, value in record.items()}
    if "question" in record and "text" not in record:
        raise ValueError("a question, not a passage. A corpus has `title` and `text`")
    text = field(record, "text")
    if not isinstance(text, list):
        text = [text]
    elif text and isinstance(text[0], list):
        raise ValueError("`text` is a whole article. Use the dump whose name ends in -abstracts")
    sentences = (text_of(sentence, "text").strip() for sentence in text)
    title = "" if record.get("title") is None else text_of(record["title"], "title")
    return Passage(title.strip(), " ".join(filter(None, sentences)))
