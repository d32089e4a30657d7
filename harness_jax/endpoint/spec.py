"""Reads `NAME@URL`."""

import re

import httpx

from harness_jax.errors import InputError

_SPEC = re.compile(r"(.*?)@(https?://.*)", re.IGNORECASE)


def is_endpoint(spec: str) -> bool:
    """Also true of a URL without its name, so that `Endpoint` gets to say what is missing."""
    return bool(re.search(r"(^|@)https?://", spec, re.IGNORECASE))


def split_spec(spec: str) -> tuple[str, str]:
    """The model's name, and the URL as typed but for its query, which may hold a secret."""
    model, _ = parse_spec(spec)
    return model, spec.strip().removeprefix(f"{model}@").partition("?")[0]


def parse_spec(spec: str) -> tuple[str, httpx.URL]:
    """The model's name, and where requests go."""
    parts = _SPEC.fullmatch(spec.strip())
    try:
        url = httpx.URL(parts[2] if parts else "")
    except httpx.InvalidURL:
        url = httpx.URL()
    if not (parts and parts[1] and url.host and (url.port or 0) < 2**16):
        raise InputError("Write an endpoint as NAME@URL, such as qwen3@http://localhost:8000/v1.")
    if url.userinfo:
        raise InputError(
            "An endpoint's URL is saved with the run. Move its key to the environment."
        )
    base = url.path.rstrip("/").removesuffix("/chat/completions") if url.path != "/" else "/v1"
    return parts[1], url.copy_with(path=f"{base}/chat/completions")
