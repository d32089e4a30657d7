from types import SimpleNamespace

import pytest

from harness_jax.errors import InputError
from harness_jax.harness.source import diff, entry_point, read_harness

PLAIN = SimpleNamespace(corpus=None)
WITH_CORPUS = SimpleNamespace(corpus=object())
SOURCE = 'def solve(model, question):\n    return "café €"\n'


def read(tmp_path, raw):
    (tmp_path / "mine.py").write_bytes(raw)
    return read_harness(tmp_path / "mine.py", PLAIN)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_harness_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    assert read(tmp_path, SOURCE.replace("\n", newline).encode(encoding)) == SOURCE


def test_a_coding_line_is_obeyed_and_stays_true_when_the_source_is_saved_again(tmp_path):
    body = 'solve = lambda model, question: "да"\n'
    source = read(tmp_path, f"#!/bin/python\n# coding: koi8-r\n{body}".encode("koi8-r"))
    assert source.endswith(body)
    assert read(tmp_path, source.encode()) == source


def test_reading_executes_nothing(tmp_path):
    read(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w')\nfrom os import stat as solve".encode())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b"x = 1\ndef solve(model, question)\n", r"mine.py, line 2: expected ':'"),
        (b"def solve(model, question): pass\nreturn 1\n", "line 2: 'return' outside function"),
        (b"class A:\n    def solve(self): ...\nsolve()", r"def solve\(model, question\)"),
        (b"", "defines no `solve`"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
        (b"#" * 1_000_001, "limit of 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_harness_is_refused_with_its_cause(tmp_path, raw, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, raw)


@pytest.mark.parametrize("name", ["absent.py", "."])
def test_a_path_that_is_no_file_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="Cannot read"):
        read_harness(tmp_path / name, PLAIN)


def test_diff_is_unified_even_without_a_final_newline():
    assert diff("a\nb", "a\nc\n") == "--- parent\n+++ revision\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n"
    assert diff(SOURCE, SOURCE) == ""


def test_a_file_with_the_other_entry_point_is_told_which_one_its_task_needs(tmp_path):
    read(tmp_path, SOURCE.encode())
    with pytest.raises(InputError, match=r"`solve`.* a corpus.* run\("):
        read_harness(tmp_path / "mine.py", WITH_CORPUS)
    source = f"def {entry_point(WITH_CORPUS)}: pass"
    with pytest.raises(InputError, match=r"`run`.* no corpus.* solve\("):
        read(tmp_path, source.encode())
    assert read_harness(tmp_path / "mine.py", WITH_CORPUS) == source
