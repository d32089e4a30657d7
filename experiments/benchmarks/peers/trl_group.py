"""`group` in TRL's GRPOTrainer, which is transformers with PEFT.

On CPU nothing is recomputed, which is its fastest setting, unless the activations would not fit.
"""

import itertools
import json
import math
import random
import resource
import tempfile
import time
from typing import Any

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback

from torch_model import DEVICE, placement, random_model, read_work
from words import random_prompt, word_tokenizer

TOKENS_AT_ONCE = 1200  # In a micro-batch, prompts included.
TOKENS_KEPT = 4096  # A longer sequence needs gradient checkpointing.


class Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.laps: list[float] = []

    def lap(self, *_: Any, **__: Any) -> None:
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        self.laps.append(time.perf_counter())

    on_train_begin = on_step_end = lap


def main(work: dict[str, Any]) -> None:
    size, length = work["group_size"], work["prompt_tokens"] + work["new_tokens"]
    rows = math.gcd(size, 2 ** (max(TOKENS_AT_ONCE // length, 1).bit_length() - 1))
    # The first update only warms up, and torch compiles nothing, so its prompt can be short.
    prompts = [random_prompt(work, n) for n in (16, *[work["prompt_tokens"]] * work["repeats"])]
    stopwatch = Stopwatch()
    with tempfile.TemporaryDirectory() as folder:
        options = trl.GRPOConfig(
            folder,
            max_steps=len(prompts),
            shuffle_dataset=False,
            num_generations=size,
            max_completion_length=work["new_tokens"],
            generation_kwargs={"min_new_tokens": work["new_tokens"]},
            beta=0.0,
            per_device_train_batch_size=rows,
            gradient_accumulation_steps=size // rows,
            gradient_checkpointing=length > TOKENS_KEPT,
            bf16=work["dtype"] == "bfloat16",
            use_cpu=DEVICE == "cpu",
            save_strategy="no",
            report_to="none",
        )
        rank = work["rank"]
        trl.GRPOTrainer(
            random_model(work),
            lambda completions, **_: [random.random() for _ in completions],
            options,
            Dataset.from_dict({"prompt": prompts}),
            processing_class=word_tokenizer(work),
            peft_config=LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear"),
            callbacks=[stopwatch],
        ).train()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    result = {
        "peer": f"TRL {trl.__version__}",
        "on": placement(work),
        "seconds": [end - start for start, end in itertools.pairwise(stopwatch.laps[1:])],
        "peak_bytes": torch.cuda.max_memory_allocated() if DEVICE == "cuda" else peak,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(read_work())
