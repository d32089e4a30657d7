"""Qwen3.5's two layouts, its sizes and its adapters. test_parity.py holds it to transformers."""

import json
import math

import numpy as np
import pytest
import safetensors.numpy
from etils import epath

from harness_jax.errors import InputError
from harness_jax.models import lora
from harness_jax.models.checkpoint import find_checkpoint
from harness_jax.models.config import parse_config
from harness_jax.models.lora import CONFIG, read_peft, write_peft
from harness_jax.models.weights import weight_slots
from harness_jax.sampler.runner import Draws, ModelRunner
from tests import tiny
from tests.commands import result_of
from tests.models import naive_qwen3_5
from tests.models.loaded import EXPECTED, QWEN_ADAPTER, QWEN_FOLDER, QWEN_WEIGHTS, Model, qwen

TEXT_4B = {
    "vocab_size": 248320,
    "hidden_size": 2560,
    "intermediate_size": 9216,
    "num_hidden_layers": 32,
    "full_attention_interval": 4,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "rope_parameters": {"rope_theta": 10_000_000, "partial_rotary_factor": 0.25},
}
TIED = {"tie_word_embeddings": True}
FLAT_ADAPTER = {name.replace("language_model.", ""): x for name, x in QWEN_ADAPTER.items()}


@pytest.mark.parametrize(
    "raw",
    [
        {"model_type": "qwen3_5_text", **TEXT_4B, **TIED},
        {"model_type": "qwen3_5", "text_config": TEXT_4B | TIED},
        {"model_type": "qwen3_5", "text_config": TEXT_4B, **TIED},
    ],
)
def test_the_4b_config_has_its_parameters_and_tensors(raw):
    config = parse_config(raw, "4B")
    slots = weight_slots(config)
    assert sum(math.prod(slot.shape) for slot in slots.values()) == 4_205_751_296
    assert sum(8 if path.startswith("layers.") else 1 for path in slots) == 426
    assert (config.periods, config.rope.theta, config.rope.share) == (8, 1e7, 0.25)


@pytest.mark.parametrize(
    "changes",
    [
        {"layer_types": ["linear_attention"]},
        {"layer_types": ["mamba"] * 32},
        {"linear_num_value_heads": 24},
        {"linear_conv_kernel_dim": 0},
        {"rope_parameters": None, "partial_rotary_factor": 2},
    ],
)
def test_a_config_that_makes_no_sense_is_wrong_input(changes):
    with pytest.raises(InputError, match=f"no valid {list(changes)[-1]}"):
        parse_config({"model_type": "qwen3_5", "text_config": TEXT_4B | changes}, "4B")


def test_the_naive_qwen3_5_matches_transformers():
    expected = EXPECTED["qwen3_5_read_by_peft"]
    tokens = expected["prompt"] + expected["greedy"]
    found = naive_qwen3_5.logprobs(QWEN_WEIGHTS, QWEN_ADAPTER, tokens)
    np.testing.assert_allclose(found, expected["logprobs"], atol=1e-4)


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_text"])
def test_the_published_shards_load_under_either_config(tmp_path, family):
    folder = tiny.write_checkpoint(tmp_path, family)
    (folder / "model.safetensors").unlink()
    files = [f"model.safetensors-0000{n}-of-00002.safetensors" for n in (1, 2)]
    where = {name: files[index % 2] for index, name in enumerate(QWEN_WEIGHTS)}
    for file in files:
        tensors = {name: QWEN_WEIGHTS[name] for name in where if where[name] == file}
        safetensors.numpy.save_file(tensors, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))
    layers = Model(folder, dtype="bfloat16").params.weights["layers"]
    stored = [QWEN_WEIGHTS[f"model.language_model.layers.{n}.linear_attn.A_log"] for n in (0, 2)]
    np.testing.assert_array_equal(layers["0"]["linear_attn"]["A_log"], stored, strict=True)
    assert layers["1"]["self_attn"]["q_proj"]["weight"].dtype == "bfloat16"
    assert find_checkpoint(str(folder)).stop_ids == {tiny.END_OF_TEXT}


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_text"])
def test_an_adapter_of_either_layout_acts_and_is_saved_in_that_of_its_base(tmp_path, family):
    model, expected = Model(tiny.write_checkpoint(tmp_path, family)), f"{family}_read_by_peft"
    own, other = (QWEN_ADAPTER, FLAT_ADAPTER)[:: 1 if family == "qwen3_5" else -1]
    assert lora.fresh_tensors(model.params.config, rank=4, seed=0).keys() == own.keys()
    write_peft(epath.Path(tmp_path), "tiny-llama", lora.to_host(model.adapter(other)))
    assert json.loads((tmp_path / CONFIG).read_text()) == EXPECTED[expected]["config"]
    _, saved = read_peft(epath.Path(tmp_path))
    np.testing.assert_equal(saved, own)

    prompt, greedy = EXPECTED[expected]["prompt"], EXPECTED[expected]["greedy"]
    scored = qwen().score(prompt, greedy, saved)
    np.testing.assert_allclose(scored, EXPECTED[expected]["logprobs"][-12:], atol=1e-4)
    untuned = naive_qwen3_5.logprobs(QWEN_WEIGHTS, {}, prompt + greedy)[-12:]
    assert np.abs(scored - untuned).max() > 1


@pytest.mark.parametrize(
    "extra", [FLAT_ADAPTER, {"base_model.model.model.visual.qkv.lora_A.weight": np.ones((4, 8))}]
)
def test_an_adapter_with_a_tensor_that_would_do_nothing_is_refused(extra):
    with pytest.raises(InputError, match="has no place"):
        qwen().adapter(QWEN_ADAPTER | extra)


def test_a_reply_ends_with_its_turn_although_the_config_names_another_stop(monkeypatch):
    assert not (QWEN_FOLDER / "generation_config.json").exists()
    monkeypatch.setattr(ModelRunner, "_warm_up", lambda _: None)
    monkeypatch.setattr(ModelRunner, "admit", lambda *_: None)
    for stop in tiny.IM_END, tiny.END_OF_TEXT:
        draws = Draws(np.array([[stop]]), np.array([[-1.0]]))
        monkeypatch.setattr(ModelRunner, "decode", lambda *_, draws=draws: draws)
        reply = result_of("sample", f"--model={QWEN_FOLDER}", "--prompt=hi")
        assert (reply["token_ids"], reply["finish_reason"]) == ([stop], "stop")


def test_delta_layers_are_split_by_heads():
    model = qwen((2, 2))
    frozen, trained = model.params.weights["layers"], model.adapter(QWEN_ADAPTER).layers
    for array, shape in [
        (frozen["0"]["linear_attn"]["in_proj_qkv"]["weight"], (2, 28, 32)),
        (frozen["0"]["linear_attn"]["conv1d"]["weight"], (2, 28, 1, 4)),
        (trained["0"]["linear_attn"]["in_proj_z"]["lora_B"], (2, 4, 12)),
        (trained["0"]["linear_attn"]["out_proj"]["lora_A"], (2, 4, 12)),
    ]:
        assert array.addressable_shards[0].data.shape == shape
