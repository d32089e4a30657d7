"""The proposer experiment's protocol and arithmetic. No model runs."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from experiments.proposer import parents, protocol, tables
from experiments.proposer.cases import broken, twins, unseen_cases
from experiments.proposer.solvers import Solvers
from experiments.proposer.tasks import Task
from harness_jax.settings.load import read_settings

TASK = Task("pets", "", "choice", [("It barks.", "dog"), ("It purrs.", "cat")], Path())


def test_the_splits_share_no_task_word_or_fault():
    tasks = *protocol.TRAINING_TASKS, *protocol.VALIDATION_TASKS, *protocol.TEST_TASKS
    words = [word for pairs in protocol.WORDS.values() for pair in pairs for word in pair]
    faults = [fault for split in parents.FAULTS.values() for fault in split.values()]
    assert all(len(set(each)) == len(each) for each in (tasks, words, faults))


@pytest.mark.parametrize("split", ["validation", "test"])
def test_twins_differ_only_in_their_solver_and_read_the_same_rows(split):
    cases = unseen_cases(split)
    assert len(twins(cases)) == 4 * len({case.task for case in cases if case.kind != "text"})
    for one, other in twins(cases).items():
        assert (one.task, one.parent, one.index) == (other.task, other.parent, other.index)
        assert one.solver.split("/")[:3] != other.solver.split("/")[:3]


@pytest.mark.parametrize("split", ["test", "second test"])
def test_every_unseen_fault_changes_every_parent_that_it_is_put_in(split):
    for parent in parents.FEW_SHOT:
        assert broken(parent, split).keys() == parents.FAULTS[split].keys()


@pytest.mark.parametrize("parent", [*parents.FEW_SHOT, *parents.MORE_FEW_SHOT])
def test_every_working_parent_sends_the_same_chat(parent):
    def model(chat):
        return " ".join(f"{each['role'][0]}:{each['content']}" for each in chat)

    rows = [SimpleNamespace(question=x, answer=x.upper()) for x in ("near", "far")]
    model.examples = SimpleNamespace(nearest=lambda text, k: rows)
    exec(parent, names := {})
    assert names["solve"](model, "new") == "u:far a:FAR u:near a:NEAR u:new"


@pytest.mark.parametrize(
    ("form", "reply"),
    [
        ("json", '{"top": "dog", "next": "cat"}'),
        ("tags", "<next>cat</next><top>dog</top>"),
        ("last line", "next: cat\ndog"),
    ],
)
def test_a_format_wraps_the_reply_with_another_answer(form, reply):
    messages = [{"role": "user", "content": "It barks. Which is it?"}]
    request = {"model": f"ideal/pets/{form}/top/next", "messages": messages}
    _, body = Solvers({}, {"pets": TASK}).answer(request)
    assert json.loads(body)["choices"][0]["message"]["content"] == reply


def test_a_lead_has_students_interval_paired_by_task():
    # The differences are 0.1, 0.2 and 0.3, so the margin is 4.303 * 0.1 / sqrt(3).
    found = tables.lead({"a": 0.1, "b": 0.7, "c": 1.0}, {"c": 0.7, "b": 0.5, "a": 0.0})
    assert found == pytest.approx((0.2, 0.2 - 0.2484, 0.2 + 0.2484), abs=1e-4)


def test_a_repair_beats_its_parent_and_nears_the_intact_one():
    assert tables.repaired({"parent": 0.1, "intact": 0.5, "scores": [0.1, 0.44, 0.45, 0.9]}) == 0.5
    assert tables.repaired({"parent": 0.0, "intact": 0.0, "scores": [0.0]}) == 0


def test_the_best_revision_is_chosen_by_the_scoring_rows():
    assert tables.chosen({"scoring": [0.5, 0.2, 0.5], "scores": [0.25, 1.0, 0.75]}) == 0.5


def test_the_starters_config_gives_the_prompt_that_it_was_trained_on():
    shipped, trained = read_settings("starter", {}), read_settings(protocol.FIELDS, {})
    for section in "revision", "report", "proposer_sampling":
        assert getattr(shipped, section) == getattr(trained, section)


def test_the_page_shows_the_stored_results():
    page = tables.PAGE.read_text()
    assert [name for name, table in tables.page_tables().items() if table not in page] == []
