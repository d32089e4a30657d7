"""`train` on terminal tasks. Random bytes are no commands, so this tests the wiring alone."""

import pytest

from harness_jax.tasks.terminal.__main__ import generate
from tests.commands import harness_jax, journal, result_of, setting
from tests.sandbox.shells import needs_shell

pytestmark = pytest.mark.slow


@needs_shell
def test_a_run_plays_and_evaluates_tasks_and_will_not_resume_on_others(agent_command, tmp_path):
    names = generate(tasks := tmp_path / "tasks", 3)
    command = [
        *(word for word in agent_command if not word.startswith("--environment")),
        *(f"--task=terminal:{tasks}", f"--workdir={tmp_path / 'run'}"),
        *setting("group_size=2", "agent.turns=1", "agent.heldout=1", "credit.method=vict"),
    ]
    assert result_of(*command)["steps"] == 1
    groups = journal(tmp_path / "run", "episodes")
    assert [group["rewards"] for group in groups] == [[0, 0], [0, 0]]
    assert groups[0]["episodes"][0]["steps"][0]["verdict"]["output"].startswith("FAIL wrote_")
    (heldout,) = journal(tmp_path / "run", "evaluation")[0]["problems"]
    assert heldout["name"] in names

    (tasks / heldout["name"] / "instruction.md").write_text("Do something else.")
    refused = harness_jax(*command, *setting("steps=2"))
    assert refused.status == 2 and "terminal tasks" in refused.stderr
