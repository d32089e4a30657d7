"""From what the user typed after `--task` to a `Task`."""

from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.settings import Settings
from harness_jax.tasks.jsonl import read_jsonl
from harness_jax.tasks.script import ScriptTask
from harness_jax.tasks.table import TableTask
from harness_jax.tasks.task import Task


def load_task(
    spec: str,
    description: str | None = None,
    *,
    corpus: str = "",
    index_folder: str = Settings().index_folder,
) -> Task:
    """`description` tells the proposer what the job is, in place of the task's own words."""
    kind, _, rest = spec.partition(":")
    if spec.startswith("gym:"):
        from harness_jax.tasks.gym import GymTask  # Reasoning Gym takes a second to import.

        return GymTask(rest, description)
    if spec.startswith("tfds:"):
        from harness_jax.tasks.tfds import TfdsTask

        return TfdsTask(rest, description)
    path = Path(spec).expanduser()
    if path.suffix.lower() == ".jsonl":
        return TableTask(path.name, read_jsonl(path), description)
    if path.suffix.lower() == ".py":
        return ScriptTask(path, description)
    raise InputError(
        f"{spec!r} is not a task. Use gym:FAMILY, gym:FAMILY?key=value, a .jsonl file with "
        "`question` and `answer`, or a .py file that defines questions(seed, n)."
    )


def task_file(spec: str) -> Path | None:
    """The file that a spec names, without its prefix and options."""
    kind, _, rest = spec.partition(":")
    if kind in ("gym", "tfds"):
        return None
    return Path(
        rest.partition("?")[0] if kind in ("hotpotqa", "musique", "2wiki") else spec
    ).expanduser()
