"""`tfds:NAME?split=...&question=a,b&answer=c&data_dir=...`: a prepared data set as a task."""

import contextlib
import functools
import operator
import os
import shlex
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

from harness_jax.errors import InputError
from harness_jax.formats.records import log_remarks
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.graders.text import is_stated
from harness_jax.tasks.qa import tokens
from harness_jax.tasks.rows import ListTask
from harness_jax.tasks.task import Grade, Question, read_options

MAX_RECORDS = 1_000_000

_OPTIONS = {"split": "NAME", "question": "A,B", "answer": "C", "data_dir": "PATH"}
_SPLITS = ("validation", "test", "train")  # In order of preference, as are the answers.
_SQUAD_ANSWERS = ("answers", "answers/text")
_ANSWERS = ("short_answer", "answer", *_SQUAD_ANSWERS)  # GSM8K's `answer` is the whole working.


class TfdsTask(ListTask):
    """A data set of TensorFlow Datasets as a task."""

    def __init__(self, spec: str, description: str | None = None) -> None:
        name, _, query = spec.partition("?")
        if not name:
            raise InputError(
                "tfds: needs a data set's name, as in tfds:gsm8k or tfds:mrqa/hotpot_qa."
            )
        options = read_options(f"tfds:{name}", query, _OPTIONS)
        data_dir = options.get("data_dir") or os.environ.get("TFDS_DATA_DIR")
        data_dir = os.path.expanduser(data_dir or "~/tensorflow_datasets")  # noqa: PTH111 (gs://)
        with without_cloud(data_dir):
            data = _PreparedDataset(name, data_dir)
            asked, answer = _choose_features(name, options, sorted(data.features))
            split = options.get("split") or next(
                s for s in (*_SPLITS, *data.splits) if s in data.splits
            )
            rows = data.rows(split, [*asked, answer])
        questions = [question for row in rows if (question := _question(row))]
        if not questions:
            raise InputError(
                f"{name} has no record with both a question and an answer in {split}. Choose "
                f"another ?split= from {', '.join(data.splits)}."
            )
        skipped = {"skipped {} records without a question or an answer": len(rows) - len(questions)}
        log_remarks(name, skipped)
        self._squad = answer in _SQUAD_ANSWERS
        self.multiline = any(all("\n" in gold for gold in q.item["answers"]) for q in questions)
        super().__init__(f"tfds:{spec}", questions, description)

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        same = _same_for_squad if self._squad else is_stated
        return Grade(float(any(same(answer, gold) for gold in question.item["answers"])))


def _same_for_squad(*texts: str) -> bool:
    """Whether texts are equal by SQuAD's rules. One without tokens, such as A, is kept whole."""
    forms = {" ".join(tokens(text.casefold())) or text.strip().casefold() for text in texts}
    return len(forms) == 1


def _choose_features(
    name: str, options: dict[str, str], features: Sequence[str]
) -> tuple[list[str], str]:
    """The features that make up the question, and the one with the accepted answers."""
    usual = "context,question" if "context" in features else "question"
    asked = [each.strip() for each in options.get("question", usual).split(",")]
    answer = options.get("answer") or next((a for a in _ANSWERS if a in features), "answer")
    if missing := [each for each in (*asked, answer) if each not in features]:
        raise InputError(
            f"{name} has no feature {' or '.join(map(repr, missing))} of text or numbers. Write "
            f"tfds:{name}?question=A,B&answer=C, with these to choose from: {', '.join(features)}."
        )
    if answer in asked:
        raise InputError(f"{answer!r} is both in {name}'s question and its answer. Choose another.")
    return asked, answer


def _question(row: list[list[str]]) -> Question | None:
    """A record's question, if it has one. A blank line parts features, and a newline items."""
    *parts, answers = ([text.strip() for text in values if text.strip()] for values in row)
    text = "\n\n".join("\n".join(part) for part in parts if part)
    return Question(text, answers[0], {"answers": answers}) if parts[-1] and answers else None


