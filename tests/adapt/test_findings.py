"""What `adapt` says first and last."""

import re
from types import SimpleNamespace

import pytest

from harness_jax.adapt.findings import findings
from harness_jax.adapt.intervals import gain_interval
from harness_jax.settings import Settings
from harness_jax.tasks.task import Start
from tests.adapt.adapting import models, program
from tests.commands import harness_jax


@pytest.mark.parametrize(
    ("better", "worse", "same", "verdict", "too_small"),
    [
        (4, 0, 0, "noise", True),
        (12, 0, 0, "better", False),
        (3, 1, 8, "noise", True),
        (10, 7, 58, "noise", False),
        (1, 15, 59, "worse", False),
    ],
)
def test_a_gain_is_told_from_noise_and_from_too_little_data(
    better, worse, same, verdict, too_small
):
    before = [0] * better + [1] * (worse + same)
    after = [1] * better + [0] * worse + [1] * same
    result = {"heldout_questions": len(before), "gain_interval": gain_interval(before, after)}
    start = Start(SimpleNamespace(draw=lambda *_: []), "old")
    found = findings(result, start, "new", [], Settings())
    assert (found["verdict"], found["too_small"]) == (verdict, too_small)


def test_it_says_first_who_sees_the_rows_and_last_what_was_copied(command, tmp_path):
    def quote(request):
        row = re.search(r"Question: (\S+)", request["messages"][-1]["content"])[1]
        return program(f"def solve(model, q):\n    'As in {row}.'\n    return str(eval(q))\n")

    with models(quote) as server:
        finished = harness_jax(*command(server, "--rounds=1"))
    solver, proposer, estimate, *_ = finished.stderr.splitlines()
    assert f"solver@{server.url}, will see every question" in solver
    assert f"proposer@{server.url}, will see the feedback rows" in proposer
    assert estimate.startswith("Estimate")
    assert "Text of 1 row is in the harness" in finished.stdout.splitlines()[-1]
    assert (tmp_path / "run" / "report.html").exists()
