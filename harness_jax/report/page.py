"""Writes `report.html`: web/page.html, filled in with a run's story."""

import base64
import datetime
import functools
import hashlib
import sys
from pathlib import Path
from time import monotonic

import jinja2
from etils import epath
from markupsafe import Markup

from harness_jax.errors import InputError
from harness_jax.report import adaptation, evaluation, training
from harness_jax.report.charts import axis_through_zero
from harness_jax.report.payload import Payload, plain
from harness_jax.report.snapshot import Snapshot
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.progress import printable

_NAME = "report.html"
_WEB = Path(__file__).with_name("web")
_STYLES = ("theme.css", "overview.css", "explorer.css")
_SCRIPTS = ("data.js", "dom.js", "csv.js", "trials.js", "questions.js", "revisions.js", "main.js")
_STORIES = {
    "adapt": adaptation.story,
    "evaluate": evaluation.story,
    "train": training.story,
    "fold": training.story,
}
_SHARE_OF_TIME = 0.01


def rebuild(folder: RunFolder) -> epath.Path:
    if folder.command not in _STORIES:
        raise InputError(
            f"{folder.path} holds a run of `{folder.command}`, which has no page. "
            "Name the workdir of `adapt`, `train` or `evaluate`."
        )
    folder.write(_NAME, _render(Snapshot(folder)))
    return folder.path / _NAME


def write_report(folder: RunFolder) -> None:
    """For a command that is running, which is worth more than its page."""
    try:
        if folder.hosts.leads:
            rebuild(folder)
    except Exception as error:
        warning = f"Could not write {_NAME}: {error!r}. `harness-jax report` tries again."
        print(printable(warning), file=sys.stderr)


class LivePage:
    """Keeps the page fresh, in no more than a hundredth of the run's time."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._due = folder, monotonic()

    def refresh(self) -> None:
        if (started := monotonic()) >= self._due:
            write_report(self._folder)
            self._due = started + (monotonic() - started) / _SHARE_OF_TIME


def _render(run: Snapshot) -> str:
    story = _STORIES[run.command](run)
    payload, style, script = Payload(story), _joined(_STYLES), _joined(_SCRIPTS)
    return _template().render(
        command=run.command,
        story=story,
        data=payload.json,
        limits=[*story.limits, *payload.limits],
        unreadable=sorted(run.journal.unreadable),
        now=datetime.datetime.now(datetime.UTC),
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'; "
        "base-uri 'none'; form-action 'none'",
    )


@functools.cache
def _template() -> jinja2.Template:
    """Whatever it prints is escaped, and has its control characters spelt out."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_WEB),
        autoescape=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.globals["axis_through_zero"] = axis_through_zero
    return environment.get_template("page.html")


def _joined(names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((_WEB / name).read_text(encoding="utf-8") for name in names))


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
