"""The memory of an update on one response of 384 tokens, and on one ten times as long.

Each runs in a fresh process. Its peak includes the weights and the compiler, so the compiler's own
count for the responses' step stands beside it.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from absl import app, flags

import workload
from harness_jax.episode import Turn
from harness_jax.learner.batches import Target, make_prompt_batches
from harness_jax.learner.gradient import (
    LossSettings,
    micro_batch_gradient,
    read_prompt,
    remat_policy,
)
from harness_jax.learner.update import Learner, TrainState
from harness_jax.models import lora
from harness_jax.plan.placement import make_mesh
from harness_jax.settings import LearnerSettings

flags.FLAGS.set_default("new_tokens", 384)
ACTIVATION_GIB = flags.DEFINE_float("activation_gib", 4, "As learner.activation_gib.")


def measure(arguments: list[str], tokens: int) -> tuple[int, int]:
    """The peak, and the step's temporaries, in bytes."""
    flags.FLAGS(arguments)
    mesh, settings = make_mesh(), LearnerSettings(activation_gib=ACTIVATION_GIB.value)
    params = workload.random_params(mesh)
    adapter = lora.to_mesh(lora.fresh_tensors(params.config, 32, 0), params.config, mesh)
    lengths = workload.PROMPT_TOKENS.value, tokens
    prompt, response = (workload.random_prompt(params.config, 0, length) for length in lengths)
    groups = [[Target(Turn(prompt, response), advantage=1.0)]]
    Learner(params, mesh, settings).update(TrainState.start(adapter), groups, learning_rate=1e-5)
    peak = workload.peak_bytes()

    (unit,) = make_prompt_batches(groups, mesh, settings)
    past = read_prompt.eval_shape(params, adapter, unit.prompt), unit.prompt.length
    remat = remat_policy(params, unit, settings)
    step = micro_batch_gradient.lower(
        params, adapter, *past, *unit.micro_batches, 1.0, LossSettings.of(settings), remat
    )
    sizes = step.compile().memory_analysis()
    assert sizes is not None
    return peak, sizes.temp_size_in_bytes


def main(_: list[str]) -> None:
    print(f"{'Response tokens':16}{'peak GiB':>10}{'temporaries':>13}")
    for tokens in workload.NEW_TOKENS.value, 10 * workload.NEW_TOKENS.value:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            peak, temporaries = fresh.submit(measure, sys.argv, tokens).result()
        print(f"{tokens:<16}{peak / 2**30:10.2f}{temporaries / 2**30:13.2f}")


if __name__ == "__main__":
    app.run(main)
