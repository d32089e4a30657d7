"""BM25 retrieval: cuts a corpus into passages, builds its index once, and searches it.

bm25s does the searching. Its `BM25.index` gives the same scores as `_write_index`, but works
through passages one at a time. Here the words of all passages are one array.
"""

import asyncio
import bisect
import functools
import hashlib
import html
import importlib
import itertools
import logging
import mmap
import os
import re
import sys
import unicodedata
import weakref
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import Stemmer
from scipy import sparse

from harness_jax.chat import valid_text
from harness_jax.errors import InputError
from harness_jax.formats.records import (
    Record,
    files_of,
    log_remarks,
    read_records,
    required_field,
    text_of,
)
from harness_jax.formats.text import read_text
from harness_jax.tasks import saved
from harness_jax.tasks.task import Passage

logger = logging.getLogger(__name__)

_WORD = re.compile(r"\w\w+")

MAX_QUERY_CHARS = 20_000
MAX_QUERY_WORDS = 512  # Stop words apart.

_BLOCK = 1024
# The loop's own threads also do DNS look-ups, which must not queue behind searches.
_THREADS = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "search")

_INDEX_FORMAT = 1  # Raise it whenever the same source would be saved differently.
K1, B = 0.9, 0.4

_MAX_DOCUMENT_BYTES = 200_000_000  # Of one file.
_PASSAGE_CHARS = 1200
_READING_FORMAT = 2  # Raise it whenever the same files would give other passages.

_MARKDOWN = (".md", ".markdown", ".mdx")
_TEXT = (".txt", ".text", ".rst", *_MARKDOWN)
_UNREAD = (".pdf", ".doc", ".docx", ".html", ".htm", ".rtf", ".csv", ".tsv", ".xlsx")
_FENCE_OR_HEADING = re.compile(r"^(?:(```|~~~).*|#{1,6}[ \t]+(.*\S).*)$", re.MULTILINE)
_BREAKS = ("\n\n", "\n", ". ", " ")  # Where a passage may end, the best first.


class Index:
    """A saved BM25 index. If `pooled`, it holds questions' paragraphs, whose titles may repeat."""

    def __init__(self, folder: Path, *, pooled: bool) -> None:
        self._scorer = _bm25s().BM25.load(folder, mmap=True, load_vocab=False)
        self._terms, self._passages = _Texts(folder / "terms"), _Texts(folder / "passages")
        self._pooled = pooled

    def __len__(self) -> int:
        return len(self._passages) // 2

    async def search(self, query: str, k: int) -> list[Passage]:
        """The best `k` passages that share a term with the query. Ties go to the earlier."""
        return await asyncio.get_running_loop().run_in_executor(_THREADS, self._search, query, k)

    def same(self, found: Passage, supporting: Passage) -> bool:
        if not found.title or not supporting.title:
            return found.text.split() == supporting.text.split()
        if self._pooled and supporting.text:
            return found == supporting
        return _plain_title(found.title) == _plain_title(supporting.title)

    def held(self, documents: Iterable[Passage]) -> set[Passage]:
        """Those of the `documents` that some passage counts as. It takes one pass over them all."""
        by_title, by_text = defaultdict(list), defaultdict(list)
        for document in set(documents):
            by_title[_plain_title(document.title)].append(document)
            by_text[" ".join(document.text.split())].append(document)
        held: set[Passage] = set()
        for number in range(len(self)):
            title = self._passages[2 * number]
            alike = by_title.get(_plain_title(title), []) if title else []
            if not title or "" in by_title:  # Without a title, the text decides.
                alike = alike + by_text.get(" ".join(self._passage(number).text.split()), [])
            held.update(each for each in alike if self.same(self._passage(number), each))
        return held

    def _passage(self, number: int) -> Passage:
        return Passage(self._passages[2 * number], self._passages[2 * number + 1])

    def _search(self, query: str, k: int) -> list[Passage]:
        terms = _stems(itertools.islice(words(query[:MAX_QUERY_CHARS]), MAX_QUERY_WORDS))
        known = [number for number in map(self._number, terms) if number is not None]
        if not known or k < 1:
            return []
        best = _best(self._scorer.get_scores_from_ids(known), k)
        return list(map(self._passage, best))

    def _number(self, term: str) -> int | None:
        number = bisect.bisect_left(self._terms, term)
        return number if number < len(self._terms) and self._terms[number] == term else None


def _best(scores: np.ndarray, k: int) -> list[int]:
    """The indices of the best `k`. It sorts only what reaches the k-th highest block's peak."""
    peaks = np.sort(np.maximum.reduceat(scores, np.arange(0, len(scores), _BLOCK)))
    floor = peaks[-k] if k <= len(peaks) else 0
    contenders = np.flatnonzero(scores >= floor if floor else scores)
    return contenders[np.argsort(-scores[contenders], kind="stable")[:k]].tolist()


