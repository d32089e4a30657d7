"""From a template to one file that loads nothing, and in which all text stays text."""

import base64
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from harness_jax.report.charts import axis_through_zero
from harness_jax.report.payload import plain

_WEB = Path(__file__).with_name("web")


def render(
    template: Path, styles: Sequence[str], scripts: Sequence[str] = (), /, **values: object
) -> str:
    """Styles, scripts and imported templates lie beside the template, or else in web/."""
    environment = _environment(template.parent)
    style, script = _joined(environment, styles), _joined(environment, scripts)
    return environment.get_template(template.name).render(
        values,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'; "
        "base-uri 'none'; form-action 'none'",
    )


@functools.cache
def _environment(folder: Path) -> jinja2.Environment:
    """Whatever it prints is escaped, and has its control characters spelt out."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, _WEB]),
        autoescape=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.globals["axis_through_zero"] = axis_through_zero
    return environment


def _joined(environment: jinja2.Environment, names: Sequence[str]) -> Markup:
    assert environment.loader
    return Markup("\n".join(environment.loader.get_source(environment, name)[0] for name in names))


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
