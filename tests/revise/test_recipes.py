"""The scripted teacher through `collect`, on families whose answers are worked out apart."""

import json
import re
from pathlib import Path

import pytest

from harness_jax.harness import edits
from harness_jax.harness.seeds import SEED
from harness_jax.revise import recipes
from tests.adapt.unforked import no_forks
from tests.commands import result_of, write_jsonl
from tests.mock_endpoint import completion, serve
from tests.revise import drills

pytestmark = pytest.mark.slow


def program(recipe):
    return edits.apply(SEED, recipes.PROGRAMS[recipe]).source


def broken(source):
    """The harness with each fault that it can have, one at a time."""
    body, _, result = source.rstrip().rpartition("    return ")
    answered = f"{body}    answer = {result}\n    return "
    limit = r'max_tokens=\d+|stop="\\n"(?=\))'
    faults = {
        "crash": source.replace("import re, sympy", "import sympy"),
        "cut off": re.sub(limit, "max_tokens=1", source),
        "truncated": f"{answered}answer[:1]\n",
        "wrapped": f'{answered}"I think that it is " + answer + "!"\n',
    }
    return {fault: faulty for fault, faulty in faults.items() if faulty != source}


def solver(request):
    """Given one fact, it says a passage's last word, or else the first. More facts confuse it."""
    if request.get("max_tokens", request.get("max_completion_tokens")) == 1:
        return completion("A", finish_reason="length")
    prompt = next(each["content"] for each in request["messages"] if each["role"] == "user")
    fact, *rest = prompt.split(".")
    if len(rest) != 1:
        return "?"
    return fact.split()[-1 if "|" in fact else 0]


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drills")
    drills.write(folder)
    return folder


@pytest.fixture
def perfect(tmp_path, monkeypatch):
    """The diagnoses of the revisions that get everything right, by task and context."""
    no_forks(monkeypatch)

    def perfect(specs, *fields):
        fields = ("collect.contexts=1", "questions.feedback=2", "questions.scoring=3", *fields)
        fields = (f"tasks={','.join(map(str, specs))}", "collect.min_score=1", *fields)
        with serve(solver) as server:
            result = result_of(
                *("collect", "--teacher=scripted", f"--solver=s@{server.url}"),
                *(f"--workdir={tmp_path / 'run'}", *(f"--config.{field}" for field in fields)),
            )
        found = {}
        with Path(result["examples"]).open() as file:
            for row in map(json.loads, file):
                opening = " ".join(row["messages"][-1]["content"].split()[:2])
                found.setdefault((row["task"], row["context"]), []).append(opening)
        return found

    return perfect


def test_each_recipe_solves_its_own_kind_of_family_and_no_other(tasks, perfect):
    expected = {
        f"{tasks}/fraction_sums.jsonl": "Calculate the",
        f"{tasks}/missing_numbers.jsonl": "Solve the",
        f"{tasks}/way_back.jsonl": "Reverse the",
        f"{tasks}/shelf_labels.jsonl": "Sort the",
        f"{tasks}/trades.jsonl": "Other facts",
        f"hotpotqa:{tasks}/offices.jsonl": "Two passages",
    }
    assert perfect(expected) == {(task, 0): [opening] for task, opening in expected.items()}


def test_each_fault_gets_the_one_mend_that_undoes_it(tasks, perfect, tmp_path):
    sums, trades = f"{tasks}/fraction_sums.jsonl", f"{tasks}/trades.jsonl"
    calculator, focus = broken(program("calculator")), broken(program("focus"))
    parents = [(sums, calculator["crash"]), (sums, calculator["truncated"])]
    parents += [(trades, focus["cut off"]), (trades, focus["wrapped"])]
    file = write_jsonl(tmp_path / "p.jsonl", [{"task": t, "harness": h} for t, h in parents])
    found = perfect([sums, trades], f"collect.parents={file}")
    assert sorted(openings for (_, number), openings in found.items() if number < 0) == [
        ["It crashes.", "Calculate the"],
        ["Replies are", "Other facts"],
        ["The answer", "Calculate the"],
        ["The answer", "Other facts"],
    ]
