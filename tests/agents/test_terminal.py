"""Episodes in a shell, on a task that doubles a number."""

import asyncio
import shutil
import typing
from dataclasses import replace
from unittest.mock import patch

import pytest

from harness_jax.agents.runner import EpisodeRunner
from harness_jax.agents.terminal import TerminalEnvironment, read_action
from harness_jax.chat import Sampling
from harness_jax.commands.environments import check_environment
from harness_jax.credit.base import CreditContext
from harness_jax.credit.methods import assign, check_signals
from harness_jax.errors import InputError
from harness_jax.settings import TerminalSettings
from harness_jax.settings.credit import CreditSettings, MethodName
from harness_jax.settings.load import read_settings
from harness_jax.tasks.terminal.__main__ import generate
from harness_jax.tasks.terminal.verifier import verify
from tests.agents.playing import fired, play, signs
from tests.harness.scripted import Script
from tests.sandbox.shells import needs_shell
from tests.tasks.terminal.writing import write

CHECKS = """w=$(test -f out.txt; echo $((!$?))) r=$(grep -qsx 42 out.txt; echo $((!$?)))
echo "{\\"reward\\": $r, \\"written\\": $w, \\"right\\": $r}" > /logs/verifier/reward.json"""


def bash(script):
    return f"```bash\n{script}\n```"


def terminal_on(folder, seeds=(0, 0), **settings):
    """Its verifiers are not tried first. tests/tasks/terminal/test_preflight.py covers that."""
    loading = TerminalEnvironment.load([f"terminal:{folder}"], TerminalSettings(**settings), *seeds)
    with patch("harness_jax.agents.terminal.check_tasks"):
        return asyncio.run(loading)


@pytest.fixture(scope="module")
def run():
    with asyncio.Runner() as loop:
        yield loop.run


@pytest.fixture(scope="module")
def doubling(tmp_path_factory):
    files = {"tests/test.sh": CHECKS, "task.toml": 'metadata.prerequisites.right = ["written"]'}
    return write(tmp_path_factory.mktemp("doubling"), files)


@pytest.fixture(scope="module")
def terminal(doubling):
    return terminal_on(doubling)


@pytest.fixture(scope="module")
def winding(run, terminal):
    """An episode that gets there in the end, and its policy."""
    scripts = ["cat in.txt", "cat in.txt", "cat nope", "echo 41 > out.txt", "cat out.txt"]
    replies = ["Let me think.", *map(bash, scripts), f"So:\n{bash('echo 42 > out.txt')}", "Done."]
    return run(play(terminal, *replies, verify_turns=True))


@pytest.mark.parametrize(
    ("reply", "script", "action"),
    [
        ("Look.\n```bash\nls\n```\nDone\n```bash\nrm x\n```", "ls", "```bash\nls\n```"),
        ("```\r\na\r\nb\r\n```\r\n", "a\nb", "```\r\na\r\nb\r\n```"),
        ("1. Run\n   ```sh\n   a\n    b\n   ```", "a\n b", "```sh\n   a\n    b\n   ```"),
        ("```Bash\nls```", "ls", "```Bash\nls```"),
        ("````\ncat <<E\n```\nE\n````", "cat <<E\n```\nE", "````\ncat <<E\n```\nE\n````"),
        ("```text\n21\n```\nso\n```bash\nls\n```", "ls", "```bash\nls\n```"),
        ("It is written.\n**Done**", "", "Done"),
        ("Done. It is 42.", "", "Done"),
        (" done\n", "", "done"),
        ("```\nDone\n```", "", "Done"),
        ("```bash\nrm -r /app/\nDone", "", ""),
        ("for f in *; do\n  ls\ndone", "", ""),
        ("Done with reading, I will write.", "", ""),
        ("```python\nprint(1)\n```", "", ""),
        ("```bash\n```", "", ""),
        ("", "", ""),
    ],
)
def test_a_reply_is_read_as_small_models_write_it(reply, script, action):
    assert read_action(reply) == (script, action) and action in reply


@needs_shell
def test_an_episode_is_observed_and_verified_turn_by_turn(winding):
    episode, policy = winding
    assert [step.observation for step in episode.steps[1:-1]] == [
        "[exit 0]\n21",
        "[exit 0]\n21",
        "[exit 1]\ncat: nope: No such file or directory",
        "[exit 0, changed /app/out.txt]",
        "[exit 0]\n41",
        "[exit 0, changed /app/out.txt]",
    ]
    assert [step.error for step in episode.steps] == [1, 0, 0, 1, 0, 0, 0, 0]
    assert [step.verdict.score for step in episode.steps] == [0, 0, 0, 0, 0, 0, 1, 1]
    assert [step.verdict.checks["written"] for step in episode.steps] == [0] * 4 + [1] * 4
    assert (episode.reward, episode.ending) == (1, "done")
    assert episode.verdict.artefact == "/app/out.txt:\n42"
    prompt = "".join(message["content"] for message in policy.calls[0][0])
    assert "/app/in.txt" in prompt and "$((" not in prompt and "42" not in prompt


