import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from harness_jax.commands.export import export
from harness_jax.models import lora
from harness_jax.settings import Settings
from tests import exporting, tiny
from tests.commands import harness_jax, result_of
from tests.runs import stored

pytestmark = pytest.mark.slow

EXPORTED = json.loads((Path(__file__).parents[1] / "fixtures" / "exported.json").read_text())
DTYPE = "--config.devices.dtype"


def assert_continues_as_in_peft(model, family):
    prompt = f"--prompt_ids={','.join(map(str, exporting.PROMPT))}"
    flags = [prompt, "--temperature=0", f"--max_tokens={exporting.NEW_TOKENS}"]
    ours = result_of("sample", f"--model={model}", *flags)
    assert ours["token_ids"] == EXPORTED[family]["token_ids"]
    np.testing.assert_allclose(ours["logprobs"], EXPORTED[family]["logprobs"], atol=1e-4, rtol=0)


def weights_in(folder):
    files = folder.glob("*.safetensors")
    return {k: v for file in files for k, v in safetensors.numpy.load_file(file).items()}


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("family", exporting.FAMILIES)
def test_peft_gives_our_log_probabilities_with_an_exported_adapter(tmp_path, family):
    """tests/fixtures/make_exported.py gave PEFT this very folder."""
    base, adapter = exporting.write_model(tmp_path, family)
    out = tmp_path / "new" / "peft"
    assert result_of("export", "--model", adapter, "--out", out) == {
        "path": str(out),
        "base": str(base),
    }
    assert exporting.describe(out) == EXPORTED[family]["folder"]
    assert_continues_as_in_peft(out, family)


def test_a_run_exports_its_last_step_or_the_one_named(tmp_path, monkeypatch):
    cache = stored.make_hub_cache(stored.FIXTURE / "model", tmp_path / "hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    run = shutil.copytree(stored.FIXTURE / "sft", tmp_path / "sft")
    assert result_of("export", "--model", run, "--out", tmp_path / "last")["base"] == stored.MODEL
    result_of("export", f"--model={run}#0", "--out", tmp_path / "first")
    np.testing.assert_equal(weights_in(tmp_path / "last"), weights_in(run / "adapter"))
    assert not any(x.any() for name, x in weights_in(tmp_path / "first").items() if "_B" in name)


def test_merged_shards_act_as_the_adapter_does_in_peft(tmp_path, monkeypatch):
    monkeypatch.setattr(lora, "_SHARD_BYTES", 40_000)
    base, adapter = exporting.write_model(tmp_path, "llama")
    (out := tmp_path / "empty").mkdir()
    result_of("export", "--model", adapter, "--out", out, "--merge")
    assert len(list(out.glob("model-*-of-*.safetensors"))) > 2
    assert len({file.stat().st_mode for file in out.iterdir()}) == 1
    for name in "tokenizer.json", "tokenizer_config.json":
        assert (out / name).read_bytes() == (base / name).read_bytes()
    assert_continues_as_in_peft(out, "llama")


@pytest.mark.parametrize(("asked", "dtype"), [("auto", "float32"), ("bfloat16", "bfloat16")])
def test_merging_adds_the_product_and_keeps_every_other_tensor(tmp_path, asked, dtype):
    base, adapter = exporting.write_model(tmp_path, "qwen3_5")
    before = {
        name: value if name.endswith("A_log") else value.astype(ml_dtypes.bfloat16)
        for name, value in weights_in(base).items()
    }
    safetensors.numpy.save_file(before, base / "model.safetensors")
    config = json.loads((base / "config.json").read_text())
    config["text_config"]["dtype"] = "float16"
    (base / "config.json").write_text(json.dumps(config))
    out = tmp_path / "merged"
    result_of("export", f"--model={adapter}", f"--out={out}", "--merge", f"{DTYPE}={asked}")

    expected, factors = {k: v.astype(np.float64) for k, v in before.items()}, weights_in(adapter)
    for name, a in factors.items():
        if "lora_A" in name:
            target = name.replace("base_model.model.model", "model.language_model")
            expected[target.replace(".lora_A", "")] += 2 * factors[name.replace("_A", "_B")] @ a
    after = weights_in(out)
    assert after.keys() == before.keys()
    for name, value in after.items():
        assert value.dtype == ("float32" if name.endswith("A_log") else dtype)
        rounding = 2**-8 if value.dtype == "bfloat16" else 0
        np.testing.assert_allclose(value.astype(float), expected[name], rtol=rounding, atol=1e-6)
    assert json.loads((out / "config.json").read_text())["text_config"]["dtype"] == dtype


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model=adapter", "needs --out"),
        ("--model=adapter --out=base", "base exists"),
        ("--model=adapter --out=adapter", "adapter exists"),
        ("--model=adapter --out=base/config.json", "config.json exists"),
        ("--model=adapter --out=base/config.json/x", "Cannot write"),
        ("--model=adapter --out=gs://bucket/x", "local folder"),
        ("--model=adapter --out=~nosuchuser/x", "~nosuchuser, which is no user's home"),
        ("--model=base --out=new/x --merge", "base is not an adapter"),
        ("--model=m@http://127.0.0.1:1 --out=x", "no weights"),
    ],
)
def test_a_refused_export_changes_nothing(tmp_path, monkeypatch, flags, cause):
    exporting.write_model(tmp_path, "llama")
    monkeypatch.chdir(tmp_path)
    before = tree(tmp_path)
    finished = harness_jax("export", *flags.split())
    assert finished.status == 2 and cause in finished.stderr
    assert tree(tmp_path) == before


def test_a_base_that_lacks_an_adapted_weight_is_refused(tmp_path):
    base, adapter = exporting.write_model(tmp_path, "llama")
    kept = {name: value for name, value in weights_in(base).items() if "1.mlp.up" not in name}
    safetensors.numpy.save_file(kept, base / "model.safetensors")
    finished = harness_jax("export", "--model", adapter, "--out", tmp_path / "x", "--merge")
    assert finished.status == 2 and "tensor layers.1.mlp.up_proj.weight" in finished.stderr


def test_a_disk_that_fills_leaves_no_half_folder(tmp_path, monkeypatch):
    def save_until_full(tensors, path, metadata):
        path.write_bytes(b"half")
        raise safetensors.SafetensorError("No space left on device")

    _, adapter = exporting.write_model(tmp_path, "llama")
    before = tree(tmp_path)
    monkeypatch.setattr(safetensors.numpy, "save_file", save_until_full)
    finished = harness_jax("export", "--model", adapter, "--out", tmp_path / "x", "--merge")
    assert finished.status == 1 and "No space left" in finished.stderr
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    ("family", "rank", "advice"), [("llama", 24, "--max-lora-rank=32"), ("qwen3_5", 4, "--merge")]
)
def test_an_export_says_what_a_server_needs(tmp_path, family, rank, advice):
    base = tiny.write_checkpoint(tmp_path / "base", family)
    lora.write_peft(tmp_path / "adapter", str(base), tiny.random_adapter(base, rank, seed=0))
    assert advice in export(Settings(), str(tmp_path / "adapter"), str(tmp_path / "out")).text
