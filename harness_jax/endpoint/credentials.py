"""The key and the extra headers: sent to the server, and blanked out of all that it says."""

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


class Credentials:
    def __init__(self, key_variable: str, headers: Sequence[str], url: httpx.URL) -> None:
        key_variable = "OPENAI_API_KEY" if key_variable == "auto" else key_variable
        key = _environment(key_variable)
        self.headers = httpx.Headers({"Authorization": f"Bearer {key}"} if key else {})
        secrets = [key, *(value for _, value in url.params.multi_items())]
        for number, header in enumerate(headers, 1):
            name, value, variables = _read_header(number, header)
            self.headers[name] = value
            secrets += [value, value.rpartition(" ")[2], *variables]  # As in "Token SECRET".
        self._secrets = _spellings(filter(None, secrets))
        self._unmistakable = [secret for secret in self._secrets if not _is_ordinary(secret)]
        mend = "Check the key in" if key else "Put a key in"
        self.advice = f"{mend} ${key_variable}{', or check the headers' if headers else ''}."

    def quote(self, text: str) -> str:
        """A server's complaint, made fit for a message."""
        return repr(" ".join(_blank(text, self._secrets).split())[:300])

    def blank(self, reply: str) -> str:
        """A reply without secrets. A stand-in key such as EMPTY must not garble an answer."""
        return _blank(reply, self._unmistakable)


def _read_header(number: int, header: str) -> tuple[str, str, list[str]]:
    """Its name, its value and its variables' values. No message here may quote it."""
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
    return name, template.substitute(variables), list(variables.values())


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
    for secret in secrets:
        in_json = json.dumps(secret)[1:-1]
        spellings |= {secret, in_json, in_json.replace("/", r"\/"), urllib.parse.quote_plus(secret)}
    return sorted(spellings, key=lambda spelling: (-len(spelling), spelling))


def _is_ordinary(text: str) -> bool:
    """Whether a model might write it by chance: a few characters, or a short word or number."""
    return len(text) < 6 or (len(text) < 12 and (text.isalpha() or text.isdigit()))


def _blank(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text
