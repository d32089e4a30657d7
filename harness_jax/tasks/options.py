"""The `key=value&key=value` that follows a question mark in the name of a task or a grader."""

from collections.abc import Iterator, Mapping

from harness_jax.errors import InputError

Forms = Mapping[str, str | tuple[str, ...]]
"""For each key, its choices, or else a word for what it takes, such as PATH."""

TEXT = "TEXT"  # Such a value is all the rest, so that it may hold an ampersand.


def pairs(query: str, forms: Forms | None = None) -> Iterator[tuple[str, str]]:
    """Not a URL's query: nothing is unquoted, and `+` is itself."""
    while query:
        option, _, rest = query.partition("&")
        key, _, value = option.partition("=")
        if forms and forms.get(key) == TEXT:
            value, rest = query.partition("=")[2], ""
        if option:
            yield key, value
        query = rest


def read_options(owner: str, query: str, forms: Forms) -> dict[str, str]:
    options: dict[str, str] = {}
    for key, value in pairs(query, forms):
        form = forms.get(key, ())
        if not value or (isinstance(form, tuple) and value not in form):
            known = (f"{k}={f if isinstance(f, str) else '|'.join(f)}" for k, f in forms.items())
            mend = f"Choose from {', '.join(known)}" if forms else "It takes no options"
            raise InputError(f"{owner} cannot read {f'{key}={value}'!r}. {mend}.")
        if key in options:
            raise InputError(f"{owner} is given `{key}` twice. Give it at most once.")
        options[key] = value
    return options