def _plain_title(title: str) -> str:
    """A title without HTML escapes, which HotpotQA has, and with one form of each accent."""
    return unicodedata.normalize("NFC", html.unescape(title))


_open_indexes: weakref.WeakValueDictionary[Path, Index] = weakref.WeakValueDictionary()


def open_corpus(path: Path, index_folder: str) -> Index:
    """The index of text and Markdown files, or of records with a `text` and perhaps a `title`."""
    if files := _documents_in(path):
        names = [_document_name(path, file) for file in files]
        key = names, _PASSAGE_CHARS, _READING_FORMAT, _INDEX_FORMAT
        folder = saved.folder_for(index_folder, "bm25", files, *key)
        return _open_index(path, folder, _read_documents(path, files))
    return open_pool(path, index_folder, "", lambda record: [_record_passage(record)])


def open_pool(
    path: Path, index_folder: str, dataset: str, paragraphs: Callable[[Record], Iterable[Passage]]
) -> Index:
    """The index of the paragraphs that come with a file's questions."""

    def read() -> Iterator[Passage]:
        for passages in read_records(path, paragraphs, "Indexing"):
            yield from passages
        skipped = len(_texts_in(path))
        log_remarks(path, {"text files skipped beside its larger files of records: {}": skipped})

    folder = saved.folder_for(index_folder, "bm25", path, dataset, _INDEX_FORMAT)
    return _open_index(path, folder, read(), pooled=bool(dataset))


def _open_index(
    path: Path, folder: Path, passages: Iterator[Passage], pooled: bool = False
) -> Index:
    """The index in `folder`. The `passages` are read only if it has to be built."""
    if (index := _open_indexes.get(folder)) is None:
        saved.ensure(folder, lambda empty: _write_index(empty, path, _distinct(path, passages)))
        index = _open_indexes[folder] = Index(folder, pooled=pooled)
    return index


def _distinct(path: Path, passages: Iterable[Passage]) -> Iterator[Passage]:
    seen: set[bytes] = set()
    remarks: Counter[str] = Counter()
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
    log_remarks(path, remarks)
    logger.info(f"{path}: passages to index: {len(seen):,}.")


def _record_passage(record: Record) -> Passage:
    if "text" not in record:
        record = {key.strip().casefold(): value for key, value in record.items()}
    if "question" in record and "text" not in record:
        raise ValueError("a question, not a passage. A corpus has `title` and `text`")
    text = required_field(record, "text")
    if not isinstance(text, list):
        text = [text]
    elif text and isinstance(text[0], list):
        raise ValueError("`text` is a whole article. Use the dump whose name ends in -abstracts")
    sentences = (text_of(sentence, "text").strip() for sentence in text)
    title = "" if record.get("title") is None else text_of(record["title"], "title")
    return Passage(title.strip(), " ".join(filter(None, sentences)))


def _write_index(folder: Path, source: Path, passages: Iterable[Passage]) -> None:
    numbers: dict[str, int] = defaultdict(itertools.count().__next__)
    tokens, ends = array("i"), array("q", [0])

    def titles_and_texts() -> Iterator[str]:
        for passage in passages:
            tokens.extend(map(numbers.__getitem__, words(str(passage))))
            ends.append(len(tokens))
            yield from (passage.title, passage.text)

    _write_texts(folder / "passages", titles_and_texts())
    if not tokens:
        raise InputError(
            f"{source} has no passages to search. Name .txt or .md files, or JSON lines of "
            '{"title": ..., "text": ...}.'
        )
    terms, term_of_word = np.unique(np.array(_stems(numbers), dtype="T"), return_inverse=True)
    _write_texts(folder / "terms", terms)
    counts = _counts(term_of_word.astype(np.int32)[tokens], np.asarray(ends), len(terms))
    _scorer(counts, lengths=np.diff(ends)).save(folder)


def _counts(tokens: np.ndarray, ends: np.ndarray, terms: int) -> sparse.csc_matrix:
    """The counts, as [passages, terms]. Passage i is `tokens[ends[i]:ends[i + 1]]`."""
    ones = np.ones(len(tokens), np.float32)
    counts = sparse.csr_matrix((ones, tokens, ends), shape=(len(ends) - 1, terms)).tocsc()
    counts.sum_duplicates()
    return counts


def _scorer(counts: sparse.csc_matrix, lengths: np.ndarray) -> Any:
    """Lucene's BM25: idf * count / (count + k1 * (1 - b + b * length / mean length))."""
    holders = np.diff(counts.indptr)
    idf = np.log1p((len(lengths) - holders + 0.5) / (holders + 0.5)).astype(np.float32)
    saturation = (K1 * (1 - B + B * lengths / lengths.mean())).astype(np.float32)
    scores = counts.data
    scores /= scores + saturation[counts.indices]
    scores *= np.repeat(idf, holders)
    scorer = _bm25s().BM25(k1=K1, b=B, method="lucene")
    scorer.vocab_dict, scorer.nonoccurrence_array = {}, None  # Our terms are memory-mapped.
    scorer.scores = {
        "data": scores,
        "indices": counts.indices,
        "indptr": counts.indptr,
        "num_docs": len(lengths),
    }
    return scorer


