"""Opens a command's run folder, and decides what a resume may change."""

from collections.abc import Mapping
from dataclasses import asdict

from harness_jax.chat import address
from harness_jax.runs.folder import RunFolder
from harness_jax.settings import Settings
from harness_jax.tasks.task import Task

_MAY_CHANGE = (  # How long the run is and how it uses the machine, but not what it computes.
    *("steps", "rounds", "keep_every", "sandbox", "sampler", "devices.data", "devices.model"),
    *("learner.micro_batch_tokens", "learner.logit_chunk", "learner.activation_gib"),
    *("solver_key_variable", "proposer_key_variable"),
)


def open_workdir(
    path: str, command: str, settings: Settings, inputs: Mapping[str, object]
) -> RunFolder:
    """`inputs` are the contents of the files that the settings name. A resume needs the same."""
    contents = {name: f"{address(content):016x}" for name, content in inputs.items()}
    return RunFolder.open(path, command, asdict(settings) | {"contents": contents}, _MAY_CHANGE)


def task_fingerprint(task: Task, settings: Settings) -> object:
    """A sample of its questions. Drawing it also refuses a task that is too small to split."""
    questions = task.draw("scoring", settings.questions.scoring, settings.seed)
    return [(question.text, question.expected) for question in questions]