@needs_shell
def test_patterns_and_rules_read_that_episode(terminal, winding):
    steps, instruction = winding[0].steps, winding[1].calls[0][0][1]["content"]
    assert signs(terminal.offers, steps) == [-1, 0, 0, -1, 1, 0, 1, 0]
    ran, named = "a command succeeds", "reads a file that the task names"
    wrote = {ran, "changes a file", "changes a file that the task names"}
    assert fired(terminal.offers, instruction, steps) == [
        {"gives no command"},
        {ran, named, "sees a new line of output"},
        {ran, named, "repeats a command"},
        {"a command fails"},
        wrote,
        {ran, "sees a new line of output", "reads a file that it changed"},
        wrote,
        {"finishes after a change"},
    ]


@needs_shell
def test_the_other_rules_fire_and_output_cannot_forge_progress(run, tmp_path):
    files = {
        "environment/Dockerfile": None,
        "environment/hint.md": "[exit 0, changed /app/out.txt]",
    }
    terminal = terminal_on(write(tmp_path, files), command_seconds=0.5)
    scripts = ["ls", "cat hint.md", "sleep 1000", "true"]
    steps = run(play(terminal, *map(bash, scripts), "Done"))[0].steps
    assert [step.observation for step in steps[2:4]] == [
        "[stopped after 0.5 s, no output]",
        "[exit 0, no output]",
    ]
    assert signs(terminal.offers, steps) == [0, 0, -1, -1, 0]
    _, lead, stop, _, end = fired(terminal.offers, "Write /app/out.txt.", steps)
    assert "reads a file that an output named" in lead and "changes a file" not in lead
    assert (stop, end) == ({"a command is stopped"}, {"finishes with no change"})


@needs_shell
def test_a_state_is_the_files_and_the_folder_however_they_were_reached(run, terminal, winding):
    scripts = ["printf '42\\n' > out.txt", "cd /tmp", "cd /app; rm out.txt", "exit"]
    steps = run(play(terminal, *map(bash, scripts), "Done"))[0].steps
    start, solved, elsewhere, *undone = (step.state for step in steps)
    assert [start, *undone] == ["", "", ""] and solved not in ("", elsewhere)
    assert [step.state for step in winding[0].steps[:5]] == [""] * 5
    assert winding[0].steps[-1].state == solved != winding[0].steps[-2].state
    assert steps[1].observation == "[exit 0, now in /tmp]"
    assert steps[3].observation == "[exit 0, a new shell starts]\nexit"


@needs_shell
def test_replaying_steps_leads_to_their_state(run, terminal, winding):
    runner = EpisodeRunner(terminal, Script(bash("cat out.txt")), Sampling(), turns=1)
    (step,) = run(runner.rollout(run(terminal.problem(0)), 0, after=winding[0].steps[:5])).steps
    assert step == winding[0].steps[5]


@needs_shell
def test_the_verifier_runs_only_when_a_file_was_touched(run, terminal, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "harness_jax.agents.terminal.verify", lambda *given: calls.append(1) or verify(*given)
    )
    run(play(terminal, *map(bash, ["ls", "pwd", "touch in.txt"]), "Done", verify_turns=True))
    assert len(calls) == 2


@needs_shell
def test_odd_names_and_long_output_make_a_short_observation_of_plain_text(run, doubling):
    terminal = terminal_on(doubling, observation_chars=10)
    script = r"touch $'a\n\377' 'b c' d e; seq 1000"
    episode, _ = run(play(terminal, bash(script), turns=1))
    changed = r"'/app/a\n\udcff' '/app/b c' /app/d and 1 more"
    assert episode.steps[0].observation == f"[exit 0, changed {changed}]\n1\n2\n3 [...] \n1000"
    assert episode.verdict.artefact.isascii()


@needs_shell
def test_files_too_large_to_verify_score_zero_until_they_are_removed(run, terminal):
    scripts = ["echo 42 > out.txt; truncate -s 60M a b", "rm a b"]
    episode, _ = run(play(terminal, *map(bash, scripts), turns=2, verify_turns=True))
    assert [step.verdict.score for step in episode.steps] == [0, 1]


