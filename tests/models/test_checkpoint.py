import json

import huggingface_hub
import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from etils import epath

from harness_jax.commands.export import export
from harness_jax.errors import InputError
from harness_jax.models.checkpoint import find_checkpoint
from harness_jax.models.lora import CONFIG, read_peft, write_peft
from harness_jax.plan.placement import make_mesh
from harness_jax.settings import Settings
from tests import tiny
from tests.models.loaded import ADAPTERS, EXPECTED, WEIGHTS, Model, llama

INDEX = "model.safetensors.index.json"


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def shard(folder, dtype):
    """Deals the tensors out, so that each layer spans files, under names that only an index has."""
    (folder / "model.safetensors").unlink()
    where = {name: f"part-{index % 3}.safetensors" for index, name in enumerate(WEIGHTS)}
    for file in set(where.values()):
        tensors = {name: WEIGHTS[name].astype(dtype) for name in where if where[name] == file}
        safetensors.numpy.save_file(tensors, folder / file)
    (folder / INDEX).write_text(json.dumps({"weight_map": where}))


def pieces(array):
    return array.addressable_shards[0].data.shape


@pytest.fixture
def folder(tmp_path):
    return tiny.write_checkpoint(tmp_path)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_files_named_by_an_index_load_onto_a_mesh(folder, dtype):
    shard(folder, dtype)
    weights = Model(folder, mesh=(2, 2)).params.weights
    for path, loaded in jax.tree.leaves_with_path(weights):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if name.startswith("layers."):
            stored = np.stack([WEIGHTS[f"model.layers.{i}.{name[9:]}"] for i in range(2)])
        else:
            stored = WEIGHTS[name if name == "lm_head.weight" else f"model.{name}"]
        np.testing.assert_array_equal(loaded, stored.astype(dtype).astype(np.float32), strict=True)


def test_lora_is_sharded_like_its_base_weight():
    model = llama(mesh=(2, 2))
    layers, lora = model.params.weights["layers"]["0"], model.adapter(ADAPTERS["wide"]).layers["0"]
    assert pieces(model.params.weights["embed_tokens"]["weight"]) == (132, 32)
    for block, name, outputs, inputs in [
        ("self_attn", "q_proj", 16, 32),
        ("self_attn", "k_proj", 8, 32),
        ("self_attn", "v_proj", 8, 32),
        ("self_attn", "o_proj", 32, 16),
        ("mlp", "gate_proj", 24, 32),
        ("mlp", "up_proj", 24, 32),
        ("mlp", "down_proj", 32, 24),
    ]:
        assert pieces(layers[block][name]["weight"]) == (2, outputs, inputs)
        assert pieces(lora[block][name]["lora_A"]) == (2, 4, inputs)
        assert pieces(lora[block][name]["lora_B"]) == (2, 4, outputs)


@pytest.mark.slow
def test_an_axis_that_does_not_divide_is_replicated():
    model, expected = llama(mesh=(1, 4)), EXPECTED["llama"]
    attention = model.params.weights["layers"]["0"]["self_attn"]
    assert pieces(attention["q_proj"]["weight"]) == (2, 8, 32)
    assert pieces(attention["k_proj"]["weight"]) == (2, 16, 32)  # 16 rows divide; 2 heads do not.
    scored = model.score(expected["prompt"], expected["greedy"])
    np.testing.assert_allclose(scored, expected["logprobs"][-12:], atol=1e-4)


def test_a_mesh_larger_than_the_host_is_refused():
    with pytest.raises(InputError, match=r"6 devices.* 4"):
        make_mesh(3, 2)


def test_stop_ids_are_those_of_both_configs(folder):
    assert find_checkpoint(str(folder)).stop_ids == {tiny.IM_END}
    (folder / "generation_config.json").write_text('{"eos_token_id": [0, 7]}')
    assert find_checkpoint(str(folder)).stop_ids == {0, 7, tiny.IM_END}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "gemma3"}, "gemma3"),
        ({"model_type": "qwen3_5_moe"}, "mixture-of-experts architecture 'qwen3_5_moe'"),
        ({"model_type": "qwen3_moe"}, "qwen3_moe"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "linear"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "longrope"),
        ({"rope_scaling": None, "rope_parameters": {"rope_type": "dynamic"}}, "dynamic"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_parameters": {"partial_rotary_factor": 0.25}}, "partial_rotary_factor"),
        ({"use_sliding_window": True}, "sliding"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "sliding"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"quantization_config": {"quant_method": "awq"}}, "awq"),
        ({"compression_config": {"quant_method": "compressed-tensors"}}, "compressed-tensors"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(folder, changes, named):
    change_config(folder, **changes)
    with pytest.raises(InputError, match=f"{named}.* is not implemented"):
        find_checkpoint(str(folder))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"vocab_size": None}, "no valid vocab_size"),
        ({"hidden_size": "32"}, "no valid hidden_size"),
        ({"num_attention_heads": 0}, "no valid num_attention_heads"),
        ({"rms_norm_eps": "1e-6"}, "no valid rms_norm_eps"),
        ({"rope_theta": -1}, "no valid rope_theta"),
        ({"rope_scaling": "yarn"}, "no valid rope_scaling"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "rope_parameters"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "no valid low_freq_factor"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 0}}, "no valid factor"),
        ({"model_type": "smollm3", "no_rope_layers": [1]}, "no valid no_rope_layers"),
        ({"intermediate_size": 64}, r"down_proj.weight of shape \(32, 64\), but it is \(32, 48\)"),
        ({"num_hidden_layers": 3}, "layers.2.*missing"),
        ({"attention_bias": True}, "bias.*missing"),
    ],
)
def test_a_config_that_does_not_describe_the_weights_is_wrong_input(folder, changes, cause):
    change_config(folder, **changes)
    with pytest.raises(InputError, match=cause):
        Model(folder)


