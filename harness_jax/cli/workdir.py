"""Opens a command's run folder, and decides what a resume may change."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from harness_jax.chat import address
from harness_jax.endpoint import Endpoint, is_endpoint
from harness_jax.runs.folder import RunFolder
from harness_jax.settings import Settings
from harness_jax.tasks.task import Task

_MAY_CHANGE = (  # How long the run is, and how it uses the machine.
    *("steps", "rounds", "keep_every", "sandbox", "sampler", "devices.data", "devices.model"),
    *("learner.micro_batch_tokens", "learner.logit_chunk", "learner.activation_gib"),
    *("solver_key_variable", "proposer_key_variable", "urls"),
)


def open_workdir(
    path: str, command: str, settings: Settings, inputs: Mapping[str, object]
) -> RunFolder:
    """`inputs` are the contents of the files that the settings name. A resume needs the same."""
    config = asdict(settings)
    config["contents"] = {name: f"{address(content):016x}" for name, content in inputs.items()}
    config["urls"] = {}
    for role in ("solver", "proposer"):
        if is_endpoint(config[role]):  # The same model may come back at another address.
            name = Endpoint(config[role], config[f"{role}_key_variable"]).name
            config[role], _, config["urls"][role] = name.rpartition("@")
    return RunFolder.open(path, command, config, _MAY_CHANGE)


def task_fingerprint(spec: str, task: Task, settings: Settings) -> object:
    """Its file, if it is one, and a sample. Drawing that also refuses a task too small to split."""
    path = Path(spec).expanduser()
    content = "" if spec.startswith("gym:") else hashlib.sha256(path.read_bytes()).hexdigest()
    questions = task.draw("scoring", settings.questions.scoring, settings.seed)
    return content, [(question.text, question.expected) for question in questions]
