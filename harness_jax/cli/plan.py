"""`harness-jax plan`: compiles a config's training for a TPU that is not there."""

from harness_jax.cli.options import Options, Output

FLAGS = ("topology", "proposer", "solver")


async def execute(options: Options) -> Output:
    options.require("topology", "proposer")
    from harness_jax.cli import planning  # JAX, which --help need not wait for.

    result = planning.plan(options.settings, options["topology"])
    return Output(result, planning.describe(result))
