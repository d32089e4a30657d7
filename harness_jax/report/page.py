"""Writes a run's `report.html`: one file that loads nothing, and in which all text stays text."""

import base64
import bisect
import datetime
import functools
import hashlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

import jinja2
from etils import epath
from markupsafe import Markup

from harness_jax.errors import InputError
from harness_jax.harness.report import excerpt
from harness_jax.report import adaptation, data, evaluation, training
from harness_jax.report.data import ReportData, RevisionNode, count, without_address
from harness_jax.report.snapshot import MAX_TRIALS, Batch, PairedTrials, Snapshot
from harness_jax.runs.folder import RunFolder, digest
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import printable

logger = logging.getLogger(__name__)

MAX_CALLS = 100_000
MAX_TRIAL_CHARS = 10_000_000
MAX_REVISION_CHARS = 4_000_000
MAX_SOURCE_BYTES = 4_000_000

_WEB = Path(__file__).with_name("web")
_NAME = "report.html"
_STYLES = ("theme.css", "overview.css", "explorer.css")
_SCRIPTS = ("data.js", "dom.js", "csv.js", "trials.js", "questions.js", "revisions.js", "main.js")
_READERS = {
    "adapt": adaptation.read_report,
    "evaluate": evaluation.read_report,
    "train": training.read_report,
    "fold": training.read_report,
    "solver": training.read_report,
}
_SHARE_OF_TIME = 0.01


def rebuild(folder: RunFolder) -> epath.Path:
    """Writes the page, and returns its path."""
    if folder.command not in _READERS:
        raise InputError(
            f"{folder.path} holds a run of `{folder.command}`, which has no page to rebuild. "
            "Name the workdir of `adapt`, `train` or `evaluate`."
        )
    folder.write(_NAME, _render(Snapshot(folder)))
    return folder.path / _NAME


def write_report(folder: RunFolder) -> None:
    """Writes the page from the primary host. A failure is only a warning, so the run goes on."""
    try:
        if folder.hosts.is_primary:
            rebuild(folder)
    except Exception as error:
        logger.warning("Could not write %s: %r. `harness-jax report` tries again.", _NAME, error)


