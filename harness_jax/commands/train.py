"""`train`: SFT, GRPO with any credit method, or ROFT, as the config says."""

import importlib.util
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from etils import epath

from harness_jax.commands import CommandResult
from harness_jax.commands.environments import environment_name
from harness_jax.commands.starts import with_solver
from harness_jax.endpoint import is_endpoint
from harness_jax.errors import InputError
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.report.training import listed
from harness_jax.runs.journal import Record
from harness_jax.runs.upgrade import with_own_starter
from harness_jax.settings import PoolSettings, Settings, TaskEntry, named_entries
from harness_jax.settings.credit import CreditSettings
from harness_jax.tasks.load import task_identity

if TYPE_CHECKING:
    from harness_jax.train.trainer import Listener


@dataclass(frozen=True)
class TrainResult(CommandResult):
    """How far training got, with its last metrics, its costs and any held-out scores."""

    summary: Record
    workdir: str
    stop_reason: str = ""  # Why training ended before `steps`, if it did.

    @property
    def json(self) -> Record:
        return self.summary

    @property
    def text(self) -> str:
        return "\n".join(_lines(self.summary, self.workdir))

    @property
    def failure(self) -> str:
        return self.stop_reason


async def train(
    settings: Settings, workdir: str, hosts: Hosts = ONE_HOST, on_metrics: "Listener | None" = None
) -> TrainResult:
    """Trains the proposer in `workdir`, or resumes the run there."""
    settings = with_own_starter(with_solver(settings), workdir)
    check(settings, workdir)
    from harness_jax.commands import training  # JAX, which a wrong config need not wait for.

    if settings.method == "sft":
        return TrainResult(await training.fine_tune(settings, workdir, hosts, on_metrics), workdir)
    summary, stop_reason = await training.reinforce(settings, workdir, hosts, on_metrics)
    return TrainResult(summary, workdir, stop_reason)


def _lines(result: Record, workdir: str) -> Iterator[str]:
    solver = result["solver"]["path"] if "solver" in result else ""
    solver_flag = f" --solver={solver}" if solver else ""
    yield f"Trained up to update {result['steps']}. Use it as --proposer={workdir}{solver_flag}"
    if validation := result.get("validation"):
        solver_flag = f" --solver='{solver}#{validation['best']}'" if solver else ""
        yield (
            f"Validation score {validation['scores'][0]['score']:.2f} at first, and at best "
            f"{validation['score']:.2f}, after {validation['best']} updates. Use that as "
            f"--proposer='{workdir}#best'{solver_flag}"
        )
    if heldout := result.get("heldout"):
        yield (
            f"Held-out score {heldout['before']:.2f} -> {heldout['after']:.2f}, solved "
            f"{heldout['solved_before']:.0%} -> {heldout['solved_after']:.0%}"
        )
        yield f"Newly solved: {listed(heldout['newly_solved'])}"
        yield f"Newly lost: {listed(heldout['newly_lost'])}"


def check(settings: Settings, workdir: str) -> None:
    """Refuses settings that cannot be trained with, before any task or model is loaded."""
    _check_needs(settings)
    if is_endpoint(settings.proposer):
        raise InputError("An endpoint cannot be trained. Give a hub id or a folder as `proposer`.")
    if settings.method != "sft":
        _check_loop(settings)
    _check_plugins(settings)
    if settings.validation.tasks:
        _check_validation(settings)
    if settings.wandb and not importlib.util.find_spec("wandb"):
        raise InputError("`wandb` needs Weights & Biases: pip install 'harness-jax[wandb]'.")
    if "[" in str(epath.Path(workdir).resolve()):  # Orbax reads it as a pattern.
        raise InputError("Checkpoints are lost under a path with `[`. Choose another --workdir.")


