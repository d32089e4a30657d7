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
from harness_jax.tasks.retrieval.index import Index
from harness_jax.tasks.task import Passage

Paragraphs = Callable[[Record], Iterable[Passage]]

_open: weakref.WeakValueDictionary[Path, Index] = weakref.WeakValueDictionary()


def open_corpus(path: Path, index_folder: str) -> Index:
    """Wikipedia's abstracts, or any other records with a `text` and perhaps a `title`."""
    return _index(path, index_folder, "", lambda record: [_document(record)])


def open_pool(path: Path, index_folder: str, dataset: str, paragraphs: Paragraphs) -> Index:
    """The paragraphs that come with a file's questions."""
    return _index(path, index_folder, dataset, paragraphs)


def _index(path: Path, index_folder: str, dataset: str, paragraphs: Paragraphs) -> Index:
    def write(folder: Path) -> None:
        try:
            write_index(folder, _distinct(path, paragraphs))
        except NoWordsError:
            raise InputError(
                f'{path} has no passages to search. Name a corpus of {{"title": ..., "text": ...}}.'
            ) from None

    folder = saved.place(index_folder, "bm25", path, dataset, FORMAT)
    if (index := _open.get(folder)) is None:
        saved.ensure(folder, write)
        index = _open[folder] = Index(folder, pooled=bool(dataset))
    return index


def _distinct(path: Path, paragraphs: Paragraphs) -> Iterator[Passage]:
    seen: set[bytes] = set()
    remarks: Counter[str] = Counter()
    with progress(f"Indexing {path.name}, MB", total=megabytes(path)) as bar:
        for passages in read_records(path, paragraphs, bar):
            for passage in passages:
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
