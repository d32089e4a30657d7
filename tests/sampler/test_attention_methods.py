"""The three methods of paged attention: against a naive one, in an engine, and lowered."""

from dataclasses import replace

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pallas_tpu
from jax.experimental.pallas.ops.tpu.ragged_paged_attention import kernel
from jax.sharding import AbstractDevice, AbstractMesh, AxisType

from harness_jax.chat import Sampling
from harness_jax.models.paged_attention import BlockLists, LayerPages, Tiles, attend, choose_method
from harness_jax.plan import BUILT_IN, PlacedModel, PlannedModel
from harness_jax.plan.memory import sampler_steps
from harness_jax.sampler.runner import SamplerShapes, largest_programs
from harness_jax.sampler.scheduler import GenerationRequest
from harness_jax.settings import SamplerSettings
from tests import tiny
from tests.models.loaded import Model, random_ids
from tests.widths import few_batch_sizes

SMALL = SamplerSettings(max_batch=2, cache_tokens=128, page_size=8, prefill_pages=1)
REQUESTS = [
    GenerationRequest(random_ids(length), Sampling(0.0, 5, key=length)) for length in (19, 12, 19)
]


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def table_of(rows, width):
    return np.array([[*row, *[0] * (width - len(row))] for row in rows])


@pytest.mark.parametrize(
    ("platform", "width", "dtype", "method"),
    [
        ("cpu", 128, "bfloat16", "plain"),
        ("gpu", 128, "bfloat16", "tiled"),
        ("tpu", 256, "bfloat16", "ragged"),
        ("tpu", 64, "bfloat16", "tiled"),
        ("tpu", 128, "float32", "tiled"),
    ],
)
def test_each_device_gets_its_method(platform, width, dtype, method):
    assert choose_method(platform, width, jnp.dtype(dtype)) == method


def test_a_long_row_costs_only_its_own_blocks_and_a_shared_block_is_read_once():
    prompt = range(1, 41)  # 10 blocks.
    rows = [[*prompt, *range(100, 500)], *([*prompt, 50 + n] for n in range(6)), [60]]
    reads = BlockLists.of(table_of(rows, 440), np.array([*map(len, rows)]), 1)
    assert (reads.shared.turns(1), reads.own.turns(1)) == (10, 100 + 6 + 1)


@pytest.mark.parametrize("members", [8, 7, 2])
def test_tiles_read_a_groups_prompt_once_however_many_members_run(members):
    rows = [[*range(g, g + 40), g + 50 + n] for g in (100, 200) for n in range(members)]
    tiles = Tiles.of(rows, [11] * len(rows), size=64, height=8, turn=256)
    assert (tiles.rows[..., 0] < 64).sum() == 2 * (10 + members)


def test_a_million_keys_need_few_shapes_of_tiles():
    pages = list(range(4 * 4096))
    shapes = {
        Tiles.of([pages], [blocks], size=8, height=8, turn=256).block.shape
        for blocks in range(1, 4097, 31)
    }
    assert sorted(map(np.prod, shapes)) == [32, 128, 256, 512, 768, 1024, 1536, 2048, 3072, 4096]


