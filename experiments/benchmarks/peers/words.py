"""A tokenizer for any vocabulary size, with no download: token 7 is the word "<7>"."""

import random
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast


def word_tokenizer(work: dict[str, Any]) -> Any:
    words = {f"<{token}>": token for token in range(work["config"]["vocab_size"])}
    tokenizer = Tokenizer(models.WordLevel(words))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<0>", eos_token="<1>")


def random_prompt(work: dict[str, Any], tokens: int) -> str:
    ids = random.choices(range(2, work["config"]["vocab_size"]), k=tokens)
    return " ".join(f"<{token}>" for token in ids)
