"""Compares a real checkpoint with transformers in float32: chat template, token ids and logits.

    python experiments/parity.py --model=HuggingFaceTB/SmolLM3-3B --python=PYTHON

PYTHON has torch and transformers, and need not have this package. It runs first and ends, so that
only one copy of the weights is in memory. The exit status is 1 if the two differ.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

CHAT: list[Any] = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Say café, then 🙂."},
    {"role": "assistant", "content": "café 🙂"},
    {"role": "user", "content": "What is 17 times 3?"},
]
CASES = [(chat, thinking) for chat in (CHAT[-1:], CHAT) for thinking in (False, True)]
REPLY = "17 times 3 is 51."  # To the last case.
TOLERANCE = 1e-4


def record(model: str, folder: Path) -> None:
    """Saves transformers' prompts, and its distribution before each token of the reply."""
    import torch
    import transformers
    from torch.nn.utils import parametrize

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    prompts = []
    for chat, thinking in CASES:
        options = {"add_generation_prompt": True, "enable_thinking": thinking}
        text = tokenizer.apply_chat_template(chat, tokenize=False, **options)
        prompts.append([text, tokenizer.apply_chat_template(chat, return_dict=False, **options)])
    (folder / "prompts.json").write_text(json.dumps(prompts))

    class Widen(torch.nn.Module):
        """Makes a weight float32 only while it is used, which halves the memory."""

        def forward(self, weight: torch.Tensor) -> torch.Tensor:
            return weight.float()

    decoder = transformers.AutoModelForCausalLM.from_pretrained(model, dtype="auto")
    for module in list(decoder.modules()):
        for name, _ in list(module.named_parameters(recurse=False)):
            parametrize.register_parametrization(module, name, Widen(), unsafe=True)
    ids = prompts[-1][1] + (reply := tokenizer.encode(REPLY, add_special_tokens=False))
    with torch.no_grad():
        logits = decoder(torch.tensor([ids[:-1]]), logits_to_keep=len(reply)).logits[0]
    assert logits.dtype == torch.float32
    np.savez(folder / "reply.npz", ids=reply, logprobs=logits.double().log_softmax(-1).numpy())


def compare(model: str, folder: Path) -> bool:
    """Prints how our results differ from the recorded ones, and returns whether they agree."""
    import jax

    from harness_jax.chat import Sampling
    from harness_jax.models.checkpoint import find_checkpoint
    from harness_jax.models.decoder import forward, log_probabilities
    from harness_jax.models.kv_cache import DenseCache
    from harness_jax.models.tokenizer import Tokenizer
    from harness_jax.models.weights import load_params
    from harness_jax.plan.placement import make_mesh
    from harness_jax.sampler.engine import Engine
    from harness_jax.sampler.scheduler import GenerationRequest
    from harness_jax.settings import SamplerSettings

    checkpoint, mesh = find_checkpoint(model), make_mesh(1, 1)
    tokenizer, params = Tokenizer(checkpoint.folder), load_params(checkpoint, mesh, "float32")
    texts, ids = zip(*json.loads((folder / "prompts.json").read_text()), strict=True)
    recorded = np.load(folder / "reply.npz")
    prompt, reply, expected = tuple(ids[-1]), tuple(recorded["ids"].tolist()), recorded["logprobs"]

    tokens = np.array([[*prompt, *reply[:-1]]])
    hidden, _ = jax.jit(forward)(params, None, tokens, DenseCache(mesh=params.mesh))
    dense = np.asarray(jax.jit(log_probabilities)(params, hidden[0, -len(reply) :], 1.0))
    engine = Engine(params, mesh, SamplerSettings(max_batch=1, cache_tokens=1024, prefill_pages=2))
    sampling = Sampling(temperature=1, max_tokens=len(reply))
    (forced,) = engine.generate([GenerationRequest(prompt, sampling, forced=reply)])
    chosen = expected[np.arange(len(reply)), reply]

    same = {
        "prompts": texts
        == tuple(tokenizer.apply_template(chat, thinking=on) for chat, on in CASES),
        "token ids": [*map(tuple, ids)] == [*map(tokenizer.encode, texts)],
    }
    gaps = {
        "the learner's path, over the whole vocabulary": np.abs(dense - expected).max(),
        "the sampler's path, for the reply": np.abs(forced.logprobs - chosen).max(),
    }
    print(f"{model}: a prompt of {len(prompt)} tokens, and a reply of {len(reply)}")
    for name, equal in same.items():
        print(f"Equal {name}: {equal}")
    for name, gap in gaps.items():
        print(f"Largest difference of log-probabilities in {name}: {gap:.1e}")
    return all(same.values()) and all(gap <= TOLERANCE for gap in gaps.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)  # PYTHON may lack absl.
    parser.add_argument("--model", required=True, help="A hub id, or a checkpoint's folder.")
    parser.add_argument("--python", default=sys.executable, help="One with transformers.")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.record:
        record(flags.model, flags.record)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        command = [flags.python, __file__, f"--model={flags.model}", f"--record={folder}"]
        return subprocess.run(command).returncode or int(not compare(flags.model, Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
