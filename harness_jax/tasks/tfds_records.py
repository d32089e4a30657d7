"""Reads a prepared TensorFlow Datasets data set, without TensorFlow or its cloud bucket."""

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

MAX_RECORDS = 1_000_000


class Prepared:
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
    """Only for this long, since a run folder in a bucket may need the machine's credentials."""
    with mock.patch.dict(os.environ, {} if "://" in data_dir else {"NO_GCE_CHECK": "true"}):
        from tensorflow_datasets.core.utils import gcs_utils

        gcs_utils._is_gcs_disabled = True
        yield


def _command(name: str, data_dir: str) -> str:
    return shlex.join(["python", "-m", "harness_jax.tasks.tfds_prepare", name, data_dir])


def _texts(stored: Any, labels: Sequence[str]) -> list[str]:
    """A label of -1, as in a test set that keeps its answers secret, is no value."""
    numbers = stored.int64_list.value
    return [
        *(value.decode(errors="replace") for value in stored.bytes_list.value),
        *(f"{value:.7g}" for value in stored.float_list.value),
        *([labels[number] for number in numbers if number >= 0] if labels else map(str, numbers)),
    ]
