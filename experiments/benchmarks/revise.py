"""Times the decoding of real revisions, with speculation and without.

The prompts are those of the laptop recipe: the solver has really run the seed harness of each task.
They go to `starter#1`, which has memorised its replies, and then to its base model, which
has not. Each run has a new engine, so it can copy only from its own prompts and responses. Reading
the prompts is not timed. The last line is JSON.
"""

import asyncio
import functools
import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from statistics import median
from typing import Any

from absl import app, flags

from harness_jax.chat import Sampling, stable_hash
from harness_jax.commands.local_models import find_local_model, serve, start_engine
from harness_jax.commands.resources import make_runner, make_sandbox
from harness_jax.commands.starts import load_starts
from harness_jax.revise.reviser import Reviser
from harness_jax.sampler.engine import Engine
from harness_jax.sampler.local import LocalModel
from harness_jax.sampler.scheduler import GenerationRequest, Sequence
from harness_jax.settings import Settings
from harness_jax.settings.load import read_settings

GROUPS = flags.DEFINE_integer("groups", 6, "Prompts, each with 8 responses.", lower_bound=1)
AT_ONCE = flags.DEFINE_integer("at_once", 1, "Groups that decode together.", lower_bound=1)
BASE_GROUPS = flags.DEFINE_integer("base_groups", 2, "Those for the base model.", lower_bound=1)
REPEATS = flags.DEFINE_integer("repeats", 3, "Timed runs; the median counts.", lower_bound=1)

Prompt = tuple[int, ...]


@dataclass(frozen=True)
class Run:
    """One pass over the prompts."""

    responses: list[Sequence]
    seconds: float
    steps: int
    rows: int  # Of all steps, with their padding.


async def real_prompts(models: dict[str, LocalModel], settings: Settings) -> list[Prompt]:
    proposer, prompts = models["proposer"], []
    starts = list(load_starts(settings.tasks, settings).values())
    async with make_sandbox(settings) as sandbox:
        runner = make_runner(sandbox, models["solver"], settings)
        reviser = Reviser(runner, models["solver"], proposer, settings)
        for index in range(GROUPS.value):
            start = starts[index % len(starts)]
            context = await reviser.context(start.task, start.harness, index)
            text, _ = proposer.prompt(context.messages(settings), Sampling())
            prompts.append(proposer.tokenizer.encode(text))
    return prompts


def decode(engine: Engine, prompts: list[Prompt], adapter: str | None, settings: Settings) -> Run:
    responses, seconds, steps, rows = [], 0.0, 0, 0
    sampling = Sampling(**asdict(settings.proposer_sampling))
    for first in range(0, len(prompts), AT_ONCE.value):
        batch = prompts[first : first + AT_ONCE.value]
        engine.generate(GenerationRequest(each, Sampling(max_tokens=1), adapter) for each in batch)
        engine.decoded.clear()
        started = time.perf_counter()
        responses += engine.generate(
            GenerationRequest(prompt, replace(sampling, key=stable_hash(index, member)), adapter)
            for index, prompt in enumerate(batch, first)
            for member in range(settings.group_size)
        )
        seconds += time.perf_counter() - started
        steps, rows = steps + engine.decoded.total(), rows + sum(engine.decoded.elements())
    return Run(responses, seconds, steps, rows)


def compare(run: Callable[[bool], Run]) -> dict[str, Any]:
    plain, drafted = zip(*((run(False), run(True)) for _ in range(REPEATS.value)), strict=True)
    pairs = list(zip(plain[0].responses, drafted[0].responses, strict=True))
    gaps = (abs(x - y) for a, b in pairs for x, y in zip(a.logprobs, b.logprobs, strict=False))
    return {
        "plain_s": median(each.seconds for each in plain),
        "speculative_s": median(each.seconds for each in drafted),
        "same_tokens": all(a.tokens == b.tokens for a, b in pairs),
        "logprob_gap": max(gaps),
        "tokens": sum(len(each.drawn) for each in plain[0].responses),
        "plain_steps": plain[0].steps,
        "speculative_steps": drafted[0].steps,
        "plain_rows": plain[0].rows,
        "speculative_rows": drafted[0].rows,
    }


def main(_: list[str]) -> None:
    settings = read_settings("laptop_grpo", {})
    names = {"proposer": settings.proposer, "solver": settings.solver}
    specs = {role: find_local_model(name, settings) for role, name in names.items()}
    prompts = asyncio.run(real_prompts(serve(specs, settings), settings))

    def run(groups: int, adapter: str | None, speculate: bool) -> Run:
        chosen = replace(settings, sampler=replace(settings.sampler, speculate=speculate))
        return decode(start_engine(specs, chosen), prompts[:groups], adapter, settings)

    starter = compare(functools.partial(run, GROUPS.value, "proposer"))
    base = compare(functools.partial(run, BASE_GROUPS.value, None))
    print(f"{'':18}{'starter':>12}{'base model':>12}")
    for name in starter:
        print(f"{name:18}{starter[name]:12.5g}{base[name]:12.5g}")
    print(json.dumps(starter | {"not_memorised": base}))


if __name__ == "__main__":
    app.run(main)
