"""The workbench on sums, in the real sandbox. The solver is right only when asked to take care."""

import re
from collections import Counter
from dataclasses import replace

import pytest

from harness_jax.agents.runner import EpisodeRunner, conversation
from harness_jax.chat import Completion, Sampling
from harness_jax.commands.environments import check_environment
from harness_jax.commands.resources import make_runner
from harness_jax.errors import BadRequestError, UnavailableError
from harness_jax.logs.behaviour import rows_of
from harness_jax.logs.read import read_run
from harness_jax.revise.reviser import Reviser
from harness_jax.revise.rewards import gym_reward
from harness_jax.settings.load import read_settings
from tests.adapt.adapting import CALCULATOR, asking, careful_solver, program
from tests.agents.playing import fired, play, signs
from tests.commands import write_sums
from tests.harness.scripted import Script
from tests.logs.made_up_logs import journal_run

GOOD = program(CALCULATOR)
BREAK = "<<<<<<< SEARCH\neval(question)\n=======\n1 / 0\n>>>>>>> REPLACE"
CRASH = program("def solve(model, question):\n    return str(1 / 0)\n")
SIZES = {"questions.feedback": "2", "questions.scoring": "3", "questions.heldout": "2"}


class Solver:
    name = "solver"

    async def complete(self, messages, sampling):
        if "Outage" in messages[-1]["content"]:
            raise UnavailableError("down")
        return Completion(careful_solver({"messages": messages}), "stop", 7, 3)

    async def lacks(self):
        return frozenset()


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    task = write_sums(tmp_path_factory.mktemp("sums") / "sums.jsonl")
    fields = {"environment": "workbench", "tasks": str(task), "solver": "solver"}
    return read_settings(None, fields | SIZES)


@pytest.fixture(scope="module")
def bench(run, sandbox, settings):
    """All share a runner, and so its trials."""
    models = {"solver": Solver(), "proposer": None}
    runner = make_runner(sandbox, models["solver"], settings)
    first = run(check_environment(settings)).build(sandbox, runner, models)

    def build(agent_turns=16, **fields):
        workbench, agent = settings.workbench, replace(settings.agent, turns=agent_turns)
        changed = replace(settings, workbench=replace(workbench, **fields), agent=agent)
        return replace(first, reviser=Reviser(runner, models["solver"], Script(""), changed))

    return build


def news(episode):
    return [step.observation.splitlines()[0] for step in episode.steps]


def texts(workbench, split):
    return [question.text for question in workbench.starts[0].task.sample(split, 99, 0)]


def test_a_proposer_of_single_revisions_gets_its_own_prompt_and_is_tested(run, bench, settings):
    workbench = bench()
    episode, policy = run(play(workbench, CRASH, GOOD, GOOD, verify_turns=True))
    reviser, start = workbench.reviser, workbench.starts[0]
    seed, mended = (run(reviser.context(start.task, x, 0)) for x in (start.harness, CALCULATOR))
    assert policy.calls[0][0] == seed.messages(settings)
    assert mended.messages(settings)[1]["content"] in episode.steps[1].observation
    assert news(episode) == [
        "The revision is no better: 0.00 -> 0.00. Questions: 0 better, 0 worse, 2 unfinished.",
        "The revision is better: 0.00 -> 1.00. Questions: 2 better, 0 worse, 0 unfinished.",
        "Submitted a revision that is better: 0.00 -> 1.00.",
    ]
    assert "ZeroDivisionError" in episode.steps[0].observation
    assert [step.verdict.reward for step in episode.steps] == pytest.approx([0.15, 1.3, 1.3])
    assert [sum(step.verdict.checks.values()) for step in episode.steps] == [1, 5, 5]
    assert (episode.ending, episode.verdict.artefact) == ("done", CALCULATOR)
    assert {"loads", *run(workbench.problem(0)).prerequisites} == set(episode.verdict.checks)


@pytest.mark.parametrize(
    "reply", [GOOD, CRASH, BREAK, "NO CHANGE", "Hm.", program("def solve(:\n")]
)
def test_one_turn_is_rewarded_as_a_single_revision(run, bench, reply):
    workbench = bench(turns=1, introduce=True)
    episode, policy = run(play(workbench, reply))
    reviser, start = workbench.reviser, workbench.starts[0]
    context = run(reviser.context(start.task, start.harness, 0))
    (candidate,) = run(reviser.score(context, [reply], 0))
    assert policy.calls[0][0] == context.messages(reviser.settings)
    assert (len(episode.steps), episode.reward) == (1, sum(gym_reward(candidate).values()))


