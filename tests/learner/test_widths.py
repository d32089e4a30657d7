"""The few widths that an accelerator compiles. test_gradient.py checks their gradient."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from harness_jax.learner.batches import Widths
from harness_jax.settings.load import read_settings


def gpus(data):
    devices = np.full((data, 1), SimpleNamespace(platform="gpu"))
    return SimpleNamespace(devices=devices, shape={"data": data})


@pytest.mark.parametrize("config", ["qa_single_step", "gym_single_step", "gym_sft"])
@pytest.mark.parametrize("data", [1, 8])
def test_the_papers_runs_need_at_most_twelve_programs(config, data):
    """A prompt's width has two, forwards and backwards. So has a micro-batch's, with a KL term."""
    settings, mesh = read_settings(config, {}), gpus(data)
    limits, budget = settings.proposer_sampling, settings.learner.micro_batch_tokens
    widths = Widths.of(limits, mesh)
    prompts = {widths.prompt(n, mesh) for n in range(2000, limits.max_prompt_tokens + 1)}
    sizes = itertools.product((1, 3, 8), range(1, limits.max_tokens + 1, 7))
    shapes = {widths.micro_batch(count, length, mesh, budget) for count, length in sizes}
    assert 2 * len(prompts) + 2 * len({prefix for _, prefix in prompts}) * len(shapes) == 12


@pytest.mark.parametrize("limit", [0, 1024, 10_240])
def test_every_length_fits_its_width_whatever_the_limit(limit):
    widths, mesh = Widths(True, limit, limit), gpus(3)
    for length in range(1, 40_000, 37):
        width, prefix = widths.prompt(length, mesh)
        assert length <= width <= prefix and width % (3 * 128) == 0
        assert length <= widths.micro_batch(1, length, mesh, 512)[1] <= max(2 * length, 1280)