@pytest.mark.parametrize("file", ["config.json", "part-1.safetensors", INDEX])
@pytest.mark.parametrize("damage", ["missing", "cut short", "a list", "a folder"])
def test_a_damaged_file_is_wrong_input(folder, file, damage):
    shard(folder, np.float32)
    content = (folder / file).read_bytes()
    (folder / file).unlink()
    if damage == "a folder":
        (folder / file).mkdir()
    elif damage != "missing":
        (folder / file).write_bytes(content[:-10] if damage == "cut short" else b"[]")
    named = "model.safetensors" if (file, damage) == (INDEX, "missing") else file
    with pytest.raises(InputError, match=named):
        Model(folder)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("rope_")])
def test_scaled_rope_has_the_frequencies_of_transformers(folder, name):
    change_config(folder, **EXPECTED[name]["config"])
    config = find_checkpoint(str(folder)).config
    plain = config.rope.theta ** -(np.arange(0, config.head_dim, 2) / config.head_dim)
    np.testing.assert_allclose(plain * config.rope.scales, EXPECTED[name]["frequencies"], rtol=2e-6)
    assert config.rope.gain == pytest.approx(EXPECTED[name]["gain"])


def test_yarn_lengthens_the_context(folder):
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
    change_config(folder, rope_scaling=scaling)
    assert find_checkpoint(str(folder)).config.max_positions == 8192


@pytest.mark.parametrize(("dtype", "named"), [(np.int8, "I8"), (ml_dtypes.float8_e4m3fn, "F8")])
def test_quantized_weights_are_refused_although_the_config_is_silent(folder, dtype, named):
    name = "model.layers.1.mlp.up_proj.weight"
    tensors = WEIGHTS | {name: WEIGHTS[name].astype(dtype)}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    with pytest.raises(InputError, match=f"{name} is stored as {named}.*quantization"):
        Model(folder)


@pytest.mark.parametrize("with_embedding", [True, False])
def test_a_tied_head_that_is_stored_is_loaded_once(folder, with_embedding):
    tensors = WEIGHTS | {"model.embed_tokens.weight": WEIGHTS["lm_head.weight"].copy()}
    if not with_embedding:
        del tensors["model.embed_tokens.weight"]
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    change_config(folder, tie_word_embeddings=True)
    weights = Model(folder).params.weights
    assert "lm_head" not in weights
    np.testing.assert_array_equal(weights["embed_tokens"]["weight"], WEIGHTS["lm_head.weight"])


def test_a_single_file_comes_before_a_stale_index(folder):
    (folder / INDEX).write_text(json.dumps({"weight_map": {"lm_head.weight": "old.safetensors"}}))
    assert find_checkpoint(str(folder)).weight_files() == [folder / "model.safetensors"]


def test_an_adapter_gets_the_revision_that_it_names_and_its_export_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository, commits = tmp_path / "models--tiny--llama", {"main": "a" * 40, "v1": "b" * 40}
    (repository / "refs").mkdir(parents=True)
    for revision, commit in commits.items():
        tiny.write_checkpoint(repository / "snapshots" / commit)
        (repository / "refs" / revision).write_text(commit)
    write_peft(adapter := epath.Path(tmp_path / "adapter"), "tiny/llama", ADAPTERS["wide"])
    config = json.loads((adapter / CONFIG).read_text())
    for named, commit in (None, commits["main"]), ("v1", commits["v1"]):
        (adapter / CONFIG).write_text(json.dumps(config | {"revision": named}))
        export(Settings(), str(adapter), str(out := epath.Path(tmp_path / commit)))
        assert json.loads((out / CONFIG).read_text()) == config | {"revision": commit}
        for each in adapter, out:
            assert find_checkpoint(read_peft(each)[0]).folder.name == commit


def test_a_path_that_is_no_folder_is_not_taken_for_a_hub_id(folder):
    for path in folder / "absent", folder / "config.json":
        with pytest.raises(InputError, match=r"is not a folder\. Give"):
            find_checkpoint(str(path))


def test_a_hub_id_that_cannot_be_had_is_wrong_input(monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("no such repository\nand much more")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(InputError, match=r"nobody/nothing .*: no such repository\nCheck"):
        find_checkpoint("nobody/nothing")
