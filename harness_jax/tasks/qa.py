"""Multi-hop QA files as tasks: their records, the paper's splits, and each one's scoring."""

import functools
import json
import logging
import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from harness_jax.chat import stable_hash
from harness_jax.errors import InputError
from harness_jax.formats.records import Record, log_remarks, read_records, required_field, text_of
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks import saved
from harness_jax.tasks.splits import wording
from harness_jax.tasks.task import Forms, Grade, Passage, Question, Split, read_options

logger = logging.getLogger(__name__)

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_VERDICTS = (["yes"], ["no"], ["noanswer"])

_TWO_WIKI_TYPES = ("inference", "compositional", "bridge_comparison", "bridge-comparison")

_ROWS_FORMAT = 1  # Raise it whenever the same file would give other rows.

_TEST_SIZE, _DEV_SIZE, _TRAIN_SIZE = 300, 500, 2000
PARTS = ("train", "dev", "test")
_FULL_SIZE = 1000  # With fewer questions, the test and development parts shrink in proportion.

_GRADED_BY = {"em": "exact match with", "f1": "F1 against the words of"}


@dataclass(frozen=True)
class Dataset:
    """One of the multi-hop QA data sets."""

    prefix: str
    title: str
    squad_f1: bool = False  # Yes and no are words like any other, and two empty answers agree.


HOTPOTQA = Dataset("hotpotqa", "HotpotQA")
MUSIQUE = Dataset("musique", "MuSiQue", squad_f1=True)
TWO_WIKI = Dataset("2wiki", "2WikiMultihopQA")

DATASETS = {dataset.prefix: dataset for dataset in (HOTPOTQA, MUSIQUE, TWO_WIKI)}


class QaRow(NamedTuple):
    """What is kept of one record."""

    question: str
    answers: tuple[str, ...]  # The gold answer, then its aliases.
    answer_id: str  # 2Wiki keeps aliases in another file, under this.
    stratum: str
    supporting: tuple[tuple[str, str], ...]  # Each a title and a text.


