"""A checkpoint's own tokenizer and chat template, rendered as transformers renders it."""

import datetime
import functools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox
import sentencepiece
import tokenizers

from harness_jax.chat import Message, valid_text
from harness_jax.errors import BadRequestError, InputError
from harness_jax.models.checkpoint import has_tokenizer, read_json

# A protocol buffer takes the last value of a field, so these bytes at a model's end turn off its
# normalizer_spec's add_dummy_prefix and remove_extra_whitespaces.
_KEEP_SPACES = b"\x1a\x04\x18\x00\x20\x00"


def named_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    """The tokens of a `tokenizer_config.json` that a chat template may ask for."""
    names = (f"{kind}_token" for kind in ("bos", "eos", "pad", "unk", "sep", "cls", "mask"))
    return {name: _content(token) for name in names if (token := config.get(name))}


class JsonCodec:
    """Encodes and decodes with a `tokenizer.json`."""

    def __init__(self, file: Path, config: Mapping[str, Any]) -> None:
        try:
            self._model = tokenizers.Tokenizer.from_file(str(file))
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(f"{file} is damaged ({error}).") from None
        self._model.no_truncation()
        self._model.no_padding()
        self.named = named_tokens(config)

    def token_id(self, token: str) -> int | None:
        return self._model.token_to_id(token)

    def encode(self, text: str) -> list[int]:
        return self._model.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._model.decode(ids)


class SentencePieceCodec:
    """Encodes and decodes with a `tokenizer.model`, as transformers' Llama tokenizer does.

    SentencePiece never finds a special or added token in text, so the text is cut at those first.
    The dummy space then goes before the first part alone, or with `legacy` before every part.
    """

    def __init__(self, file: Path, config: Mapping[str, Any]) -> None:
        try:
            stored = sentencepiece.SentencePieceProcessor(model_file=str(file))
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"{file} is no SentencePiece model ({error}).") from None
        proto = stored.serialized_model_proto() + _KEEP_SPACES
        self._model = model = sentencepiece.SentencePieceProcessor(model_proto=proto)
        spaced = config.get("add_prefix_space")
        self._spaced = stored.encode("a") != model.encode("a") if spaced is None else spaced
        self._legacy = config.get("legacy", False)

        own = {"bos_token": model.bos_id(), "eos_token": model.eos_id()}
        self.named = {name: model.id_to_piece(id_) for name, id_ in own.items() if id_ >= 0}
        self.named |= named_tokens(config)
        listed = map(_content, config.get("additional_special_tokens") or ())
        special = {*self.named.values(), *listed}
        added = self._own_tokens(special) | _added_tokens(file.parent, config)
        self._ids = {token["content"]: id_ for id_, token in added.items()}
        self._texts = {
            id_: "" if token.get("special") or token["content"] in special else token["content"]
            for id_, token in added.items()
        }
        longest_first = sorted(added.values(), key=lambda token: -len(token["content"]))
        self._cuts = re.compile(f"({'|'.join(map(_pattern, longest_first))})")

    def token_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def encode(self, text: str) -> list[int]:
        ids = []
        for index, part in enumerate(self._cuts.split(text)):
            if index % 2:
                ids.append(self._ids[part if part in self._ids else part.strip()])
            elif part:
                spaced = self._spaced and (self._legacy or index == 0)
                ids += self._model.encode(" " + part.removeprefix(" ") if spaced else part)
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        text = b"".join(map(self._bytes, ids)).decode(errors="replace")
        return text.removeprefix(" ") if self._spaced else text

    def _bytes(self, id_: int) -> bytes:
        if id_ in self._texts or id_ >= len(self._model):  # A model may have rows with no token.
            return self._texts.get(id_, "").replace("▁", " ").encode()
        piece: str = self._model.id_to_piece(id_)
        if self._model.is_byte(id_):
            return bytes.fromhex(piece[3:5])  # As in <0x0A>.
        return piece.replace("▁", " ").encode()

    def _own_tokens(self, special: set[str]) -> dict[int, dict[str, Any]]:
        model = self._model
        return {
            id_: {"content": piece, "special": True}
            for id_, piece in enumerate(model.id_to_piece(list(range(len(model)))))
            if piece in special or model.is_control(id_) or model.is_unknown(id_)
        }


