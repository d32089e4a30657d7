"""The accounting, on CPU devices, against hand-worked numbers and against real arrays."""

import math
from dataclasses import replace
from unittest.mock import Mock

import jax
import pytest

from harness_jax.commands.plan import find_shapes
from harness_jax.episode import Turn
from harness_jax.learner.batches import Target, make_prompt_batches
from harness_jax.models.weights import weight_slots
from harness_jax.plan import BUILT_IN, PlannedModel, Workload, memory, placement
from harness_jax.plan.memory import plan_memory
from harness_jax.plan.placement import make_mesh
from harness_jax.sampler.runner import ModelRunner
from harness_jax.settings.load import read_settings
from tests.models.loaded import QWEN_ADAPTER, SAMPLER, llama, qwen

KIB = 1024


def shipped(config, **changes):
    settings = read_settings(config, {"devices.dtype": "bfloat16", **changes})
    return Workload(settings, make_mesh(1, 4), find_shapes(settings)[0])


def tiny(model, prompt=100, response=40, **changes):
    limits = {"max_prompt_tokens": prompt, "max_tokens": response}
    changes |= {f"proposer_sampling.{name}": value for name, value in limits.items()}
    settings = replace(read_settings(None, changes), sampler=SAMPLER)
    return Workload(
        settings, model.mesh, {"proposer": PlannedModel("tiny", model.params.config, 4)}
    )


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Qwen/Qwen3.5-4B", 4_205_751_296),
        ("Qwen/Qwen3-4B", 4_022_468_096),
        ("Qwen/Qwen3-8B", 8_190_735_360),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 134_515_008),
    ],
)
def test_built_in_shapes_have_their_checkpoints_parameters(name, parameters):
    slots = weight_slots(BUILT_IN[name]).values()
    assert sum(math.prod(slot.shape) for slot in slots) == parameters


def test_two_bases_each_have_weights_and_a_cache():
    found = placement.resident(
        shipped("qa_single_step", **{"sampler.cache_tokens": 1024, "sampler.page_size": 16})
    )
    norms = 36 * (2 * 2560 + 256) + 2560 + 36 * (2 * 4096 + 256) + 4096  # Whole on every chip.
    assert found["weights"] == 2 * ((4_022_468_096 + 8_190_735_360 - norms) // 4 + norms)
    assert found["kv_cache"] == 2 * (1024 + 16) * 144 * KIB // 4
    # Of a projection's two factors, the one of the hidden size is whole and the other is split.
    adapter = 4 * 36 * 32 * (7 * 2560 + (2 * 4096 + 2 * 1024 + 3 * 9728) // 4)
    assert (found["adapters"], found["reference"]) == (2 * adapter, adapter)
    assert (found["optimiser"], found["recurrent_state"]) == (2 * adapter, 0)


def test_roles_on_one_base_share_it_and_sft_has_no_sampler():
    rl, sft = (placement.resident(shipped(each)) for each in ("gym_single_step", "gym_sft"))
    assert rl["weights"] == sft["weights"] == pytest.approx(2 * 4_205_751_296 / 4, rel=1e-3)
    assert rl["recurrent_state"] == (1 + 64 + 32) * 24 * (32 * 128 * 128 * 4 + 3 * 8192 * 2) // 4
    assert sft["kv_cache"] == sft["recurrent_state"] == 0


def test_the_count_is_what_a_real_engine_puts_on_one_device(monkeypatch):
    def on_a_device(tree):
        return sum(array.addressable_shards[0].data.nbytes for array in jax.tree.leaves(tree))

    monkeypatch.setattr(ModelRunner, "_warm_up", lambda _: None)
    model = qwen((1, 2))
    found, runner = (
        placement.resident(tiny(model)),
        model.engine(adapters={"a": QWEN_ADAPTER})._runner,
    )
    assert found["weights"] == on_a_device(model.params)
    pool = runner._pool.kv, runner._pool.windows, runner._pool.states
    assert found["kv_cache"] + found["recurrent_state"] == on_a_device(pool)
    assert found["reference"] == on_a_device(runner._adapters)


@pytest.mark.parametrize(("prompt", "response"), [(100, 40), (17, 200), (2, 1)])
def test_the_planned_shapes_are_the_learners_own(prompt, response):
    work = tiny(llama((2, 2)), prompt, response, group_size=6)
    group = [Target(Turn((1,) * prompt, (token,) * response), 1.0) for token in range(6)]
    (unit,) = make_prompt_batches([group], work.mesh, work.settings.learner)
    real = jax.tree.leaves((unit.prompt, unit.micro_batches[0]))
    planned = jax.tree.leaves(memory._largest(work))
    assert [(x.shape, x.dtype) for x in planned] == [(x.shape, x.dtype) for x in real]


@pytest.mark.slow
def test_the_prompt_is_held_while_its_responses_run():
    work = tiny(llama(), **{"learner.activation_gib": 0})
    budget, c = plan_memory(work), llama().params.config
    prefill, decode, forwards, responses, backwards = budget.steps
    inputs = c.num_layers * 128 * c.hidden_size * 4  # The prompt's bucket is 128 tokens.
    prefix = c.num_layers * 128 * 2 * c.num_kv_heads * c.head_dim * 4
    assert responses.held - forwards.held == pytest.approx(inputs + 2 * prefix, abs=64)
    assert prefill.held == decode.held == forwards.held / 3  # One gradient, of the learner's three.
    assert backwards.held == responses.held
    assert budget.peak > sum(placement.resident(work).values()) + responses.held + prefix
    assert sum(placement.least_bytes(work).values()) < budget.peak


@pytest.mark.parametrize(
    "message",
    [
        "Ran out of memory in memory space hbm. Used 20.50G of 15.75G hbm.",
        "the total memory required for HLO temporaries (19.50G) exceeds available HBM (15.75G).",
    ],
)
def test_a_step_that_the_compiler_finds_too_large_has_the_size_that_it_names(message):
    function = Mock(
        **{"lower.return_value.compile.side_effect": jax.errors.JaxRuntimeError(message)}
    )
    step, _ = memory._compile("", function, jax.ShapeDtypeStruct((2**30,), "int8"))
    assert step.working == 19.5 * 2**30
