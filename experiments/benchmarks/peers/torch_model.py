"""The workload's model in transformers, with random weights."""

import json
import sys
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def read_work() -> dict[str, Any]:
    work = json.loads(sys.argv[1])
    auto = "float32" if DEVICE == "cpu" else "bfloat16"
    return work | {"dtype": auto} if work["dtype"] == "auto" else work


def placement(work: dict[str, Any]) -> list[str]:
    """In JAX's words."""
    return ["gpu" if DEVICE == "cuda" else "cpu", work["dtype"]]


def random_model(work: dict[str, Any]) -> Any:
    config = AutoConfig.for_model(**work["config"])
    with torch.device(DEVICE):
        return AutoModelForCausalLM.from_config(config, dtype=getattr(torch, work["dtype"]))
