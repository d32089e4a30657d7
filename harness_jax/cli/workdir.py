"""Opens a command's run folder, and decides what a resume may change."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict

from harness_jax.chat import address
from harness_jax.endpoint import is_endpoint, split_spec
from harness_jax.runs.folder import RunFolder
from harness_jax.settings import Settings
from harness_jax.tasks.load import task_file
from harness_jax.tasks.task import Task

_ROLES = ("solver", "proposer", "teacher", "judge")
_MAY_CHANGE = (  # How long the run is, what it keeps, and how it uses the machine.
    *("steps", "rounds", "proposers", "keep_every", "keep_steps", "at_once", "index_folder"),
    *(
        "collect.contexts",
        "sft.epochs",
        "sandbox",
        "sampler",
        "devices.data",
        "devices.model",
        "urls",
    ),
    *("learner.micro_batch_tokens", "learner.logit_chunk", "learner.activation_gib"),
    *(f"{role}_key_variable" for role in _ROLES),
    *(f"{role}_endpoint.{field}" for role in _ROLES for field in ("max_concurrent", "timeout")),
)


def open_workdir(
    path: str, command: str, settings: Settings, inputs: Mapping[str, object]
) -> RunFolder:
    """`inputs` are the contents of the files that the settings name. A resume needs the same."""
    config = _stored(settings)
    config["contents"] = {name: f"{address(content):016x}" for name, content in inputs.items()}
    return RunFolder.open(path, command, config, _MAY_CHANGE, defaults=_stored(Settings()))


def task_fingerprint(spec: str, task: Task, settings: Settings) -> object:
    """Its file, if it is one, and a sample. Drawing that also refuses a task too small to split."""
    content = ""
    if path := task_file(spec):
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
    questions = task.draw("scoring", settings.questions.scoring, settings.seed)
    return content, [(question.text, question.expected) for question in questions]


def _stored(settings: Settings) -> dict[str, object]:
    """Without what may hold a secret: an endpoint's headers, and its URL's query."""
    config, urls = asdict(settings), {}
    for role in _ROLES:
        del config[f"{role}_endpoint"]["headers"]
        if is_endpoint(config[role]):  # The same model may come back at another address.
            config[role], urls[role] = split_spec(config[role])
    config["proposers"] = [
        "@".join(split_spec(each)) if is_endpoint(each) else each for each in settings.proposers
    ]
    return config | {"urls": urls}
