"""Opens a command's run folder, and decides what a resume may change."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from harness_jax.chat import stable_hash
from harness_jax.endpoint import is_endpoint, split_spec
from harness_jax.errors import InputError
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.runs import upgrade
from harness_jax.runs.folder import RunFolder, changed_fields, is_run_folder
from harness_jax.settings import ROLES, Settings, TaskEntry, named_entries

MAY_CHANGE = (  # How long the run is, what it keeps, and how it uses the machine.
    *("steps", "rounds", "proposers", "keep_every", "keep_steps", "at_once", "index_folder"),
    *("collect.contexts", "sft.epochs", "budget", "reply_cache", "drop_early"),
    *("sandbox", "sampler", "devices.data", "devices.model", "urls", "places"),
    *("learner.micro_batch_tokens", "learner.logit_chunk", "learner.activation_gib"),
    *("agent.evaluate_every", "validation.every", "wandb"),
    *("roft.guard_batches", "roft.guard_median", "roft.guard_short_share"),
    *(f"{role}_key_variable" for role in ROLES),
    *(f"{role}_endpoint.{field}" for role in ROLES for field in ("max_concurrent", "timeout")),
)
_MAY_BE_PATHS = (*ROLES, "task", "corpus", "harness", "template", "tools", "examples")
_JUDGE = ("judge", "judge_sampling", "judge_endpoint")
_OF_ONE_HOST = ("urls", "places", "index_folder", "sandbox", "at_once")
_READ_ONLY_BY = {  # One config, or one set of flags, may serve several commands.
    "train": (
        *("method", "contexts", "group_size", "lora_rank", "reward", "pool", "examples", "sft"),
        *("learner", "fixed_scoring", "shuffle_rewards", "resample", "joint", "credit", "roft"),
        *("agent", "search", "terminal", "advantages", "objective", "validation"),
    ),
    "adapt": ("cost", "halving"),
    "collect": ("collect", "teacher", "teacher_sampling", "teacher_endpoint", *_JUDGE),
    "evaluate": ("evaluate",),
    "audit": ("audit", "oracle", "oracle_sampling", "oracle_endpoint"),
}


def open_workdir(
    path: str,
    command: str,
    settings: Settings,
    inputs: Mapping[str, object],
    hosts: Hosts = ONE_HOST,
    *,
    judged: bool = False,
) -> RunFolder:
    """Starts a run in `path`, or resumes one whose settings and `inputs` are the same.

    `inputs` are the contents of the files that the settings name. `judged` says that the run
    has a judge, which may then not change.
    """
    config, inputs = stored_form(settings), {**own_code(settings), **inputs}
    config["contents"] = {name: f"{stable_hash(content):016x}" for name, content in inputs.items()}
    config["places"] = _places(config)
    _check_hosts_agree(config | {"command": command}, hosts)
    stored = RunFolder.read(path).config if is_run_folder(path) else {}
    config |= upgrade.released_names(config, stored)
    before = stored.get("places", {})  # A field may name the same file by another path.
    may_change = (
        *MAY_CHANGE,
        *_unread(command, judged or settings.grader.partition("?")[0] == "judge"),
        *(field for field, place in config["places"].items() if before.get(field) == place),
        *_new_fields(stored, command),
    )
    return RunFolder.open(path, command, config, may_change, hosts)


def _new_fields(stored: Mapping[str, Any], command: str) -> tuple[str, ...]:
    """The fields that a resume may add: a first proposer's, or those that the release lacked."""
    if missing := upgrade.missing_fields(stored):
        return missing
    if command == "adapt" and not stored["proposer"]:
        return "proposer", "proposer_endpoint", "proposer_sampling", "candidates", "revision"
    return ()


def own_code(settings: Settings) -> dict[str, object]:
    """The contents of the user's tools and grader. A template is part of the seed harness."""
    files = {"tools": settings.tools, "grader": re.sub(r"(?<=\.py):\w+$", "", settings.grader)}
    return {
        field: Path(file).expanduser().read_bytes().hex()
        for field, file in files.items()
        if file.endswith(".py") and Path(file).expanduser().is_file()
    }


def _unread(command: str, judged: bool) -> set[str]:
    """The fields that only other commands read."""
    unread = {field for other, own in _READ_ONLY_BY.items() if other != command for field in own}
    return unread - set(_JUDGE) if judged else unread


def _places(config: Mapping[str, Any]) -> dict[str, str]:
    """The real path of each field that names something on this disk, with its #STEP."""
    places = {}
    for field in _MAY_BE_PATHS:
        name, mark, step = str(config.get(field, "")).partition("#")
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            if name:
                places[field] = f"{Path(name).expanduser().resolve(strict=True)}{mark}{step}"
    return places


def _check_hosts_agree(config: dict[str, object], hosts: Hosts) -> None:
    configs = hosts.all_gather(config)
    if changes := "; ".join(changed_fields(configs[0], configs[hosts.rank], _OF_ONE_HOST)):
        raise InputError(
            f"Host {hosts.rank} differs from host 0: {changes}. "
            "Give every host the same command and the same files."
        )


def stored_form(settings: Settings) -> dict[str, Any]:
    """The settings as run.json has them: without headers or a URL's query, which may hold a key."""
    config, urls = asdict(settings), {}
    del config["hosts"], config["profile"]  # Of this start, not of the run.
    for role in ROLES:
        del config[f"{role}_endpoint"]["headers"]
        if is_endpoint(config[role]):  # The same model may come back at another address.
            config[role], urls[role] = split_spec(config[role])
        else:
            config[role] = upgrade.stored_model(config[role])
    config["proposers"] = [
        "@".join(split_spec(each)) if is_endpoint(each) else upgrade.stored_model(each)
        for each in settings.proposers
    ]
    config["tasks"], config["task_settings"] = _stored_tasks(settings.tasks)
    validation = config["validation"]
    validation["tasks"], validation["task_settings"] = _stored_tasks(settings.validation.tasks)
    return config | {"urls": urls}


def _stored_tasks(tasks: Sequence[str | TaskEntry]) -> tuple[list[str], dict[str, Any]]:
    """The tasks' names, and the settings of those that have their own."""
    named, own = named_entries(tasks), {}
    for name, entry in named:
        solver = split_spec(entry.solver)[0] if is_endpoint(entry.solver) else entry.solver
        fields = asdict(replace(entry, task="", solver=solver, solver_key_variable=""))
        if given := {field: value for field, value in fields.items() if value}:
            own[name] = given
    return [name for name, _ in named], own
