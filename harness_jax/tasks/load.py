"""From what the user typed after `--task` to a `Task`."""

from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.tasks.jsonl import read_jsonl
from harness_jax.tasks.script import ScriptTask
from harness_jax.tasks.table import TableTask
from harness_jax.tasks.task import Task


def load_task(spec: str, description: str | None = None) -> Task:
    """`description` tells the proposer what the job is, in place of the task's own words."""
    if spec.startswith("gym:"):
        from harness_jax.tasks.gym import GymTask  # Reasoning Gym takes a second to import.

        return GymTask(spec.removeprefix("gym:"), description)
    path = Path(spec).expanduser()
    if path.suffix.lower() == ".jsonl":
        return TableTask(path.name, read_jsonl(path), description)
    if path.suffix.lower() == ".py":
        return ScriptTask(path, description)
    raise InputError(
        f"{spec!r} is not a task. Use gym:FAMILY, gym:FAMILY?key=value, a .jsonl file with "
        "`question` and `answer`, or a .py file that defines questions(seed, n)."
    )
