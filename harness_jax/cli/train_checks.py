"""The configs that `train` refuses, before it reads a task or imports JAX."""

from etils import epath

from harness_jax.cli.environments import environment_name
from harness_jax.endpoint import is_endpoint
from harness_jax.errors import InputError
from harness_jax.settings import PoolSettings, Settings
from harness_jax.settings.credit import CreditSettings


def check(settings: Settings, workdir: str) -> None:
    _check_needs(settings)
    if is_endpoint(settings.proposer):
        raise InputError("An endpoint cannot be trained. Give a hub id or a folder as `proposer`.")
    if settings.method != "sft":
        _check_loop(settings)
    if "[" in str(epath.Path(workdir).resolve()):  # Orbax reads it as a pattern.
        raise InputError("Checkpoints are lost under a path with `[`. Choose another --workdir.")


def _check_needs(settings: Settings) -> None:
    """An environment says for itself what else it needs."""
    needs = () if environment_name(settings) else ("solver", "tasks")
    for name in ("proposer", *(("examples",) if settings.method == "sft" else needs)):
        if not getattr(settings, name):
            raise InputError(
                f"{settings.method.upper()} needs `{name}`. Give a --config that has it, such as "
                f"quickstart, or add --config.{name}=..." + " or --task=TASK." * (name == "tasks")
            )


def _check_loop(settings: Settings) -> None:
    by_credit = settings.credit != CreditSettings()
    if settings.method == "grpo":
        _check_groups(settings, "proposer")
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


def _check_groups(settings: Settings, role: str) -> None:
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
    if settings.reply_cache:
        raise InputError("A solver that learns does not repeat its replies. Remove reply_cache.")
    _check_groups(settings, "solver")
