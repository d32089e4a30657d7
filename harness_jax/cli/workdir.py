"""Opens a command's run folder, and decides what a resume may change."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict

from harness_jax.chat import address
from harness_jax.endpoint import is_endpoint, split_spec
from harness_jax.errors import InputError
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.runs.folder import RunFolder, changed_fields
from harness_jax.settings import Settings
from harness_jax.tasks.load import task_file
from harness_jax.tasks.records import files_of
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
_OF_ONE_HOST = ("urls", "index_folder", "sandbox", "at_once")
_READ_ONLY_BY = {  # One config, or one set of flags, may serve several commands.
    "train": (
        *("method", "contexts", "group_size", "lora_rank", "reward", "pool", "examples", "sft"),
        "learner",
    ),
    "collect": (
        *("collect", "teacher", "teacher_sampling", "teacher_endpoint"),
        *("judge", "judge_sampling", "judge_endpoint"),
    ),
    "evaluate": ("evaluate",),
}


def open_workdir(
    path: str,
    command: str,
    settings: Settings,
    inputs: Mapping[str, object],
    hosts: Hosts = ONE_HOST,
) -> RunFolder:
    """`inputs` are the contents of the files that the settings name. A resume needs the same."""
    config = _stored(settings)
    config["contents"] = {name: f"{address(content):016x}" for name, content in inputs.items()}
    unread = [field for other, own in _READ_ONLY_BY.items() if other != command for field in own]
    _check_hosts_agree(config | {"command": command}, hosts)
    return RunFolder.open(
        path, command, config, (*_MAY_CHANGE, *unread), _stored(Settings()), hosts
    )


async def task_fingerprint(spec: str, task: Task, settings: Settings) -> object:
    """Its files, a sample, and what its corpus finds. Drawing refuses a task too small to split."""
    digests = []
    for path in files_of(source) if (source := task_file(spec)) else ():
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    questions = task.draw("scoring", settings.questions.scoring, settings.seed)
    parts = ["".join(digests), [(question.text, question.expected) for question in questions]]
    if task.corpus is not None:
        parts.append([list(map(str, await task.corpus.search(q.text, 5))) for q in questions])
    return parts


def _check_hosts_agree(config: dict[str, object], hosts: Hosts) -> None:
    configs = hosts.gather(config)
    if changes := "; ".join(changed_fields(configs[0], configs[hosts.rank], _OF_ONE_HOST)):
        raise InputError(
            f"Host {hosts.rank} differs from host 0: {changes}. "
            "Give every host the same command and the same files."
        )


def _stored(settings: Settings) -> dict[str, object]:
    """Without what may hold a secret: an endpoint's headers, and its URL's query."""
    config, urls = asdict(settings), {}
    del config["hosts"], config["profile"]  # Of this start, not of the run.
    for role in _ROLES:
        del config[f"{role}_endpoint"]["headers"]
        if is_endpoint(config[role]):  # The same model may come back at another address.
            config[role], urls[role] = split_spec(config[role])
    config["proposers"] = [
        "@".join(split_spec(each)) if is_endpoint(each) else each for each in settings.proposers
    ]
    return config | {"urls": urls}