@pytest.mark.slow
@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("tokens", [1, 2])
def test_paged_attention_is_attention_however_rows_share_their_pages(tokens, tiled):
    kv = normal(0, 2, 600, 2, 4, 8)

    @jax.jit
    def paged(q, table, start, tiles):
        reads = tiles or BlockLists.of(table, start + tokens, page_size=2)
        pages = LayerPages(jnp.asarray(kv if tiled else kv.swapaxes(2, 3)), 1, table, not tiled)
        return attend(q, start[:, None] + jnp.arange(tokens), reads, pages)

    for seed in range(20):
        rng, fresh, rows = np.random.default_rng(seed), iter(range(1, 600)), [[]]
        for _ in range(24):  # Each branches off an earlier one, at any page.
            stem = rows[rng.integers(len(rows))][: rng.integers(30)]
            rows.append(stem + [next(fresh) for _ in range(rng.integers(1, 15))])
        rows, q = rows[1:], normal(seed, 24, tokens, 2, 3, 8)
        start = np.array([rng.integers(2 * len(row) - tokens + 1) for row in rows])
        tiles = Tiles.of(rows, (start + tokens + 7) // 8, size=24, height=3, turn=16)
        found = np.asarray(paged(q, table_of(rows, 44), start, tiles if tiled else None))
        for row, token in np.ndindex(24, tokens):
            seen = kv[1, rows[row]].reshape(-1, 4, 8)[: start[row] + token + 1]
            weights = np.exp(np.einsum("kqd,skd->kqs", q[row, token], seen[:, ::2]))
            weights /= weights.sum(-1, keepdims=True)
            expected = np.einsum("kqs,skd->kqd", weights, seen[:, 1::2])
            np.testing.assert_allclose(found[row, token], expected, atol=1e-5)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A model on two devices, whose heads are as wide as the TPU's kernel needs."""
    folder = tmp_path_factory.mktemp("wide")
    return Model(tiny.write_checkpoint(folder, "qwen3", head_dim=128), (1, 2))


def assert_as_plain(model, sequences):
    plain = model.engine(replace(SMALL, max_batch=1), {}).generate(REQUESTS)
    for found, expected in zip(sequences, plain, strict=True):
        assert found.tokens == expected.tokens
        np.testing.assert_allclose(found.logprobs, expected.logprobs, atol=1e-4)


@pytest.mark.slow
def test_the_tpus_kernel_draws_what_plain_attention_draws(wide, monkeypatch):
    """The interpreter can neither reshape a buffer nor mask this store, so both go by values."""

    def store(buffer, values, mask):
        buffer[...] = jnp.where(mask, values, buffer[...])

    monkeypatch.setattr(kernel.pltpu, "store", store)
    wait = kernel.MultiPageAsyncCopyDescriptor.wait
    monkeypatch.setattr(kernel.MultiPageAsyncCopyDescriptor, "wait", lambda copy: wait(copy)[...])
    engine = wide.engine(replace(SMALL, prefill_pages=4), {}, attention="ragged")
    with pallas_tpu.force_tpu_interpret_mode(), few_batch_sizes():
        sequences = engine.generate(REQUESTS)
    assert engine.attention == "ragged"
    assert engine.decoded.total() < 10  # The third drafts from the first.
    assert_as_plain(wide, sequences)


@pytest.mark.slow
def test_a_kernel_that_does_not_compile_is_given_up_in_one_line(wide, caplog):
    engine = wide.engine(SMALL, {}, attention="ragged")  # A CPU refuses it.
    with few_batch_sizes():
        assert_as_plain(wide, engine.generate(REQUESTS))
    (line,) = caplog.messages
    assert engine.attention == "tiled" and "did not compile" in line and "\n" not in line


@pytest.mark.slow
def test_a_plan_too_goes_without_a_kernel_that_refuses_the_models_heads(wide, caplog):
    config = replace(wide.params.config, num_heads=6, num_kv_heads=6)  # Three on each device.
    placed = PlacedModel(PlannedModel("odd", config), wide.mesh, jnp.dtype("bfloat16"))
    steps = sampler_steps(placed, SamplerShapes(config, SMALL, "ragged"))
    assert [step.name for step in steps] == ["prefill odd", "decode odd"]
    (line,) = caplog.messages
    assert "num_combined_kv_heads=6" in line


def primitives(jaxpr):
    """The names of a program's operations, but for those inside a kernel."""
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        if equation.primitive.name != "pallas_call":
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from primitives(inner)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Qwen/Qwen3-4B", "Qwen/Qwen3.5-4B"])
@pytest.mark.parametrize(("platform", "method"), [("cuda", "tiled"), ("tpu", "ragged")])
def test_an_accelerators_steps_lower_with_no_loop_or_branch_that_needs_the_host(
    name, platform, method
):
    device = AbstractDevice(device_kind="TPU v6 lite", num_cores=1, platform=platform)
    mesh = AbstractMesh((1, 4), ("data", "model"), (AxisType.Auto,) * 2, abstract_device=device)
    model = PlacedModel(PlannedModel(name, BUILT_IN[name]), mesh, jnp.dtype("bfloat16"))
    shapes = SamplerShapes(BUILT_IN[name], SamplerSettings(cache_tokens=65_536), method)
    for program in largest_programs(model.params, None, mesh, shapes).values():
        traced = program.function.trace(*program.arrays, **program.static)
        assert not {"while", "cond"} & set(primitives(traced.jaxpr.jaxpr))
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert ("tpu_custom_call" in text) == (method == "ragged")
