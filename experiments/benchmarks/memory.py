"""The memory of one gradient at a response length, and at ten times that length.

It is the growth of a fresh process's peak over what the weights and the optimiser hold.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from absl import app, flags

import workload
from harness_jax.episode import Turn
from harness_jax.learner.batches import Target
from harness_jax.learner.update import Learner, State
from harness_jax.models import devices, lora
from harness_jax.settings import LearnerSettings


def peaks(arguments: list[str], tokens: int) -> tuple[int, int]:
    """Bytes before and after an update on one response."""
    flags.FLAGS(arguments)
    mesh = devices.make_mesh()
    params = workload.random_params(mesh)
    state = State.start(lora.to_mesh(lora.fresh_tensors(params.config, 32, 0), params.config, mesh))
    prompt = workload.random_prompt(params.config, 0, workload.PROMPT_TOKENS.value)
    target = Target(Turn(prompt, workload.random_prompt(params.config, 1, tokens)), advantage=1.0)
    before = workload.peak_bytes()
    Learner(params, mesh, LearnerSettings()).update(state, [[target]], learning_rate=1e-5)
    return before, workload.peak_bytes()


def main(_: list[str]) -> None:
    print(f"{'Response tokens':16}{'peak GiB':>10}{'growth':>8}")
    for tokens in workload.NEW_TOKENS.value, 10 * workload.NEW_TOKENS.value:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            before, after = fresh.submit(peaks, sys.argv, tokens).result()
        print(f"{tokens:<16}{after / 2**30:10.2f}{(after - before) / 2**30:8.2f}")


if __name__ == "__main__":
    app.run(main)