def _added_tokens(folder: Path, config: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
    older = read_json(folder / "added_tokens.json", optional=True)
    try:
        added = {int(id_): {"content": content} for content, id_ in older.items()}
        added |= {int(id_): x for id_, x in (config.get("added_tokens_decoder") or {}).items()}
        if all(isinstance(token["content"], str) and token["content"] for token in added.values()):
            return added
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{folder}: an added token lacks its id or its text. Download it again.")


def _pattern(token: Mapping[str, Any]) -> str:
    before, after = (r"\s*" if token.get(side) else "" for side in ("lstrip", "rstrip"))
    return before + re.escape(token["content"]) + after


def _content(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


class Tokenizer:
    """The tokenizer and chat template in a checkpoint's folder.

    Attributes:
        prints_date: Whether the template tells the model the date.
        date: That date. It is fixed, so that midnight changes no prompt. None follows the clock.
    """

    def __init__(self, folder: Path) -> None:
        config = read_json(folder / "tokenizer_config.json", optional=True)
        if "added_tokens_decoder" not in config:  # The older layout, by transformers' own test.
            config |= read_json(folder / "special_tokens_map.json", optional=True)
        self._codec = (
            JsonCodec(folder / "tokenizer.json", config)
            if (folder / "tokenizer.json").exists()
            else SentencePieceCodec(folder / "tokenizer.model", config)
        )
        source = _template_source(folder, config)
        self._template = _compile(source, folder) if source else None
        self.prints_date = "strftime_now" in source
        self.date: datetime.date | None = datetime.date.today()
        self.end_of_turn = self._codec.token_id(self._codec.named.get("eos_token", ""))

    @property
    def can_chat(self) -> bool:
        return self._template is not None

    def render(self, messages: Sequence[Message], *, thinking: bool) -> str:
        """The prompt for the assistant's reply, in sampling and in training alike.

        SmolLM3's template asks for a thought only in its default system message, and under any
        other the model may leave its thought empty. So there the prompt opens the thought.
        """
        prompt = self.apply_template(messages, thinking=thinking)
        is_left_to_the_model = thinking and not prompt.rstrip().endswith(("<think>", "</think>"))
        has_system = any(message["role"] == "system" for message in messages[:1])
        if is_left_to_the_model and has_system and self._asks_for_a_thought_by_default:
            return prompt + "<think>\n"
        return prompt

    @functools.cached_property
    def _asks_for_a_thought_by_default(self) -> bool:
        chat = [Message(role="system", content=""), Message(role="user", content="Hello")]
        return "<think>" in self.apply_template(chat, thinking=True)

    def apply_template(self, messages: Sequence[Message], *, thinking: bool) -> str:
        """The template's own text, up to where the assistant's reply begins."""
        assert self._template is not None
        try:
            return self._template.render(
                messages=messages,
                tools=None,
                documents=None,
                add_generation_prompt=True,
                enable_thinking=thinking,
                strftime_now=lambda form: (self.date or datetime.datetime.now()).strftime(form),
                **self._codec.named,
            )
        except jinja2.TemplateError as error:
            raise BadRequestError(f"The chat template refused these messages: {error}") from None

    def encode(self, text: str) -> tuple[int, ...]:
        """The text's ids. No special tokens are added, since the template has written them."""
        return tuple(self._codec.encode(valid_text(text)))

    def decode(self, ids: Sequence[int], after: Sequence[int] = ()) -> str:
        """The text that `ids` add. Without `after`, some tokenizers drop a leading space."""
        lead = self._codec.decode(list(after[-1:]))
        return self._codec.decode([*after[-1:], *ids]).removeprefix(lead)


def find_tokenizer(folder: Path) -> Tokenizer | None:
    return Tokenizer(folder) if has_tokenizer(folder) else None


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}`, with which a template marks replies for a loss. It changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)


def _template_source(folder: Path, config: Mapping[str, Any]) -> str:
    file = folder / "chat_template.jinja"
    try:
        source = file.read_text("utf-8-sig") if file.exists() else config.get("chat_template")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8. Save it again in that encoding.") from None
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    return source or ""


def _compile(source: str, folder: Path) -> jinja2.Template:
    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False, **options}
    )
    environment.globals["raise_exception"] = refuse
    try:
        return environment.from_string(source)
    except jinja2.TemplateError as error:
        raise InputError(f"{folder}: the chat template does not compile ({error}).") from None
