"""`decode` with transformers' `generate`, which reads the prompt once for each stream."""

import json
import time
from typing import Any

import torch
import transformers

from torch_model import DEVICE, placement, random_model, read_work


def seconds(model: Any, prompt_tokens: int, streams: int, new_tokens: int) -> float:
    prompt = torch.randint(model.config.vocab_size, (1, prompt_tokens), device=DEVICE)
    started = time.perf_counter()
    ids = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        num_return_sequences=streams,
        do_sample=True,
        top_k=0,
        min_new_tokens=new_tokens,
        max_new_tokens=new_tokens,
    ).cpu()
    assert ids.shape == (streams, prompt_tokens + new_tokens)
    return time.perf_counter() - started


def main(work: dict[str, Any]) -> None:
    model = random_model(work).eval()
    seconds(model, work["prompt_tokens"], 1, 2)
    timings = [
        [
            seconds(model, work["prompt_tokens"], streams, work["new_tokens"])
            for _ in range(work["repeats"])
        ]
        for streams in work["streams"]
    ]
    name = f"transformers {transformers.__version__}"
    print(json.dumps({"peer": name, "on": placement(work), "seconds": timings}))


if __name__ == "__main__":
    main(read_work())
