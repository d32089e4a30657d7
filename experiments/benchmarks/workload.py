"""What the speed benchmarks share: a model of any shape with random weights, and their peers."""

import json
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags
from jax.sharding import Mesh

from harness_jax.models import weights
from harness_jax.models.config import ModelConfig, parse_config, text_config
from harness_jax.models.decoder import Params
from harness_jax.plan import CONFIGS

MODEL = flags.DEFINE_string(
    "model",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    f"The shape: a config.json, its folder, or one of {', '.join(CONFIGS)}.",
)
DTYPE = flags.DEFINE_enum("dtype", "auto", ["auto", "float32", "bfloat16"], "Of the weights.")
PROMPT_TOKENS = flags.DEFINE_integer("prompt_tokens", 512, "The prompt's length.", lower_bound=2)
NEW_TOKENS = flags.DEFINE_integer("new_tokens", 64, "Each response's length.", lower_bound=2)
REPEATS = flags.DEFINE_integer("repeats", 3, "Timed runs; the median counts.", lower_bound=1)
PEER_REPEATS = flags.DEFINE_integer("peer_repeats", 1, "Likewise, of a peer.", lower_bound=1)
PEERS_FOLDER = flags.DEFINE_string("peers_folder", ".peers", "Where peers/install.sh put them.")


def raw_config() -> dict[str, Any]:
    if MODEL.value in CONFIGS:
        return CONFIGS[MODEL.value]
    path = Path(MODEL.value) / "config.json" if Path(MODEL.value).is_dir() else Path(MODEL.value)
    if not path.is_file():
        sys.exit(f"There is no {path}. Give a config.json, or one of: {', '.join(CONFIGS)}.")
    return text_config(json.loads(path.read_text(encoding="utf-8")))


def random_params(mesh: Mesh, config: ModelConfig | None = None, scale: float = 0.02) -> Params:
    """Weights in the shape of `config`, or of --model. Speed does not depend on the values."""
    config = config or parse_config(raw_config(), MODEL.value)
    rng, dtype = np.random.default_rng(0), weights.weight_dtype(DTYPE.value)

    def fill(path: str, slot: weights.Slot) -> jax.Array:
        shape = slot.shape[path.startswith("layers.") :]  # All layers get the same values.
        values = (
            scale * rng.standard_normal(shape, np.float32) if len(shape) > 1 else np.ones(shape)
        )
        stack = np.broadcast_to(values.astype(weights.weight_type(path, dtype)), slot.shape)
        return jax.device_put(stack, weights.sharding(mesh, config, slot.axes))

    slots = weights.weight_slots(config).items()
    return Params(config, weights.nest({path: fill(path, slot) for path, slot in slots}))


def random_prompt(config: ModelConfig, seed: int, tokens: int) -> tuple[int, ...]:
    return tuple(np.random.default_rng(seed).integers(config.vocab_size, size=tokens).tolist())


def peak_bytes() -> int:
    """On an accelerator its own memory, and otherwise the process's resident memory."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["peak_bytes_in_use"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def check_peers(peers: list[dict[str, Any]], params: Params) -> None:
    ours = [jax.default_backend(), params.dtype.name]
    for peer in peers:
        if peer["on"] != ours:
            print(f"NOT COMPARABLE: {peer['peer']} ran on {peer['on']}, and we run on {ours}.")


def run_peer(venv: str, script: str, **work: Any) -> dict[str, Any]:
    """The last line of a script in peers/. Call it before JAX takes an accelerator's memory."""
    python = Path(PEERS_FOLDER.value, venv, "bin", "python")
    if not python.exists():
        sys.exit(f"There is no {python}. Run experiments/benchmarks/peers/install.sh first.")
    work |= {
        "config": raw_config(),
        "dtype": DTYPE.value,
        "prompt_tokens": PROMPT_TOKENS.value,
        "new_tokens": NEW_TOKENS.value,
        "repeats": PEER_REPEATS.value,
    }
    print(f"Running {script}", file=sys.stderr)
    path = Path(__file__).with_name("peers") / f"{script}.py"
    done = subprocess.run([python, path, json.dumps(work)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{script} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])