def _check_needs(settings: Settings) -> None:
    needs = ["proposer"]
    if settings.method == "sft":
        needs += ["examples"]
    elif not environment_name(settings):  # An environment says for itself what it needs.
        needs += ["solver", "tasks"]
    for name in needs:
        if not getattr(settings, name):
            other_way = " or --task=TASK." if name == "tasks" else ""
            raise InputError(
                f"{settings.method.upper()} needs `{name}`. Give a --config that has it, such as "
                f"quickstart, or add --config.{name}=...{other_way}"
            )


def _check_plugins(settings: Settings) -> None:
    """Refuses a function of the user's that training would never call."""
    for name in "advantages", "objective":
        if getattr(settings, name) and settings.method != "grpo":
            raise InputError(
                f"`{name}` is for method=grpo, and {settings.method} has no use for it."
            )
    credit = settings.credit
    if settings.advantages and (credit.method != "grpo" or credit.repetition.penalty):
        raise InputError(
            "A credit method or a repetition penalty makes its own advantages. Remove "
            "`advantages`, or write the whole method as credit.method=FILE.py:NAME."
        )


def _check_validation(settings: Settings) -> None:
    if ".py:" in settings.environment:
        raise InputError("An environment of your own has no validation.tasks. Set agent.heldout.")
    in_environment = environment_name(replace(settings, tasks=settings.validation.tasks))
    if not (in_environment or settings.solver):
        raise InputError("Validation runs harnesses, so it needs --solver=MODEL.")

    def places(tasks: Iterable[str | TaskEntry]) -> dict[object, str]:
        return {task_identity(entry.task): entry.task for _, entry in named_entries(tasks)}

    trained_on = places(settings.tasks) if settings.method != "sft" else {}
    for place, task in places(settings.validation.tasks).items():
        if place in trained_on:
            raise InputError(
                f"{task} is in both `tasks` and validation.tasks. Remove it from one. To score "
                "the training tasks' held-out questions, set agent.heldout."
            )


def _check_loop(settings: Settings) -> None:
    by_credit = settings.credit != CreditSettings()
    if settings.method == "grpo":
        check_groups(settings, "proposer")
    elif by_credit or settings.resample or settings.shuffle_rewards:
        raise InputError(
            "No reward enters ROFT's loss, so it has no use for `credit`, `resample` or "
            "`shuffle_rewards`. Leave those at their defaults, or set method=grpo."
        )
    if settings.shuffle_rewards and settings.credit.method != "grpo":
        raise InputError(
            "shuffle_rewards would leave the other signals as they are. Set credit.method=grpo."
        )
    if settings.revision.branches or settings.revision.attempts > 1:
        raise InputError(
            f"A {settings.method.upper()} group answers one prompt once. Set "
            "revision.branches=false and revision.attempts=1."
        )
    if environment_name(settings) and (settings.joint or settings.pool != PoolSettings()):
        name = "joint" if settings.joint else "pool"
        raise InputError(
            f"`{name}` is for single revisions, and this run has the environment "
            f"{environment_name(settings)}. Remove one of the two."
        )
    if settings.joint:
        _check_joint(settings)


def check_groups(settings: Settings, role: str) -> None:
    """Refuses settings under which GRPO could not train this role."""
    if settings.group_size < 2:
        raise InputError("GRPO compares a group's attempts, so group_size must be at least 2.")
    sampling = getattr(settings, f"{role}_sampling")
    if sampling.top_p < 1 or sampling.top_k or sampling.temperature == 0:
        raise InputError(
            f"GRPO must sample from the distribution that it trains. In {role}_sampling, set "
            "top_p=1, top_k=0 and a temperature above 0."
        )


def _check_joint(settings: Settings) -> None:
    if is_endpoint(settings.solver):
        raise InputError("`joint` cannot train an endpoint. Give the proposer's base as `solver`.")
    if any(entry.solver for _, entry in named_entries(settings.tasks)):
        raise InputError("`joint` trains one solver, so a task cannot have its own. Remove those.")
    if settings.reply_cache:
        raise InputError("A solver that learns does not repeat its replies. Remove reply_cache.")
    check_groups(settings, "solver")
