import subprocess
import sys

import pytest

from harness_jax.errors import InputError
from harness_jax.tasks.load import load_task


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("maze", "gym:FAMILY.*jsonl.*py"),
        ("rows.xls", "Save it as .xlsx"),
        ("absent.jsonl", "Cannot read absent.jsonl"),
        ("gym:count_down", "Did you mean countdown"),
        ("gym:", "Choose from: ab, "),
        ("gym:products?max_digit=2", "Did you mean max_digits"),
        ("gym:products?seed=2", "no setting 'seed'"),
        ("gym:products?max_digits=2.5", "cannot read 'max_digits=2.5'"),
        ("gym:products?allow_negation=maybe", "a value like False"),
        ("gym:products?min_digits=3&max_digits=2", "max_digits must be >= min_digits"),
    ],
)
def test_a_wrong_task_is_refused_with_its_mend(spec, message):
    with pytest.raises(InputError, match=message):
        load_task(spec)


def test_a_file_task_is_named_alike_from_anywhere_and_imports_nothing_heavy(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"question": "q", "answer": "a"}')
    code = (
        "import sys; from harness_jax.tasks.load import load_task\n"
        "task = load_task(sys.argv[1], 'Mine.')\n"
        "print(task.name, task.description, {'jax', 'reasoning_gym'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "rows.jsonl"])
    assert printed == b"rows.jsonl Mine. set()\n"
