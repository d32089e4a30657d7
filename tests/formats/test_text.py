import gzip
import json
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness_jax.errors import InputError
from harness_jax.formats.text import decode, read_python
from harness_jax.logs.read import read_transcripts
from tests.logs.made_up_logs import transcript
from tests.tasks.rows import pairs

WORDS = {
    "cp1250": "Zapomniałem hasła i proszę o pomoc",
    "cp1251": "Деньги списали дважды",
    "cp1252": "Le café est déjà payé, 5 €",
    "cp1253": "Ξέχασα τον κωδικό μου",
    "cp1254": "Şifremi unuttum, ürün de hasarlı",  # noqa: RUF001
    "gbk": "我忘记了密码",
    "shift_jis": "パスワードを忘れてしまいました",
    "mac_roman": "Le café est déjà payé",
    **dict.fromkeys(("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"), "Да, 好 é"),
}


def saved(folder, words, encoding):
    (path := folder / "rows.csv").write_text(f'question,answer\n"{words}",a\n', encoding)
    return path


@pytest.mark.parametrize(("encoding", "words"), WORDS.items())
def test_an_encoding_is_detected_and_only_a_guess_is_shown(tmp_path, capsys, encoding, words):
    assert pairs(saved(tmp_path, words, encoding)) == [(words, "a")]
    assert ("--encoding" in capsys.readouterr().err) != encoding.startswith("utf")


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
@example("+AGE-b +ZeVnLIqe-")
@example("~{<:Ky2;S{#~}")
@example("\x1b$B$3$s\x1b(B")
@example("\x1b[1mbold\x1b[0m" * 9)
@example('<meta charset="windows-1251"> é')
@example("a\n" * 1_000_000 + "é")
def test_utf_8_is_always_read_as_utf_8(text):
    assert decode(Path("any"), text.encode()) == text


@pytest.mark.parametrize("encoding", ["koi8-r", "cp866", "utf-16-le", "utf-8"])
def test_a_named_encoding_is_obeyed(tmp_path, capsys, encoding):
    assert pairs(saved(tmp_path, "Да", encoding), encoding=encoding) == [("Да", "a")]
    (path := tmp_path / "rows.jsonl").write_text('{"question": "Да", "answer": 1}', encoding)
    assert pairs(path, encoding=encoding) == [("Да", "1")]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "words"),
    [("latin-1", "è"), ("cp1251", "да"), ("gbk", "你好"), ("euc-jp", "はい"), ("euc-kr", "네")],
)
def test_a_python_file_is_read_by_its_coding_line(tmp_path, encoding, words):
    (path := tmp_path / "mine.py").write_text(f"# coding: {encoding}\nf = {words!r}\n", encoding)
    assert read_python(path, "f()") == f"# coding: utf-8\nf = {words!r}\n"


def test_a_comment_on_decoding_is_no_coding_line(tmp_path):
    source = "# Constrained decoding: pick a label.\nf = 'é'\n"
    (path := tmp_path / "mine.py").write_text(source, "utf-8")
    assert read_python(path, "f()") == source


@pytest.mark.parametrize(("name", "pack"), [("log.json", bytes), ("log.json.gz", gzip.compress)])
def test_a_log_is_read_in_the_named_encoding(tmp_path, name, pack):
    log = transcript(("ls", "Да"))
    (tmp_path / name).write_bytes(pack(json.dumps(log, ensure_ascii=False).encode("cp866")))
    assert read_transcripts(tmp_path / name, None, "cp866").episodes[0].calls[0].result == "Да"


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("utf-8", "line 2: not utf-8 text.*--encoding"),
        ("cp9999", "unknown encoding 'cp9999'"),
        ("base64", "unknown encoding 'base64'"),
    ],
)
def test_a_wrong_encoding_is_refused(tmp_path, encoding, message):
    with pytest.raises(InputError, match=message):
        pairs(saved(tmp_path, "Да", "cp1251"), encoding=encoding)
