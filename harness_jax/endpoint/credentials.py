"""The key and the extra headers: which server gets them, and how they stay out of its words."""

import json
import os
import re
import string
import urllib.parse
from collections.abc import Iterable, Sequence

import httpx

from harness_jax.errors import InputError

_HEADER = re.compile(r"\s*([\w!#%&'*+.^`|~-]+)\s*:(?!//)(.*)", re.ASCII | re.DOTALL)
_FRAMING = ("content-length", "transfer-encoding")
_OPENAI_KEY = "OPENAI_API_KEY"
_NAMES_A_KEY = re.compile(r"key|token|auth|secret|passw|cookie|credential|\bsig|^code$", re.I)


class Credentials:
    """`flag` is the one by which the user names `key_variable`."""

    def __init__(
        self, key_variable: str, flag: str, headers: Sequence[str], url: httpx.URL
    ) -> None:
        if key_variable == "auto":
            key_variable = _OPENAI_KEY if _owns_openai_key(url) else ""
        key = _environment(key_variable)
        self.headers = httpx.Headers({"Authorization": f"Bearer {key}"} if key else {})
        secrets = [key, *(value for _, value in url.params.multi_items())]
        keys = [key, *(v for name, v in url.params.multi_items() if _NAMES_A_KEY.search(name))]
        for number, header in enumerate(headers, 1):
            name, value, variables = _read_header(number, header)
            self.headers[name] = value
            parts = [value.rpartition(" ")[2], *variables.values()]  # As in "Token SECRET".
            secrets += [value, *parts]
            if _NAMES_A_KEY.search(" ".join([name, *variables])):
                keys += parts
        self._secrets = _spellings(secrets)
        self._keys = _spellings(filter(_is_unguessable, keys))
        self.advice = _advice(key_variable, bool(key), flag)
        self.advice += " Check the headers too." if headers else ""

    def quote(self, text: str) -> str:
        """A server's complaint, made fit for a message."""
        return repr(" ".join(_blank(text, self._secrets).split())[:300])

    def blank(self, reply: str, request: str) -> str:
        """A reply without the keys that no model could have written: the server put them there."""
        return _blank(reply, [key for key in self._keys if key in reply and key not in request])


def _owns_openai_key(url: httpx.URL) -> bool:
    """Whether this is OpenAI's API, or the server that OPENAI_BASE_URL puts in its place."""
    if url.scheme == "https" and f".{url.host}".endswith(".api.openai.com"):
        return True
    try:
        base = httpx.URL(os.environ.get("OPENAI_BASE_URL", "").strip())
    except httpx.InvalidURL:
        return False
    return (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port)


def _advice(variable: str, sent: bool, flag: str) -> str:
    if sent:
        return f"Check the key in ${variable}, or name another variable with {flag}."
    if variable:
        return f"No key was sent. Put it in ${variable}, or name another variable with {flag}."
    return f"No key was sent. Put this server's key in a variable, and pass {flag}=ITS_NAME."


def _read_header(number: int, header: str) -> tuple[str, str, dict[str, str]]:
    """Its name, its value and its variables. No message here may quote it."""
    which, parts = f"Header {number} of the endpoint", _HEADER.fullmatch(header)
    if not parts:
        raise InputError(f'{which} is not of the form "Name: value". Write it so.')
    name, template = parts[1], string.Template(parts[2].strip())
    if name.lower() in _FRAMING:
        raise InputError(f"{which} is {name}, which is worked out for each request. Remove it.")
    if not (template.is_valid() and _fits_a_header(template.template)):
        raise InputError(f"{which} must be one line of ASCII, with $$ for a dollar sign.")
    variables = {variable: _environment(variable) for variable in template.get_identifiers()}
    for variable, value in variables.items():
        if not value:  # In lower case it may be the tail of a secret that has a dollar sign.
            shown = f"${variable}" if variable.isupper() else "a variable"
            raise InputError(
                f"{which} needs {shown}, which is not set. Set it, or write $$ for a dollar sign."
            )
    return name, template.substitute(variables), variables


def _environment(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not _fits_a_header(value):
        raise InputError(f"${variable} holds characters that no key has. Set it again.")
    return value


def _fits_a_header(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _spellings(secrets: Iterable[str]) -> list[str]:
    """As they are, in JSON and in a URL. The longest go first, since they may hold the others."""
    spellings = set()
    for secret in filter(None, secrets):
        in_json = json.dumps(secret)[1:-1]
        spellings |= {secret, in_json, in_json.replace("/", r"\/"), urllib.parse.quote_plus(secret)}
    return sorted(spellings, key=lambda spelling: (-len(spelling), spelling))


def _is_unguessable(key: str) -> bool:
    """False of stand-ins such as EMPTY, lm-studio or 2024-10-21, which a model might write."""
    pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", key)
    in_words = len(pieces) <= 4 and all(len(p) <= (4 if p.isdigit() else 12) for p in pieces)
    return len(key) >= 12 and (key.startswith("sk-") or not in_words)


def _blank(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text
