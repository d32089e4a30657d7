"""The shipped example of a user's environment, and the mistakes that one can make in it."""

import asyncio
import json
from dataclasses import asdict
from pathlib import Path

import pytest

from harness_jax.commands.environments import check_environment
from harness_jax.errors import InputError, UnavailableError
from harness_jax.settings.load import read_settings
from tests.agents.playing import play
from tests.commands import write_sums

EXAMPLE = Path(__file__).parents[2] / "examples" / "guessing_game.py"
TRAINING = "pose(rng.randrange(1, 90, 2), rng.randrange(10))"
VERDICT = "Verdict(float(self.guess == self.secret))"


def check(**fields):
    return asyncio.run(check_environment(read_settings(None, fields)))


def changed(tmp_path, old, new):
    source = EXAMPLE.read_text().replace("Problem, Verdict", "Problem, Rule, Verdict")
    assert source.count(old) == 1
    (tmp_path / "game.py").write_text(source.replace(old, new))
    return f"{tmp_path / 'game.py'}:GuessingGame"


def played(spec, *replies):
    """On the second held-out problem, whose secret is 5."""

    game = check(environment=spec).build(None, None, {})
    _, problem = asyncio.run(game.heldout(2))
    return asyncio.run(play(game, *replies, problem=problem))[0]


def test_the_example_is_played_to_a_pass():
    episode = played(f"{EXAMPLE}:GuessingGame", "Hm.", "Is it 10?", "2", "5")
    assert [(step.action, step.observation) for step in episode.steps] == [
        *(("", "Write one number."), ("10", "Lower than 10.")),
        *(("2", "Higher than 2."), ("5", "Right.")),
    ]
    assert (episode.reward, episode.ending) == (1, "done")


def test_the_manual_shows_the_example_as_it_is():
    page = (EXAMPLE.parents[1] / "docs" / "agents.md").read_text()
    assert EXAMPLE.read_text().split('"""\n\n', 1)[1] in page


def test_a_file_saved_on_windows_is_played(tmp_path):
    (tmp_path / "my game.py").write_text(EXAMPLE.read_text(), "utf-8-sig", newline="\r\n")
    assert played(f"{tmp_path / 'my game.py'}:GuessingGame", "5").passed


def test_numpy_values_can_be_journalled_and_a_resume_sees_the_file_change(tmp_path):
    values = "Verdict((one := __import__('numpy').float32(1)), {'a': one > 0}, reward=one)"
    spec = changed(tmp_path, VERDICT, values)
    assert json.loads(json.dumps(asdict(played(spec, "5").verdict)))["checks"] == {"a": True}
    assert check(environment=spec).contents != check(environment=f"{EXAMPLE}:GuessingGame").contents


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class GuessingGame", "class Other", "defines no `GuessingGame`"),
        (
            "    offers =",
            "    def __init__(self, x): ...\n    offers =",
            r"`GuessingGame\(\)` ended",
        ),
        ("async def heldout", "def heldout", "needs a method `async def heldout`"),
        ("async def act", "def act", "Game needs a method `async def act`"),
        ("    @contextlib.asynccontextmanager\n", "", "`open` gives no context manager"),
        (TRAINING, "'Guess.'", "give Problem, not str"),
        ("gold=str(secret)", "gold=secret", "Problem.gold must be a string"),
        ("gold=True", "skills=True", "offers `skills`, which the problem '"),
        ('("^Write one number",)', '"Write"', "write the pattern as"),
        ("^Write one number", "(", "no regular expression"),
        ("gold=True", "rules=[Rule('a', 'good', any)]", "must be evidence, execution or"),
    ],
)
def test_a_mistake_is_found_before_any_model_loads(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        check(environment=changed(tmp_path, old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("int(number[0])", "int(number[1])", r"game\.py, line 41: `act` ended in IndexError"),
        ('Observation("Right.", number[0], done=True)', "None", "give Observation, not NoneType"),
        ('"Right.", number[0]', '"Right.", "four"', "must be a part of the reply"),
        (VERDICT, "Verdict(10)", r"10\.0 is not in \[0, 1\]"),
        (VERDICT, "Verdict(1, reward=float('nan'))", "must be finite"),
        ("gold=True", "checks=True", "offers `checks`, which a verdict lacks"),
        (TRAINING, "pose(2, 3)", "both `problem` and `heldout` give '5, from 2 to 11'"),
        ("range(min(count, 45))", "[1, 1]", "need different names"),
    ],
)
def test_a_mistake_in_play_is_named_and_is_no_score(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        played(changed(tmp_path, old, new), "5")


def test_an_outage_stays_an_outage(tmp_path):
    outage = "raise __import__('harness_jax').UnavailableError('down')"
    with pytest.raises(UnavailableError):
        played(changed(tmp_path, f"return {VERDICT}", outage), "5")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"environment": "serach"}, "Use workbench, search, terminal or FILE.py:NAME"),
        ({"environment": "game.py"}, "There is no environment"),
        ({"environment": "absent.py:Game"}, "Cannot read absent.py"),
        ({"environment": "search"}, "has no corpus to search"),
        ({"environment": "terminal"}, "cannot pose"),
        ({"environment": "search", "tasks": "terminal:basics"}, "cannot pose terminal:basics"),
        ({"environment": "search", "tasks": "[]"}, "needs `tasks`"),
        ({"environment": "workbench"}, "needs --solver"),
        ({"environment": "workbench", "solver": "s", "reward": "best"}, "There is no reward"),
        ({"environment": "workbench", "solver": "s", "workbench.rounds": "17"}, "agent.turns=51"),
    ],
)
def test_wrong_settings_are_refused_with_the_mend(tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        check(**{"tasks": str(write_sums(tmp_path / "sums.jsonl"))} | fields)
