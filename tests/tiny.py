"""Tiny random checkpoints in transformers' format, made without the code under test.

A byte's token id is its value. The special tokens follow, and the last few ids have no token,
as in Qwen.
"""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
import tokenizers

END_OF_TEXT, IM_START, IM_END, THINK, END_THINK = range(256, 261)
VOCAB_SIZE = 264

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def write_checkpoint(folder, family="llama", *, seed=0, tokenizer=True, **config_overrides) -> Path:
    """A float32 checkpoint of `family`: llama, qwen2 or qwen3. Overrides go into config.json."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "model_type": family,
        "architectures": [f"{family.capitalize()}ForCausalLM"],
        "vocab_size": VOCAB_SIZE,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10_000.0,
        "tie_word_embeddings": False,
        "eos_token_id": IM_END,
        **({"head_dim": 16} if family == "qwen3" else {}),
        **config_overrides,
    }
    (folder / "config.json").write_text(json.dumps(config))
    tensors = _random_tensors(_shapes(config), seed)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    if tokenizer:
        write_tokenizer(folder)
    return folder


def write_tokenizer(folder, template=CHATML, **config_overrides):
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocab = {chr(byte): byte for byte in printable}
    vocab |= {chr(256 + index): byte for index, byte in enumerate(others)}
    codec = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges=[]))
    codec.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    codec.decoder = tokenizers.decoders.ByteLevel()
    codec.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    codec.add_tokens(["<think>", "</think>"])
    codec.save(str(folder / "tokenizer.json"))
    config = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | config_overrides))


def random_adapter(folder, rank, seed):
    """A LoRA on every projection of the checkpoint in `folder`, under PEFT's names."""
    shapes = {}
    for name, shape in _shapes(json.loads((folder / "config.json").read_text())).items():
        if name.endswith("_proj.weight"):
            stem = "base_model.model." + name.removesuffix(".weight")
            shapes[f"{stem}.lora_A.weight"] = (rank, shape[1])
            shapes[f"{stem}.lora_B.weight"] = (shape[0], rank)
    return {name: value / 2 for name, value in _random_tensors(shapes, seed).items()}


def _random_tensors(shapes, seed):
    rng = np.random.RandomState(seed)  # NumPy promises this stream for good, and fixtures need it.
    tensors = {}
    for name, shape in shapes.items():
        noise = rng.standard_normal(shape)
        value = 1 + 0.2 * noise if "norm" in name else noise * shape[-1] ** -0.5
        tensors[name] = value.astype(np.float32)
    return tensors


def _shapes(config):
    family, hidden, mlp = config["model_type"], config["hidden_size"], config["intermediate_size"]
    head_dim = config.get("head_dim", hidden // config["num_attention_heads"])
    queries = config["num_attention_heads"] * head_dim
    keys = config["num_key_value_heads"] * head_dim
    attention_bias, mlp_bias = config.get("attention_bias"), config.get("mlp_bias")
    projections = {
        "self_attn.q_proj": (queries, hidden, attention_bias or family == "qwen2"),
        "self_attn.k_proj": (keys, hidden, attention_bias or family == "qwen2"),
        "self_attn.v_proj": (keys, hidden, attention_bias or family == "qwen2"),
        "self_attn.o_proj": (hidden, queries, attention_bias),
        "mlp.gate_proj": (mlp, hidden, mlp_bias),
        "mlp.up_proj": (mlp, hidden, mlp_bias),
        "mlp.down_proj": (hidden, mlp, mlp_bias),
    }
    layer = {"input_layernorm.weight": (hidden,), "post_attention_layernorm.weight": (hidden,)}
    for name, (outputs, inputs, bias) in projections.items():
        layer[f"{name}.weight"] = (outputs, inputs)
        if bias:
            layer[f"{name}.bias"] = (outputs,)
    if family == "qwen3":
        layer |= {"self_attn.q_norm.weight": (head_dim,), "self_attn.k_norm.weight": (head_dim,)}

    embedding = (config["vocab_size"], hidden)
    shapes = {"model.embed_tokens.weight": embedding, "model.norm.weight": (hidden,)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = embedding
    return shapes