def _write_texts(path: Path, texts: Iterable[str]) -> None:
    offsets = array("q", [0])
    with path.with_suffix(".txt").open("wb") as file:
        for text in texts:
            offsets.append(offsets[-1] + file.write(text.encode()))
    np.save(path.with_suffix(".npy"), offsets)


class _Texts:
    """A memory-mapped list of the texts that `_write_texts` saved."""

    def __init__(self, path: Path) -> None:
        self._offsets = np.asarray(np.load(path.with_suffix(".npy"), mmap_mode="r"))
        with path.with_suffix(".txt").open("rb") as file:
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> str:
        return self._bytes[self._offsets[index] : self._offsets[index + 1]].decode()


def words(text: str) -> Iterator[str]:
    """The words of a text in lower case, without stop words."""
    found = _WORD.findall(unicodedata.normalize("NFC", text).lower())
    return itertools.filterfalse(_stop_words().__contains__, found)


def _stems(words: Iterable[str]) -> list[str]:
    return Stemmer.Stemmer("english", 0).stemWords(list(words))  # Threads cannot share one.


@functools.cache
def _bm25s() -> Any:
    """The bm25s package, imported without `jax.lax`, which would start the devices.

    A command that only calls APIs needs none, and one that trains must set its hosts up first.
    """
    lax = sys.modules.get("jax.lax")
    sys.modules["jax.lax"] = None  # type: ignore[assignment]  # Importing it now fails at once.
    try:
        return importlib.import_module("bm25s")
    finally:
        if lax:
            sys.modules["jax.lax"] = lax
        else:
            del sys.modules["jax.lax"]


@functools.cache
def _stop_words() -> frozenset[str]:
    return frozenset(_bm25s().stopwords.STOPWORDS_EN)


def _documents_in(path: Path) -> list[Path]:
    """Its text files, or none if it is records. A folder is of the kind that fills more of it."""
    if path.is_dir():
        texts = _texts_in(path)
        return texts if _total_bytes(texts) > _total_bytes(files_of(path)) else []
    (file,) = files_of(path)
    if file.suffix.lower() in _UNREAD:
        raise InputError(
            f"{path} cannot be a corpus. Save it as .txt or .md, or as JSON lines of "
            '{"title": ..., "text": ...}.'
        )
    return [file] if file.suffix.lower() in _TEXT and not _holds_records(file) else []


def _texts_in(folder: Path) -> list[Path]:
    return [file for file in _visible(folder) if file.suffix.lower() in _TEXT]


def _read_documents(path: Path, files: list[Path]) -> Iterator[Passage]:
    """The passages of text files, titled by the file's name and any Markdown heading."""
    if path.is_dir():
        skipped = len(_visible(path)) - len(files)
        log_remarks(path, {"files skipped, as neither text nor Markdown: {}": skipped})
    for file in files:
        text, name = read_text(file, _MAX_DOCUMENT_BYTES), _document_name(path, file)
        sections = _sections(text) if file.suffix.lower() in _MARKDOWN else [("", text)]
        for heading, body in sections:
            title = f"{name}: {heading[:200]}" if heading else name
            yield from (Passage(title, piece) for piece in _pieces(body.strip()))


def _document_name(path: Path, file: Path) -> str:
    return valid_text(file.relative_to(path).as_posix() if path.is_dir() else file.name)


def _sections(text: str) -> Iterator[tuple[str, str]]:
    heading, start, fence = "", 0, None
    for line in _FENCE_OR_HEADING.finditer(text):
        if line[1]:
            fence = None if fence == line[1] else fence or line[1]
        elif not fence:  # A comment in a block of code is no heading.
            yield heading, text[start : line.start()]
            heading, start = line[2], line.end()
    yield heading, text[start:]


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _PASSAGE_CHARS
        if end < len(text):
            cuts = (text.rfind(mark, start + _PASSAGE_CHARS // 4, end) for mark in _BREAKS)
            end = next((cut + 1 for cut in cuts if cut >= 0), end)
        if piece := text[start:end].strip():
            yield piece
        start = end


def _holds_records(file: Path) -> bool:
    """Whether its first bytes show JSON lines, whatever the file is called."""
    try:
        with file.open("rb") as stream:
            return bool(re.match(rb'[^\w"{]{0,20}\{[\s\0]*"', stream.read(64)))
    except OSError:
        return False  # Reading it says why.


def _visible(folder: Path) -> list[Path]:
    return [
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file() and not any(p.startswith(".") for p in file.relative_to(folder).parts)
    ]


def _total_bytes(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files)