class Parts:
    """The paper's train, dev and test parts, stratified. Of questions worded alike, one is used."""

    def __init__(self, name: str, questions: Sequence[Question]) -> None:
        self._name, order = name, _interleaved(questions)
        self.alike = len(questions) - len(order)
        size = min(len(order), _FULL_SIZE)
        test = max(1, _TEST_SIZE * size // _FULL_SIZE)
        dev = test + max(2, _DEV_SIZE * size // _FULL_SIZE)
        self._parts = {
            "test": order[:test],
            "dev": order[test:dev],
            "train": order[dev:][:_TRAIN_SIZE],
        }

    def part(self, part: str, at_least: int = 1) -> list[Question]:
        if len(self._parts[part]) < at_least:
            raise InputError(
                f"{self._name} has too few different questions for a {part} part. "
                f"Use a file with at least {5 if part == 'train' else 3}."
            )
        return self._parts[part].copy()

    def sample(self, split: Split, count: int, seed: int, index: int, part: str) -> list[Question]:
        """Questions of a split. Held-out is the test part, and feedback a fifth of `part`."""
        questions = self.part(part, at_least=2)
        fifth = max(1, len(questions) // 5)
        portions = {"feedback": questions[:fifth], "scoring": questions[fifth:]}
        portion = self.part("test") if split == "heldout" else portions[split]
        random.Random(stable_hash(seed, split, index)).shuffle(portion)
        return portion[:count]


class QaTask:
    """A QA file as a task. `spec` is `FILE?key=value&...`, and `corpus` overrides the spec's.

    With `blanks`, a record's question may be empty.
    """

    def __init__(
        self,
        dataset: Dataset,
        spec: str,
        description: str | None,
        corpus: str,
        index_folder: str,
        blanks: bool = False,
    ) -> None:
        from harness_jax.tasks.retrieval import open_corpus, open_pool  # SciPy is slow to import.

        file, _, query = spec.partition("?")
        if not file:
            raise InputError(f"{dataset.prefix}: names no file. Use {dataset.prefix}:FILE.")
        self._dataset, self._path = dataset, Path(file).expanduser()
        forms: Forms = {"part": PARTS, "metric": tuple(METRICS), "corpus": "PATH"}
        aliases = {"aliases": "PATH"} if dataset is TWO_WIKI else {}
        options = read_options(dataset.prefix, query, {**forms, **aliases})
        self._part, self._metric = options.get("part"), options.get("metric", "em")
        shown = "&".join(f"{key}={options[key]}" for key in ("part", "metric") if key in options)
        self.name = f"{dataset.prefix}:{self._path.name}?{shown}".removesuffix("?")
        self.description = description or (
            f"{dataset.title}: questions whose answers take facts from several Wikipedia passages. "
            f"The returned string is graded by {_GRADED_BY[self._metric]} a short gold answer, "
            "ignoring case, punctuation and articles."
        )
        rows = _load_rows(self._path, dataset, index_folder, blanks)
        if dataset is TWO_WIKI:
            rows = _with_aliases(rows, self._path, options.get("aliases"))
        if corpus := corpus or options.get("corpus", ""):
            self.corpus = open_corpus(Path(corpus).expanduser(), index_folder)
        else:
            own = functools.partial(_paragraphs, dataset=dataset)
            self.corpus = open_pool(self._path, index_folder, dataset.prefix, own)
        documents = {Passage(*each) for row in rows for each in row.supporting}
        held = self.corpus.held(documents)
        self._questions = [_question(row, held) for row in rows]
        if held != documents:
            recall = "Recall counts only those" if held else "There is no recall to measure"
            logger.warning(
                f"{corpus or self._path} holds {len(held):,} of the {len(documents):,} supporting "
                f"documents. {recall}, and a question that rests on another may have no answer."
            )

    def questions(self, limit: int | None, seed: int) -> list[Question]:
        return (self._parts.part(self._part) if self._part else self._questions)[:limit]

    def sample(self, split: Split, count: int, seed: int, index: int = 0) -> list[Question]:
        part = "train" if self._part == "train" else "dev"
        return self._parts.sample(split, count, seed, index, part)

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        metric = METRICS[self._metric]
        return Grade(max(metric(answer, gold, self._dataset) for gold in question.item["answers"]))

    @functools.cached_property
    def _parts(self) -> Parts:
        parts = Parts(self.name, self._questions)
        log_remarks(self._path, {"questions in no part, as worded like another: {}": parts.alike})
        return parts


def _question(row: QaRow, held: Container[Passage]) -> Question:
    item = {"answers": tuple(row.answers), "stratum": row.stratum}
    supporting = tuple(
        Passage(title, text, absent=Passage(title, text) not in held)
        for title, text in row.supporting
    )
    return Question(row.question, row.answers[0], item, supporting)


def _interleaved(questions: Sequence[Question]) -> list[Question]:
    """Shuffles each stratum by hash and spreads it evenly, so that every slice is stratified."""
    distinct = {wording(q): q for q in sorted(questions, key=_contents)}
    strata = defaultdict(list)
    for words in sorted(distinct, key=stable_hash):
        strata[distinct[words].item["stratum"]].append(words)
    places = {
        words: ((rank + 0.5) / len(members), stratum)
        for stratum, members in strata.items()
        for rank, words in enumerate(members)
    }
    return [distinct[words] for words in sorted(places, key=places.__getitem__)]


def _contents(question: Question) -> tuple[object, ...]:
    supporting = [(passage.title, passage.text) for passage in question.supporting]
    return question.text, question.expected, question.item["stratum"], supporting


def tokens(answer: str) -> list[str]:
    """The words of an answer, normalised as in SQuAD. "The A-Team" gives "ateam" alone."""
    return _ARTICLE.sub(" ", answer.lower().translate(_PUNCTUATION)).split()


def exact_match(answer: str, gold: str, dataset: Dataset) -> float:
    return float(tokens(answer) == tokens(gold))


def f1(answer: str, gold: str, dataset: Dataset) -> float:
    given, wanted = tokens(answer), tokens(gold)
    if given == wanted:
        return float(bool(wanted) or dataset.squad_f1)
    if not dataset.squad_f1 and (given in _VERDICTS or wanted in _VERDICTS):
        return 0.0
    return 2 * (Counter(given) & Counter(wanted)).total() / (len(given) + len(wanted))


METRICS = {"em": exact_match, "f1": f1}


def _load_rows(path: Path, dataset: Dataset, index_folder: str, blanks: bool) -> list[QaRow]:
    """The rows of a file, which is parsed once and then cached in the index folder."""
    folder = saved.folder_for(index_folder, "questions", path, dataset.prefix, _ROWS_FORMAT, blanks)
    saved.ensure(folder, lambda empty: _save_rows(path, dataset, empty / "rows.jsonl", blanks))
    with (folder / "rows.jsonl").open("rb") as lines:
        log_remarks(path, json.loads(next(lines)))
        return [QaRow(*json.loads(line)) for line in lines]


def _with_aliases(rows: list[QaRow], path: Path, named: str | None) -> list[QaRow]:
    """The rows with 2Wiki's aliases, from the file beside `path` unless another is `named`."""
    file = Path(named).expanduser() if named else path.parent / "id_aliases.json"
    has_ids = any(row.answer_id for row in rows)
    if has_ids and (named or file.exists()):
        aliases = dict(read_records(file, _aliases))
        return [r._replace(answers=(*r.answers, *aliases.get(r.answer_id, ()))) for r in rows]
    if named:
        raise InputError(f"{path} has no `answer_id` to find aliases by. Use the data_ids release.")
    lack = "id_aliases.json beside it" if has_ids else "`answer_id`"
    logger.warning("%s has no %s, so aliases do not count.", path, lack)
    return rows


def _save_rows(path: Path, dataset: Dataset, target: Path, blanks: bool) -> None:
    remarks: Counter[str] = Counter()
    read = read_records(path, lambda each: read_row(each, dataset, remarks, blanks), "Reading")
    rows = [row for row in read if row]
    distinct = dict.fromkeys(rows)
    remarks["records skipped as repeats: {}"] = len(rows) - len(distinct)
    if not rows:
        log_remarks(path, remarks)
        raise InputError(f"{path} has no questions to score. Name a file of {dataset.title}.")
    with target.open("w") as file:
        file.writelines(json.dumps(line) + "\n" for line in (remarks, *distinct))


def _aliases(record: Record) -> tuple[str, list[str]]:
    entity, *names = (required_field(record, name) for name in ("Q_id", "aliases", "demonyms"))
    if not all(isinstance(some, list) for some in names):
        raise ValueError("`aliases` and `demonyms` must be lists. Fix the record")
    return str(entity), [text_of(name, "aliases") for some in names for name in some]


def read_row(record: Record, dataset: Dataset, remarks: Counter[str], blanks: bool) -> QaRow | None:
    """The row in a record, or None if it is not scored. Raises `ValueError` if it is malformed."""
    _check_dataset(record, dataset)
    question = text_of(required_field(record, "question"), "question").strip()
    if not (question or blanks):
        raise ValueError("`question` is empty. Fix or remove the record")
    if not _is_answerable(record):
        remarks["records skipped as unanswerable: {}"] += 1
        return None
    if record.get("answer") is None or not (answer := text_of(record["answer"], "answer").strip()):
        raise ValueError(
            "no `answer`. If this is the test file, which has none, use the dev or the train file"
        )
    if dataset is MUSIQUE:
        aliases = _list(record.get("answer_aliases") or [], "answer_aliases")
        supporting = [passage for passage, supports in _musique_paragraphs(record) if supports]
        hops = re.match(r"\d+hop", str(record.get("id")))
        stratum = hops[0] if hops else f"{len(supporting)}hop"
    else:
        aliases, supporting = [], _supporting(record, dataset, remarks)
        stratum = text_of(required_field(record, "type"), "type") if dataset is TWO_WIKI else ""
    return QaRow(
        question,
        (answer, *(text_of(alias, "answer_aliases") for alias in aliases)),
        str(record.get("answer_id") or ""),
        stratum,
        tuple(dict.fromkeys((passage.title, passage.text) for passage in supporting)),
    )


def _paragraphs(record: Record, dataset: Dataset) -> list[Passage]:
    """The passages that a record adds to the corpus. Its other fields give its answer away."""
    if not _is_answerable(record):
        return []
    if record.get(name := "paragraphs" if dataset is MUSIQUE else "context") is None:
        raise ValueError(f"no `{name}` to search. Name the documents with --corpus, or fix it")
    if dataset is MUSIQUE:
        return [passage for passage, _ in _musique_paragraphs(record)]
    return [passage for passage, _ in _context(record, dataset)]


def _check_dataset(record: Record, named: Dataset) -> None:
    if "paragraphs" in record and "question" in record:
        seems = MUSIQUE
    elif "evidences" in record or record.get("type") in _TWO_WIKI_TYPES:
        seems = TWO_WIKI
    elif "level" in record or record.get("type") == "bridge":
        seems = HOTPOTQA
    elif "text" in record and "question" not in record:
        raise ValueError("a passage, not a question. Name this file as the corpus")
    else:
        return
    if seems is not named:
        raise ValueError(
            f"this seems to be {seems.title}, not {named.title}. Use {seems.prefix}:FILE"
        )


def _is_answerable(record: Record) -> bool:
    return record.get("answerable") is None or _flag(record["answerable"], "answerable")


def _musique_paragraphs(record: Record) -> list[tuple[Passage, bool]]:
    if record.get("paragraphs") is None:  # Only the pool needs them.
        return []
    table = _table(record, "paragraphs", "title", "paragraph_text", "is_supporting")
    return [
        (_passage(title, text_of(text, "paragraph_text")), _flag(supports, "is_supporting"))
        for title, text, supports in table
    ]


def _context(record: Record, dataset: Dataset) -> list[tuple[Passage, int]]:
    """Each paragraph, and how many sentences it has."""
    if record.get("context") is None:  # Only the pool needs it.
        return []
    space = "" if dataset is HOTPOTQA else " "  # HotpotQA's sentences bring their own.
    context = []
    for title, sentences in _table(record, "context", "title", "sentences"):
        sentences = [text_of(sentence, "context") for sentence in _list(sentences, "context")]
        context.append((_passage(title, space.join(sentences)), len(sentences)))
    return context


def _supporting(record: Record, dataset: Dataset, remarks: Counter[str]) -> list[Passage]:
    by_title = {entry[0].title: entry for entry in reversed(_context(record, dataset))}
    supporting = []
    for title, sentence in _table(record, "supporting_facts", "title", "sent_id"):
        named = _passage(title, "")
        passage, sentences = by_title.get(named.title, (named, None))
        if not str(sentence).isdecimal():
            raise ValueError(f"`supporting_facts` holds {sentence!r:.60} as an index. Fix it")
        if sentences is None:
            remarks["supporting facts whose paragraph is absent, and known by title only: {}"] += 1
        elif int(sentence) >= sentences:
            remarks["supporting facts past the end of their paragraph, which still counts: {}"] += 1
        supporting.append(passage)
    return supporting


def _passage(title: Any, text: str) -> Passage:
    return Passage(text_of(title, "title").strip(), text.strip())


def _table(record: Record, name: str, *columns: str) -> list[Any]:
    """The rows of a field that holds lists, objects, or one object of columns."""
    value = _decoded(required_field(record, name))
    try:
        if isinstance(value, dict):
            return list(zip(*(_list(value[column], name) for column in columns), strict=True))
        rows = [[r[c] for c in columns] if isinstance(r, dict) else r for r in _list(value, name)]
        if all(isinstance(row, list) and len(row) == len(columns) for row in rows):
            return rows
    except (KeyError, ValueError):
        pass
    raise ValueError(f"each entry of `{name}` needs {', '.join(columns)}. Fix the record")


def _list(value: Any, name: str) -> list[Any]:
    if not isinstance(value := _decoded(value), list):
        raise ValueError(f"`{name}` holds {value!r:.60} in place of a list. Fix the record")
    return value


def _decoded(value: Any) -> Any:
    """A value, decoded if it is JSON text, as it is where Parquet could not hold a mixed list."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError:
        return value


def _flag(value: Any, name: str) -> bool:
    if value not in (True, False):
        raise ValueError(f"`{name}` holds {value!r:.60} in place of true or false. Fix the record")
    return bool(value)