@pytest.mark.parametrize(
    ("replies", "last", "reward"),
    [
        ([f"{GOOD}\n**SUBMIT**"], "Submitted an untested revision.", 1.3),
        ([GOOD, "Fine.\r\n```\r\nSubmit\r\n```"], "Submitted a revision that is better", 1.3),
        ([GOOD, "Hm.", "Hm."], "That is neither", 1.3),
        ([GOOD, BREAK, "UNDO"], "Undone.", 1.3),
        ([GOOD, "UNDO", "NO CHANGE"], "Submitted the program unchanged.", 0.3),
        ([f"{BREAK}\nSUBMIT", "TRACE 1", "UNDO"], "There is no revision", 0.05),
        ([program(f'"""\nSUBMIT\n"""\n{CALCULATOR}'), "SUBMIT"], "Submitted a revision", 1.3),
    ],
)
def test_what_is_submitted(run, bench, replies, last, reward):
    episode, _ = run(play(bench(), *replies))
    assert (len(episode.steps), episode.ending) == (len(replies), "done")
    assert news(episode)[-1].startswith(last) and episode.reward == pytest.approx(reward)
    assert all(step.action in step.reply for step in episode.steps)


def test_a_trace_shows_the_calls_that_a_report_leaves_out(run, bench):
    episode, policy = run(play(bench(introduce=True), asking("Try", calls=5), "TRACE 2", "SUBMIT"))
    assert "TRACE n" in policy.calls[0][0][1]["content"]
    report, trace, _ = (step.observation for step in episode.steps)
    assert "Try 2" not in report and re.findall(r"Try (\d)", trace) == list("01234")
    assert re.findall("Question: (.*)", trace) == re.findall("Question: (.*)", report)[1:]


def test_every_rule_and_pattern_fires_where_it_should(run, bench):
    workbench = bench(turns=12)
    replies = "Hm.", BREAK, "TRACE 3", "TRACE 3", GOOD, BREAK, "TRACE 1", "UNDO", "SUBMIT"
    episode, _ = run(play(workbench, *replies))
    tested = {"a test moves a question's score", "a revision loads"}
    assert fired(workbench.offers, "", episode.steps) == [
        *({"gives no revision or command"}, {"a revision fails"}, {"a command is refused"}),
        {"a command is refused", "repeats an action"},
        tested | {"tests a new revision", "every trial finishes", "the feedback score rises"},
        tested | {"tests a new revision"},
        {"reads a trace", "reads a failure's trace", "reads a trace of its revision"},
        *({"undoes a loss"}, {"submits a gain"}),
    ]
    assert signs(workbench.offers, episode.steps) == [-1, -1, -1, -1, 1, -1, 0, 0, 1]
    assert set(Counter(rule.category for rule in workbench.offers.rules).values()) == {5}
    states = [step.state for step in episode.steps]
    assert states[:5] == [""] * 5 and states[5] == states[8] != states[6] == states[7]

    lost, _ = run(play(bench(rounds=2), f"{GOOD}\nSUBMIT", BREAK, "SUBMIT"))
    assert fired(workbench.offers, "", lost.steps)[-1] == {"submits a loss"}


def test_the_last_round_rewards_the_first_and_a_worse_revision_is_not_kept(run, bench):
    episode, _ = run(play(bench(rounds=3, turns=1), GOOD, BREAK, "NO CHANGE"))
    first, second, _ = (step.observation for step in episode.steps)
    assert "Round 2 of 3 starts from your revision" in first and CALCULATOR in first
    assert "Round 3 of 3 starts from the same program" in second and "1 / 0" not in second
    assert episode.reward == pytest.approx(1.3)
    idle, _ = run(play(bench(rounds=3, turns=1), "NO CHANGE"))
    assert idle.reward == pytest.approx(0.3) and len({step.state for step in idle.steps}) == 3
    short, _ = run(play(bench(agent_turns=2, rounds=2), GOOD, "TRACE 1"))
    assert "last reply" in short.steps[0].observation and short.ending == "done"


