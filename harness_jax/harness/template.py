"""A prompt with {column} fields, and the seed harness that fills it in."""

import keyword
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.harness.entry import SIGNATURES
from harness_jax.tasks.files import read_text
from harness_jax.tasks.tables.columns import column_key, suggest

MAX_BYTES = 1_000_000

# A header with a letter in it, such as {Order No.} or {2024 total ($)}.
_FIELD = r"\{ *((?=[^{}]*[^\W\d])[\w#][\w /#()?.'\u2019&%$€£-]*)\}"


@dataclass(frozen=True)
class Template:
    name: str
    parts: tuple[str, ...]  # Text and field in turn, with text at both ends.

    @classmethod
    def read(cls, path: Path) -> "Template":
        """Braces round anything but a name are text. So are doubled ones, as in `str.format`."""
        text = read_text(path, MAX_BYTES).strip()
        pieces = rf"\{{\{{|\}}\}}|{_FIELD}" if "{{" in text else _FIELD
        parts, end = [""], 0
        for piece in re.finditer(pieces, text):
            parts[-1] += text[end : piece.start()] + ("" if piece[1] else piece[0][0])
            parts += [piece[1].strip(), ""] if piece[1] else []
            end = piece.end()
        parts[-1] += text[end:]
        if len(parts) == 1:
            raise InputError(
                f"{path} has no field, so every prompt would be the same. Write {{question}}, or "
                "a column's name in single braces, where its text belongs."
            )
        return cls(str(path), tuple(parts))

    def columns(self, with_corpus: bool) -> tuple[str, ...]:
        """The fields that a row must fill, each once."""
        fields = {column_key(field): field for field in reversed(self.parts[1::2])}
        keys = dict.fromkeys(map(column_key, self.parts[1::2]))
        return tuple(fields[key] for key in keys if not (with_corpus and key == "passages"))

    def harness(self, inputs: Sequence[str], with_corpus: bool) -> str:
        """`inputs` name what a question is made of. Several come as one JSON object."""
        known = {"question": "question"} | ({"passages": "passages"} if with_corpus else {})
        values = {column_key(name): f"row[{name!r}]" for name in inputs}
        values = known | (values if len(inputs) > 1 else dict.fromkeys(values, "question"))
        parts = list(self.parts)
        parts[1::2] = map(column_key, parts[1::2])
        if unknown := [field for field in self.parts[1::2] if column_key(field) not in values]:
            raise InputError(
                f"{self.name} has the field {{{unknown[0]}}}, and a question gives only "
                f"{', '.join(f'{{{key}}}' for key in values)}. "
                + suggest(unknown[0], "template", unknown, list(values))
            )
        if with_corpus and "passages" not in parts[1::2]:
            parts = ["", "passages", f"\n\n{parts[0]}", *parts[1:]]
        names = {key: _placeholder(key, values) for key in parts[1::2]}
        filling = {name: values[key] for key, name in names.items()}
        parts[::2] = [text.replace("{", "{{").replace("}", "}}") for text in parts[::2]]
        parts[1::2] = [f"{{{names[key]}}}" for key in parts[1::2]]
        return _program("".join(parts), filling, len(inputs) > 1, with_corpus)


def _placeholder(key: str, taken: Container[str]) -> str:
    """To `str.format`, a full stop leads to an attribute."""
    name = key.replace(".", "_")
    while name != key and name in taken:
        name += "_"
    return name


def _program(prompt: str, filling: dict[str, str], several: bool, with_corpus: bool) -> str:
    parses = several and (with_corpus or any(v.startswith("row[") for v in filling.values()))
    lines = ["row = json.loads(question)"] if parses else []
    if with_corpus:
        query = '" ".join(row.values())' if several else "question"
        lines.append(f'passages = "\\n\\n".join(retrieve({query}, k=5))')
    arguments = ", ".join(
        f"{key}={value}" if _is_argument(key) else f"**{{{key!r}: {value}}}"
        for key, value in filling.items()
    )
    lines.append(f"return model(PROMPT.format({arguments})).strip()")
    imports = "import json\n\n" if parses else ""
    entry = SIGNATURES["run" if with_corpus else "solve"]
    body = "".join(f"    {line}\n" for line in lines)
    return f"{imports}PROMPT = {literal(prompt)}\n\n\ndef {entry}:\n{body}"


def _is_argument(key: str) -> bool:
    return key.isascii() and key.isidentifier() and not keyword.iskeyword(key)


def literal(text: str) -> str:
    """On as many lines as the text has, so that a revision can edit one."""
    shown = "".join(c if c in "\n\"'" else repr(c)[1:-1] for c in text)
    return '"""' + re.sub(r'"(?=""|"?\Z)', r'\\"', shown) + '"""'
