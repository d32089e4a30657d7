"""A checkpoint's own tokenizer and chat template, rendered as transformers renders it."""

import datetime
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from harness_jax.chat import Message, valid_text
from harness_jax.errors import BadRequestError, InputError
from harness_jax.models.checkpoint import has_tokenizer, read_json
from harness_jax.models.codecs import JsonCodec, SentencePieceCodec


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        config = read_json(folder / "tokenizer_config.json", optional=True)
        self._codec = (
            JsonCodec(folder / "tokenizer.json", config)
            if (folder / "tokenizer.json").exists()
            else SentencePieceCodec(folder / "tokenizer.model", config)
        )
        self._template = _chat_template(folder, config)
        self.end_of_turn = self._codec.token_id(self._codec.named.get("eos_token", ""))

    @property
    def can_chat(self) -> bool:
        return self._template is not None

    def render(self, messages: Sequence[Message], *, thinking: bool) -> str:
        """The conversation, up to where the assistant's reply begins."""
        assert self._template is not None
        try:
            return self._template.render(
                messages=messages,
                tools=None,
                documents=None,
                add_generation_prompt=True,
                enable_thinking=thinking,
                **self._codec.named,
            )
        except jinja2.TemplateError as error:
            raise BadRequestError(f"The chat template refused these messages: {error}") from None

    def encode(self, text: str) -> tuple[int, ...]:
        """Adds no special tokens: the template has written those that the model expects."""
        return tuple(self._codec.encode(valid_text(text)))

    def decode(self, ids: Sequence[int], after: Sequence[int] = ()) -> str:
        """The text that `ids` add. Without `after`, some tokenizers drop a leading space."""
        lead = self._codec.decode(list(after[-1:]))
        return self._codec.decode([*after[-1:], *ids]).removeprefix(lead)


def find_tokenizer(folder: Path) -> Tokenizer | None:
    return Tokenizer(folder) if has_tokenizer(folder) else None


def _chat_template(folder: Path, config: dict[str, Any]) -> jinja2.Template | None:
    file = folder / "chat_template.jinja"
    source = file.read_text(encoding="utf-8") if file.exists() else config.get("chat_template")
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    if not source:
        return None

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False, **options}
    )
    environment.globals["raise_exception"] = refuse
    environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    try:
        return environment.from_string(source)
    except jinja2.TemplateError as error:
        raise InputError(f"{folder}: the chat template does not compile ({error}).") from None