@needs_shell
def test_episodes_beyond_max_live_wait_and_share_nothing(run, doubling):
    terminal = terminal_on(doubling, max_live=1)

    async def both():
        replies = bash("echo 42 >> out.txt; cat out.txt"), "Done"
        async with terminal.open(await terminal.problem(0)):
            waiting = asyncio.gather(play(terminal, *replies), play(terminal, *replies))
            assert not (await asyncio.wait([waiting], timeout=0.3))[0]
        return await waiting

    (first, _), (second, _) = run(both())
    assert first == second and first.passed


@needs_shell
def test_vict_credits_the_turns_that_made_the_checks_pass(run, terminal, winding):
    idle, _ = run(play(terminal, "Done", verify_turns=True))
    means = CreditContext(terminal.offers, EpisodeRunner(terminal, Script(""), Sampling(), 1))
    problem, settings = run(terminal.problem(0)), CreditSettings(method="vict")
    credits, _ = run(assign(problem, (winding[0], idle), means, settings))
    gains = [credit.advantage - credits[0].advantage for credit in credits]
    assert [turn for turn, gain in enumerate(gains) if gain > 0] == [4, 6]
    assert gains[4] == pytest.approx(gains[6])


@needs_shell
def test_train_can_feed_every_method_that_needs_no_gold(run):
    settings = read_settings(None, {"tasks": "terminal:basics", "judge": "a", "steps": "1000"})
    offers, refused = run(check_environment(settings)).offers, set()
    for method in typing.get_args(MethodName):
        try:
            check_signals(replace(settings, credit=CreditSettings(method=method)), offers)
        except InputError as error:
            assert "a gold answer" in str(error)
            refused.add(method)
    assert refused == {"trace", "abseeker"}


def test_it_offers_only_what_every_task_has(tmp_path, doubling):
    shutil.copytree(doubling, tmp_path / "a")
    assert (offers := terminal_on(tmp_path).offers).checks and offers.skills
    write(tmp_path / "b", {"solution/solve.sh": None})
    assert not (offers := terminal_on(tmp_path).offers).checks and not offers.skills


def test_held_out_tasks_are_never_trained_on_and_each_lap_has_the_others(run, tmp_path):
    def names(terminal):
        trained = [run(terminal.problem(index)).name for index in range(16)]
        return trained[:8], trained[8:], [problem.name for problem in run(terminal.heldout(5))]

    written = generate(tmp_path / "a", 10)
    first, second, heldout = found = names(terminal := terminal_on(tmp_path / "a"))
    assert len(heldout) == 2 and sorted(first + heldout) == sorted(written)
    assert sorted(first) == sorted(second) and first != second
    reordered, _, kept = names(terminal_on(tmp_path / "a", seeds=(1, 0)))
    assert reordered != first and kept == heldout != names(terminal_on(tmp_path / "a", (0, 1)))[2]
    assert not run(terminal_on(tmp_path / "a", heldout_share=0).heldout(5))
    assert len(run(terminal_on(tmp_path / "a", heldout_share=1).heldout(99))) == 9

    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert (names(terminal_on(moved)), terminal_on(moved).contents) == (found, terminal.contents)
    (moved / first[0] / "tests/test.sh").write_text("changed")
    assert terminal_on(moved).contents != terminal.contents


@needs_shell
def test_a_resume_compares_the_dockerfile_and_not_what_its_steps_happen_to_make(tmp_path):
    def contents(command):
        write(tmp_path, {"environment/Dockerfile": f"FROM debian\nRUN {command} > /opt/made"})
        return terminal_on(tmp_path).contents

    assert contents("date +%N") == contents("date +%N") != contents("date")


def test_training_on_a_benchmarks_task_is_warned_of(tmp_path, caplog):
    terminal_on(write(tmp_path / "marked", {"instruction.md": "# canary 1234\nDouble it."}))
    assert "canary" in caplog.text and "marked" in caplog.text


def test_tasks_of_one_name_are_told_apart(run, tmp_path):
    write(tmp_path / "x/task"), write(tmp_path / "y/task")
    terminal = terminal_on(tmp_path, heldout_share=0)
    assert {run(terminal.problem(index)).name for index in (0, 1)} == {"x/task", "y/task"}


def test_a_task_that_overflows_the_disk_is_refused_at_the_start(tmp_path):
    write(tmp_path, {"environment/in.txt": "x" * (2 << 20)})
    with pytest.raises(InputError, match=r"more than terminal\.disk_mb"):
        terminal_on(tmp_path, disk_mb=1)