def test_only_feedback_questions_are_shown_and_copying_them_earns_nothing(run, bench):
    workbench = bench(rounds=2)
    table = {text: str(eval(text)) for text in texts(workbench, "feedback")}
    copied = program(f"def solve(model, question):\n    return {table}.get(question, '')\n")
    episode, policy = run(play(workbench, copied, "TRACE 1", "SUBMIT", copied, "SUBMIT"))
    assert "better: 0.00 -> 1.00" in news(episode)[-1] and episode.verdict.score == 0
    told = str(policy.calls) + str(episode)
    assert not [q for q in texts(workbench, "scoring") + texts(workbench, "heldout") if q in told]


def test_held_out_problems_are_judged_on_held_out_questions(run, bench):
    workbench = bench(turns=1)
    table = {text: str(eval(text)) for text in texts(workbench, "heldout")}
    cheat = program(f"def solve(model, question):\n    return {table}.get(question, '')\n")
    (heldout,), trained = run(workbench.heldout(1)), run(workbench.problem(0))
    assert heldout.name != trained.name and not any(q in heldout.instruction for q in table)
    episodes = [run(play(workbench, cheat, problem=each))[0] for each in (heldout, trained)]
    assert [episode.passed for episode in episodes] == [True, False]


def test_replaying_the_first_replies_leads_to_the_same_step(run, bench):
    workbench = bench()
    episode, _ = run(play(workbench, GOOD, BREAK, "UNDO"))
    runner = EpisodeRunner(workbench, Script("UNDO"), Sampling(), turns=1)
    branch = run(runner.rollout(run(workbench.problem(0)), 1, after=episode.steps[:2]))
    assert branch.steps == episode.steps[2:]


@pytest.mark.parametrize("ending", ["", "\nSUBMIT"])
def test_an_outage_of_the_solver_is_no_score(run, bench, ending):
    with pytest.raises(UnavailableError):
        run(play(bench(), asking("Outage") + ending))


def test_a_report_that_leaves_the_proposer_no_room_is_shortened(run, bench):
    class Cramped(Script):
        async def complete(self, messages, sampling):
            if messages[1]["content"].count("Question:") > 1:
                raise BadRequestError("too long")
            return await super().complete(messages, sampling)

    roomy, proposer = bench(introduce=True), Cramped("")
    cramped = replace(roomy, reviser=replace(roomy.reviser, proposer=proposer))
    whole, short = (run(each.problem(0)) for each in (roomy, cramped))
    assert [each.instruction.count("Question:") for each in (whole, short)] == [2, 1]
    ((messages, sampling),) = proposer.calls
    assert (messages, sampling.max_tokens) == (conversation(short, []), 1)


@pytest.mark.parametrize("text", [GOOD, f"{GOOD}\nSUBMIT", "SUBMIT", ""])
def test_a_reply_that_was_cut_off_fails_whatever_it_holds_also_in_a_replay(run, bench, text):
    workbench, cut_off = bench(turns=2), Completion(text, "length", 7, 3)
    episode, _ = run(play(workbench, cut_off))
    assert [(step.error, step.state) for step in episode.steps] == [(True, "")] * 2
    assert "token limit" in episode.steps[0].observation and episode.reward == 0
    runner = EpisodeRunner(workbench, Script("SUBMIT"), Sampling(), 1)
    replayed = run(runner.rollout(run(workbench.problem(0)), 0, after=episode.steps[:1]))
    assert news(replayed) == ["Submitted the program unchanged."]


def test_a_fence_at_the_end_of_a_line_is_a_revision_here_too(run, bench):
    episode, _ = run(play(bench(), f"So: ```python\n{CALCULATOR.rstrip()}```\nSUBMIT"))
    assert (news(episode), episode.verdict.score) == (["Submitted an untested revision."], 1)


@pytest.mark.slow
def test_inspect_reads_a_call_for_each_turn(run, bench, tmp_path):
    script = ["Hm.", BREAK, "TRACE 9", GOOD, "SUBMIT"]
    played = journal_run(tmp_path / "run", bench(turns=8), [script], environment="workbench")
    (log,) = read_run(run(played)).episodes
    assert [(row.call.kind, row.error, row.effect.progress) for row in rows_of(log)] == [
        ("unknown", True, None),
        ("write", True, "kept"),
        ("read", True, "kept"),
        ("write", False, "improved"),
        ("finish", False, "kept"),
    ]
    assert (log.passed, log.stopped) == (True, "")
