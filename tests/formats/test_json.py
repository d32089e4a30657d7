import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_jax.errors import InputError
from harness_jax.formats.table import MAX_BYTES
from harness_jax.tasks.load import load_task

PAIRS = [("Café “€”?", "Straße"), ("1 + 1", "2")]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]
TEXT = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def load(folder, content):
    path = folder / "rows.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_task(str(path))


def pairs(task, limit=None):
    return [(question.text, question.expected) for question in task.questions(limit, seed=0)]


SAVED = {
    **{name: TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "crlf": TEXT.replace("\n", "\r\n"),
    "blank lines": "\n \n" + TEXT.replace("\n", "\n\n"),
    "joined files": TEXT.replace("\n", "\n\ufeff", 1),
    "keys": TEXT.replace('"question"', '"id": 1, " Question "').replace("answer", "ANSWER"),
    "array": json.dumps(ROWS, indent=2),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, how):
    assert pairs(load(tmp_path, SAVED[how])) == PAIRS


@pytest.mark.parametrize("spelling", ["42", "1.50", "1e3", "-0", "true", "9" * 40])
def test_numbers_and_booleans_keep_their_spelling(tmp_path, spelling):
    assert pairs(load(tmp_path, f'{{"question": "q", "answer": {spelling}}}')) == [("q", spelling)]


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(st.lists(st.text().map("a\u2028\x85{}".format), min_size=1, max_size=4), st.booleans())
def test_any_text_survives(tmp_path_factory, texts, escaped):
    rows = (json.dumps({"question": t, "answer": t}, ensure_ascii=escaped) for t in texts)
    task = load(tmp_path_factory.mktemp("rows"), "\n".join(rows))
    assert pairs(task) == [(text, text) for text in texts]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"question": "q", "ans', "cut short, or not JSON"),
        ("{'question': 'q', 'answer': 'a'}", "cut short, or not JSON"),
        ('["q", "a"]', "not a JSON object"),
        ('{"prompt": "q", "answer": "a"}', r"no `question` among the keys \['prompt', 'answer'\]"),
        ('{"question": " ", "answer": "a"}', "`question` is empty"),
        ('{"question": "q", "answer": null}', "`answer` is empty"),
        ('{"question": "q", "answer": NaN}', "`answer` is empty"),
        ('{"question": "q", "answer": []}', "`answer` is empty"),
        ('{"question": "q", "answer": "a", "Answer": "b"}', "`answer` is given more than once"),
        ('{"question": "\\ud83d", "answer": "a"}', "`question` holds half"),
    ],
)
def test_a_wrong_row_is_named_by_file_and_line(tmp_path, row, cause):
    with pytest.raises(InputError, match=rf"rows\.jsonl, line 4(, row 3)?: {cause}"):
        load(tmp_path, f"{TEXT}\n{row}\n{TEXT}")


@pytest.mark.parametrize("content", ["", "\n", "[]"])
def test_a_file_without_rows_is_refused(tmp_path, content):
    with pytest.raises(InputError, match="has no rows"):
        load(tmp_path, content)


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "huge.jsonl").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 200 MB"):
        load_task(file.name)


@pytest.mark.slow
def test_a_hundred_thousand_rows_are_fine(tmp_path):
    task = load(tmp_path, "".join(f'{{"question": {i}, "answer": 0}}\n' for i in range(100_000)))
    assert pairs(task, limit=2) == [("0", "0"), ("1", "0")]
    assert len(task.sample("heldout", 10**6, seed=0)) == 40_000
