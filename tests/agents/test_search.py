"""Searching a small HotpotQA file, whose every question takes two hops."""

import re
from collections import Counter

import pytest

from harness_jax.agents.search import read_action
from harness_jax.commands.environments import check_environment
from harness_jax.settings.load import read_settings
from tests.agents.playing import fired, play, signs
from tests.commands import write_jsonl
from tests.qa_data import company, person, town, write_hotpotqa


@pytest.fixture(scope="module")
def searching(run, sandbox):
    def build(task, **fields):
        settings = read_settings(None, {"environment": "search", "tasks": task} | fields)
        blueprint = run(check_environment(settings))
        environment = blueprint.build(sandbox, None, {})
        assert blueprint.offers == environment.offers and not blueprint.roles
        return environment

    return build


@pytest.fixture(scope="module")
def hotpotqa(tmp_path_factory):
    return f"hotpotqa:{write_hotpotqa(tmp_path_factory.mktemp('qa') / 'dev.json', 30)}"


@pytest.fixture(scope="module")
def search(searching, hotpotqa):
    return searching(hotpotqa, **{"search.passages": "1", "agent.turns": "5"})


@pytest.fixture
def hops(run, search):
    """The replies that solve the first problem."""
    n = re.search(r"\d+", run(search.problem(0)).instruction)[0]
    return f"Search: {company(n)}", f"Search: {person(n)} born", f"Answer: {town(n)}"


@pytest.mark.parametrize(
    ("reply", "verb", "text"),
    [
        ("Search: Ida Marsh", "search", "Ida Marsh"),
        ("I need more.\r\n**search:** Ida\r\nAnswer: made up", "search", "Ida"),
        ("**Answer**: **Tromso**", "answer", "Tromso"),
        ("Final answer:\n\n-3 * 4", "answer", "-3 * 4"),
        ("Answer: *args", "answer", "*args"),
        ("I will search: later", "", ""),
        ("Answer:", "", ""),
    ],
)
def test_a_command_is_read_as_small_models_write_it(reply, verb, text):
    command = read_action(reply)
    assert command[:2] == (verb, text) and command.action in reply
    assert read_action(command.action) == command


def test_two_hops_raise_the_score_and_only_the_answer_is_rewarded(run, search, hops):
    episode, policy = run(play(search, *hops, verify_turns=True))
    verdicts = [step.verdict for step in episode.steps]
    assert [(v.score, v.reward) for v in verdicts] == [(0.25, 0), (0.5, 0), (1, 1)]
    assert [[name for name, holds in v.checks.items() if holds] for v in verdicts] == [
        ["evidence 1"],
        ["evidence 1", "evidence 2"],
        ["evidence 1", "evidence 2", "answered", "correct"],
    ]
    problem = run(search.problem(0))
    assert f"{problem.answer_marker} {problem.gold}" == hops[-1]
    assert problem.gold not in str(policy.calls[1][0]) and problem.gold in str(policy.calls[2][0])
    assert problem.prerequisites == {"correct": ("answered", "evidence 1", "evidence 2")}


def test_a_lucky_guess_passes_every_check_and_silence_earns_nothing(run, search, hops):
    lucky, _ = run(play(search, hops[-1]))
    assert lucky.passed and all(lucky.verdict.checks.values())
    silent, _ = run(play(search, *hops[:2], turns=5, verify_turns=True))
    assert (silent.ending, silent.reward) == ("turns", 0)
    assert [step.verdict.score for step in silent.steps] == [0.25, 0.5, 0.5, 0.5, 0]
    assert ["last reply" in step.observation for step in silent.steps] == [0, 0, 0, 1, 0]


def test_a_state_is_the_passages_read_however_they_were_found(run, search, hops):
    first, second, answer = hops
    one, _ = run(play(search, "Hm.", first, first, second, answer))
    other, _ = run(play(search, second, first.lower(), answer))
    states = [step.state for step in one.steps]
    assert states[:2] == ["", ""] and states[2] == states[3] != other.steps[1].state
    assert states[4] == other.steps[2].state != states[3]


def test_every_rule_and_pattern_fires_where_it_should(run, search, hops):
    question, offers = run(search.problem(0)).instruction, search.offers
    assert Counter(rule.category for rule in offers.rules).most_common()[-1][1] == 5
    good, _ = run(play(search, *hops))
    found = {"searches", "finds a new passage", "finds all of the query's words"}
    found |= {"searches for words of the question", "finds more of the question's words"}
    assert fired(offers, question, good.steps) == [
        found | {"finds a title that the question names"},
        found | {"finds a title that a passage named", "searches for words that it found"},
        {"answers after reading", "answers from a passage"},
    ]
    bad, _ = run(
        play(search, "Hm.", "Search: rain", "search:  RAIN", "Search: zzz", "Answer: Rome")
    )
    faults = {rule.name for rule in offers.rules if rule.category == "invalidity"}
    assert [names & faults for names in fired(offers, question, bad.steps)] == [
        *({"gives no search or answer"}, set(), {"repeats a search", "searches in vain"}),
        *({"searches in vain"}, {"answers what no passage says"}),
    ]
    assert signs(offers, bad.steps) == [-1, 1, -1, -1, 0]
    assert [step.error for step in bad.steps] == [1, 0, 0, 0, 0]
    hasty, _ = run(play(search, "Answer: Rome"))
    assert fired(offers, question, hasty.steps) == [{"answers before reading"}]


def test_training_meets_no_held_out_question(run, search):
    trained = {run(search.problem(index)).name for index in range(200)}
    heldout = [problem.name for problem in run(search.heldout(100))]
    assert (len(trained), len(set(heldout)), len({*trained, *heldout})) == (15, 9, 24)
    assert [problem.name for problem in run(search.heldout(4))] == heldout[:4]


def test_without_supporting_documents_the_evidence_is_the_answer(run, searching, tmp_path):
    rows = [{"question": f"What colour is item{n}?", "answer": f"hue{n}"} for n in range(6)]
    notes = [{"text": f"The item{n} is hue{n}, they say."} for n in range(6)]
    corpus = str(write_jsonl(tmp_path / "notes.jsonl", notes))
    search = searching(str(write_jsonl(tmp_path / "rows.jsonl", rows)), corpus=corpus)
    question = run(search.problem(0)).instruction
    replies = "Search: item9", f"Search: {question}", "Answer: hue"
    episode, _ = run(play(search, *replies, verify_turns=True))
    assert [step.verdict.score for step in episode.steps] == [0, 0.5, 0]
    assert episode.reward == 0