class _PreparedDataset:
    """A data set on disk. Use it inside `without_cloud`."""

    def __init__(self, name: str, data_dir: str) -> None:
        from tensorflow_datasets.core import read_only_builder, registered, utils

        self._name, self._data_dir = name, data_dir
        try:  # `tfds.data_source` would go on to look for the data set's code, and to download.
            self._builder = read_only_builder.builder_from_files(name, data_dir=data_dir)
        except registered.DatasetNotFoundError:
            raise InputError(
                f"{name} is not prepared in {data_dir}. Name its folder with ?data_dir=, or "
                f"download it with:\n{_command(name, data_dir)}"
            ) from None
        except Exception as error:
            raise self._unreadable(error) from None
        info = self._builder.info
        if not {each.value for each in info.available_file_formats()} & {"array_record", "parquet"}:
            other = f"{data_dir.rstrip('/')}_array_record"
            raise InputError(
                f"{name} in {data_dir} is in TFRecord files, which need TensorFlow. Prepare it "
                f"again, then add ?data_dir={other}:\n{_command(name, other)}"
            )
        self.splits: list[str] = sorted(info.splits)
        tensors = info.features.get_tensor_info()
        flat = utils.flatten_nest_dict(tensors) if isinstance(tensors, dict) else {}
        self.features = {path: each for path, each in flat.items() if len(each.shape) <= 1}

    def rows(self, split: str, features: Sequence[str]) -> list[list[list[str]]]:
        """For each record and each of `features`, its values as text. No other is decoded."""
        from tensorflow_datasets.core import decode
        from tensorflow_datasets.proto import tf_example_pb2

        self._check_size(split)
        labels, rows = {path: self._labels(path) for path in features}, []
        raw = decode.DeserializeMethod.RAW_BYTES
        try:
            for record in self._builder.as_data_source(split, deserialize_method=raw):
                stored = tf_example_pb2.Example.FromString(record).features.feature
                rows.append([_texts(stored[path], labels[path]) for path in features])
        except Exception as error:  # The readers raise many kinds.
            raise self._unreadable(error) from None
        return rows

    def _check_size(self, split: str) -> None:
        try:
            count = self._builder.info.splits[split].num_examples
        except (ValueError, KeyError, AssertionError):
            raise InputError(
                f"{self._name} has no split {split!r}. Choose from {', '.join(self.splits)}."
            ) from None
        if not 0 < count <= MAX_RECORDS:
            raise InputError(
                f"{self._name} has {count:,} records in {split}. Take a slice with 1 to "
                f"{MAX_RECORDS:,}, such as ?split={self.splits[0]}[:1000]."
            )

    def _labels(self, path: str) -> Sequence[str]:
        """The words for a feature's numbers, if it is a class label or a truth value."""
        if np.issubdtype(self.features[path].np_dtype, np.bool_):
            return ("false", "true")
        feature = functools.reduce(operator.getitem, path.split("/"), self._builder.info.features)
        return getattr(feature, "names", ())

    def _unreadable(self, error: Exception) -> InputError:
        return InputError(
            f"Cannot read {self._name} in {self._data_dir}: {' '.join(str(error).split()):.300}. "
            f"Check the name, or remove its folder and run:\n{_command(self._name, self._data_dir)}"
        )


@contextlib.contextmanager
def without_cloud(data_dir: str) -> Iterator[None]:
    """Keeps TFDS from contacting Google Cloud.

    The environment is restored afterwards, since a run folder in a bucket may need credentials.
    """
    with mock.patch.dict(os.environ, {} if "://" in data_dir else {"NO_GCE_CHECK": "true"}):
        from tensorflow_datasets.core.utils import gcs_utils

        gcs_utils._is_gcs_disabled = True
        yield


def _command(name: str, data_dir: str) -> str:
    return shlex.join(["python", "-m", "harness_jax.tasks.tfds_prepare", name, data_dir])


def _texts(stored: Any, labels: Sequence[str]) -> list[str]:
    """A feature's values as text, without the label -1, which hides a test set's answers."""
    numbers = stored.int64_list.value
    return [
        *(value.decode(errors="replace") for value in stored.bytes_list.value),
        *(f"{value:.7g}" for value in stored.float_list.value),
        *([labels[number] for number in numbers if number >= 0] if labels else map(str, numbers)),
    ]
