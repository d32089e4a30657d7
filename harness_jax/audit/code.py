"""The source of a task's grader, for the judge to read."""

import inspect
from pathlib import Path

from harness_jax.tasks.files import read_python
from harness_jax.tasks.graders.function import FileFunction
from harness_jax.tasks.script import ScriptTask
from harness_jax.tasks.task import Task


def grader_code(task: Task, spec: str, grader: str) -> str:
    """Empty for a built-in grader, whose rule is in the task's description."""
    if isinstance(getattr(task, "grader", None), FileFunction):
        file, _, name = (grader + ":grade" * grader.endswith(".py")).rpartition(":")
        source = read_python(Path(file).expanduser(), f"{name}(answer, item)")
        return f"# {name}(answer, item) grades.\n{source}"
    if isinstance(task, ScriptTask):
        source = read_python(Path(spec).expanduser(), "questions(seed, n)")
        return f"# grade(answer, item) grades, or without it exact match.\n{source}"
    if spec.startswith("gym:"):
        return _gym_code(spec.removeprefix("gym:"))
    return ""


def _gym_code(spec: str) -> str:
    from reasoning_gym.factory import DATASETS  # It takes a second to import.

    from harness_jax.tasks.gym import puzzle24, settings

    parsed = settings.parse(spec)
    if parsed.family == "puzzle24" and parsed.grader == "checked":
        return inspect.getsource(puzzle24)
    return inspect.getsource(DATASETS[parsed.family][0].score_answer)