class LivePage:
    """Keeps the page fresh, in no more than a hundredth of the run's time."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._due = folder, monotonic()

    def refresh(self) -> None:
        if (started := monotonic()) >= self._due:
            write_report(self._folder)
            self._due = started + (monotonic() - started) / _SHARE_OF_TIME


def _render(run: Snapshot) -> str:
    report = _READERS[run.command](run)
    payload = Payload(report)
    return render(
        _WEB / "page.html",
        _STYLES,
        _SCRIPTS,
        command=run.command,
        report=report,
        data=payload.json,
        limits=[*report.limits, *payload.limits],
        unreadable=sorted(run.journal.unreadable),
        now=datetime.datetime.now(datetime.UTC),
    )


def render(
    template: Path, styles: Sequence[str], scripts: Sequence[str] = (), /, **values: object
) -> str:
    """A page's HTML. Styles, scripts and imported templates lie beside `template`, or in web/."""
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
    """A Jinja environment that escapes what it prints, and spells out control characters."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, _WEB]),
        autoescape=True,
        finalize=lambda value: _plain(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.globals["axis_through_zero"] = data.axis_through_zero
    return environment


def _joined(environment: jinja2.Environment, names: Sequence[str]) -> Markup:
    assert environment.loader
    return Markup("\n".join(environment.loader.get_source(environment, name)[0] for name in names))


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def _plain(text: str) -> str:
    """Spells out control characters, and those that would reorder the text around them."""
    return printable(text.replace("\r\n", "\n"))


class Payload:
    """A report's trials and revisions as `json` for web/data.js, and in `limits` what was cut."""

    def __init__(self, report: ReportData) -> None:
        revisions = [each for lineage in report.lineages for each in lineage.revisions]
        compared = [*report.comparisons, *(r.comparison for r in revisions if r.comparison)]
        self._comparisons = {each: n for n, each in enumerate(dict.fromkeys(compared))}
        self._batches = {each: n for n, each in enumerate(dict.fromkeys(report.batches))}
        self._text, self._program = _Texts(MAX_TRIAL_CHARS), _Texts(MAX_REVISION_CHARS)
        self._main = report.main_batch
        sizes = [len(batch.trials) for batch in self._batches if batch is not self._main]
        self._most_trials = _largest_share(sizes, MAX_TRIALS)
        self._shown = [trial for batch in self._batches for trial in self._listed(batch)]
        self._most_calls = _largest_share([len(t["calls"]) for t in self._shown], MAX_CALLS)
        final = report.final.source if report.final else ""
        self.json: dict[str, Any] = {
            "final": final and digest(final),
            "sources": _sources([final, *(each.source for each in revisions)]),
            "mainBatch": self._main and self._batches[self._main],
            "batches": [*map(self._batch, self._batches)],
            "comparisons": [*map(self._comparison, self._comparisons)],
            "lineages": [
                {"title": _plain(each.title), "revisions": [*map(self._revision, each.revisions)]}
                for each in report.lineages
            ],
        }
        self.json["texts"], text_limit = self._text.fitted()
        self.json["programs"], program_limit = self._program.fitted()
        self.limits = list(self._limits(text_limit, program_limit))

    def _listed(self, batch: Batch) -> Sequence[Record]:
        return batch.trials if batch is self._main else batch.trials[: self._most_trials]

    def _limits(self, text_limit: int | None, program_limit: int | None) -> Iterator[str]:
        if (total := sum(len(batch.trials) for batch in self._batches)) > len(self._shown):
            but = ", and all of the kept harness's" * bool(self._main)
            yield (
                f"Of {total:,} trials, {len(self._shown):,} are listed: the first "
                f"{self._most_trials:,} of each set{but}. Scores and costs cover them all."
            )
        if any(len(trial["calls"]) > self._most_calls for trial in self._shown):
            yield f"A trace shows its last {count(self._most_calls, 'call')}."
        if text_limit:
            yield f"In trials, texts of over {text_limit:,} characters keep their two ends."
        if program_limit:
            yield f"In revisions, texts of over {program_limit:,} characters keep their two ends."

    def _batch(self, batch: Batch) -> Record:
        return {
            "title": _plain(batch.title),
            "split": batch.split,
            "size": len(batch.trials),
            "trials": [*map(self._trial, self._listed(batch))],
        }

    def _trial(self, trial: Record) -> list[Any]:
        calls, fields = trial["calls"], ("question", "expected", "answer", "outcome")
        texts = [*(trial[name] for name in fields), without_address(trial["detail"])]
        return [
            [*map(self._text, texts)],
            trial["score"],
            len(calls),
            sum(call["kind"] == "model" for call in calls),
            sum(call["tokens"] for call in calls),
            [*map(self._call, calls[-self._most_calls :])],
        ]

    def _call(self, call: Record) -> list[Any]:
        remark = "cut off at max_tokens" if call["cut_off"] else ""
        remark = "only reasoning, and no answer" if call.get("reasoning_only") else remark
        texts = call["kind"], call.get("earlier"), call["request"], call["reply"], remark
        return [call["tokens"], *map(self._text, texts)]

    def _comparison(self, comparison: PairedTrials) -> Record:
        changed = [(old, new) for old, new, gain in comparison.pairs if gain]
        before, after = (len(self._listed(each)) for each in (comparison.before, comparison.after))
        return {
            "title": _plain(comparison.title),
            "before": self._batches[comparison.before],
            "after": self._batches[comparison.after],
            "questions": len(comparison.pairs),
            "fixed": comparison.fixed,
            "broken": comparison.broken,
            "caveat": comparison.caveat,
            "onlyFailures": comparison.only_failures,
            "pairs": [(old, new) for old, new in changed if old < before and new < after],
        }

    def _revision(self, revision: RevisionNode) -> Record:
        texts = ("diagnosis", "diff", "response", "error")
        return {
            "name": revision.name,
            "state": revision.state,
            "score": revision.score,
            "reward": revision.reward,
            "cost": revision.cost,
            "harness": revision.source and digest(revision.source),
            "facts": [[_plain(name), _plain(value)] for name, value in revision.facts.items()],
            "texts": [self._program(getattr(revision, name)) for name in texts],
            "batches": [self._batches[batch] for batch in revision.batches],
            "comparison": revision.comparison and self._comparisons[revision.comparison],
        }


def _sources(sources: Sequence[str]) -> dict[str, str]:
    """The programs' bytes in Base64, by digest. One that does not fit is left out, never cut."""
    fitted: dict[str, str] = {}
    room = MAX_SOURCE_BYTES
    for source in filter(None, dict.fromkeys(sources)):
        if len(content := source.encode()) <= room:
            fitted[digest(source)] = base64.b64encode(content).decode()
            room -= len(content)
    return fitted


class _Texts:
    """A table of distinct texts. Calling it adds one, and returns its index."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._places = {"": 0}

    def __call__(self, text: str | None) -> int:
        return self._places.setdefault(text or "", len(self._places))

    def fitted(self) -> tuple[list[str], int | None]:
        """The texts within the budget, and the length at which they were cut, if any was."""
        sizes = [len(text) for text in self._places]
        most = _largest_share(sizes, self._budget)
        texts = [_plain(excerpt(text, most)) for text in self._places]
        return texts, most if max(sizes) > most else None


def _largest_share(sizes: Sequence[int], budget: int) -> int:
    """The largest cap on each size under which all fit the budget, and at least 1."""
    caps = range(1, max(sizes, default=0) + 1)
    if sum(sizes) <= budget:
        return max(len(caps), 1)
    return max(bisect.bisect(caps, budget, key=lambda cap: sum(min(n, cap) for n in sizes)), 1)
