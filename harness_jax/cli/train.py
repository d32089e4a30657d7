"""`harness-jax train`: SFT or GRPO, as the config says."""

from etils import epath

from harness_jax.cli.joining import HOST_FLAGS, joined
from harness_jax.cli.options import TASK_FLAGS, Options, Output
from harness_jax.endpoint import is_endpoint
from harness_jax.errors import InputError
from harness_jax.settings import Settings

FLAGS = (
    *TASK_FLAGS,
    *("description", "workdir", "proposer", "solver", "solver_key_variable", "judge"),
    *("judge_key_variable", "unconfined", "profile", *HOST_FLAGS),
)
_NEEDS = {"grpo": ("proposer", "solver", "tasks"), "sft": ("proposer", "examples")}


async def execute(options: Options) -> Output:
    options.require("workdir")
    settings, workdir = options.settings, options["workdir"]
    if settings.method == "sft":
        _refuse_tasks(options)
    elif options["task"]:  # A config's own `task` is for `adapt`.
        settings = options.with_tasks()
    with joined(settings.hosts) as hosts:
        _check(settings, workdir)
        from harness_jax.cli import training  # JAX, which a wrong config need not wait for.

        start = training.grpo if settings.method == "grpo" else training.sft
        trainer = await start(settings, workdir, hosts)
        result = {"steps": trainer.step, "metrics": trainer.finish()}
    return Output(result, f"Trained up to update {trainer.step}. Use it as --proposer={workdir}")


def _refuse_tasks(options: Options) -> None:
    if given := [name for name in (*TASK_FLAGS, "description", "judge") if options[name]]:
        raise InputError(
            f"SFT learns from `examples`, and has no use for --{given[0]}. Give it to `collect`, "
            "which makes them."
        )


def _check(settings: Settings, workdir: str) -> None:
    for name in _NEEDS[settings.method]:
        if not getattr(settings, name):
            raise InputError(
                f"{settings.method.upper()} needs `{name}`. Give a --config that has it, such as "
                f"quickstart, or add --config.{name}=..." + " or --task=TASK." * (name == "tasks")
            )
    if is_endpoint(settings.proposer):
        raise InputError("An endpoint cannot be trained. Give a hub id or a folder as `proposer`.")
    sampling = settings.proposer_sampling
    truncates = sampling.top_p < 1 or sampling.top_k or sampling.temperature == 0
    if settings.method == "grpo" and truncates:
        raise InputError(
            "GRPO must sample from the distribution that it trains. In proposer_sampling, set "
            "top_p=1, top_k=0 and a temperature above 0."
        )
    if settings.method == "grpo" and (settings.revision.branches or settings.revision.attempts > 1):
        raise InputError(
            "A GRPO group answers one prompt once. Set revision.branches=false and "
            "revision.attempts=1."
        )
    if "[" in str(epath.Path(workdir).resolve()):  # Orbax reads it as a pattern.
        raise InputError("Checkpoints are lost under a path with `[`. Choose another --workdir.")
