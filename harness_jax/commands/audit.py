"""`audit`: whether a task's verifier can be trusted, and which items to keep."""

import contextlib
import functools
import logging
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from etils import epath

from harness_jax.audit import ATTEMPTS, Audit, Finding, Subject, merge_findings
from harness_jax.audit import audit as audit_subject
from harness_jax.audit.export import (
    Exporter,
    FolderExporter,
    RecordExporter,
    RowExporter,
    check_writable,
)
from harness_jax.audit.grader_probes import GRADINGS
from harness_jax.audit.questions import QuestionSubject, by_name, oracle_harness
from harness_jax.audit.rubric import grader_code, judge_item
from harness_jax.audit.terminal import TerminalSubject
from harness_jax.cache import ReplyCache
from harness_jax.chat import Sampling, stable_hash
from harness_jax.commands import CommandResult
from harness_jax.commands.models import Models, RunReplies, find_models, open_models
from harness_jax.commands.resources import check_loads, make_runner, make_sandbox
from harness_jax.commands.starts import load_starts
from harness_jax.errors import InputError
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.settings.flags import check_count, require
from harness_jax.tasks import saved
from harness_jax.tasks.graders.judge import JudgeGrader
from harness_jax.tasks.load import is_terminal, load_task, task_file
from harness_jax.tasks.rows import RowsTask
from harness_jax.tasks.script import ScriptTask
from harness_jax.tasks.task import Question, StartingPoint, Task
from harness_jax.tasks.terminal import find_tasks, task_names
from harness_jax.tasks.terminal.environment import CannotRunHereError

logger = logging.getLogger(__name__)

_FIXED = {"gym:puzzle24": "grader=package"}  # This brings the package's own grader back.
_NAMES_SHOWN = 5
_REASONS_SHOWN = 20
_KEPT_DAYS = 30  # For the progress of an audit that no one resumes.

_Opening = Callable[[], contextlib.AbstractAsyncContextManager[Models]]


@dataclass(frozen=True)
class AuditResult(CommandResult):
    """The outcome of `audit`."""

    task: str
    audit: Audit
    exporter: Exporter | None  # Of the kept items, if they were asked for.
    aside: Sequence[tuple[str, Finding]] = ()  # About another task, so they decide no verdict.

    @property
    def findings(self) -> list[tuple[str, Finding]]:
        return [*((self.task, each) for each in self.audit.findings), *self.aside]

    @property
    def kept(self) -> list[str]:
        return [item.name for item in self.audit.items if item.kept]

    @property
    def written(self) -> Exporter | None:
        return self.exporter if self.kept and not self.failure else None

    @property
    def json(self) -> Record:
        return {
            "task": self.task,
            "verdict": self.audit.verdict,
            "findings": [asdict(finding) | {"task": task} for task, finding in self.findings],
            "notes": self.audit.notes,
            "items": [asdict(item) for item in self.audit.items],
            "cannot_run": dict(sorted(self.audit.cannot_run.items())),
            "kept": len(self.kept),
            "path": str(self.written.out) if self.written else None,
            "kept_task": self.written.task if self.written else None,
        }

    @property
    def text(self) -> str:
        items = self.audit.items
        lines = [self._describe(*each) for each in self.findings] + self.audit.notes
        lines += _cannot_run(self.audit.cannot_run)
        if unchecked := [item for item in items if item.unchecked]:
            lines.append(
                f"Not fully checked, and so not kept: {len(unchecked)}. "
                f"The first is {unchecked[0].name}: {unchecked[0].unchecked}"
            )
        if tried := [item.oracle for item in items if item.oracle is not None]:
            lines.append(f"The oracle passes {sum(tried)} of {len(tried)} within two attempts.")
        if self.written:
            kept = f"Kept {len(self.kept)} of {len(items)}."
            lines.append(f"{kept} The TASK to train on is {self.written.task}")
        elif self.exporter:
            lines.append("Nothing is written." if self.kept else "Nothing is kept or written.")
        counts = Counter(item.verdict or "without a verdict" for item in items)
        counts["that cannot run here"] = len(self.audit.cannot_run)
        each = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common() if count)
        return "\n".join([*lines, f"{self.audit.verdict or 'No verdict'}: {self.task} ({each})"])

    @property
    def failure(self) -> str:
        return self.audit.failure

    def _describe(self, task: str, finding: Finding) -> str:
        names = finding.items
        more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
        where = ", ".join(names[:_NAMES_SHOWN]) + more or "the whole task"
        if task != self.task:
            where = f"{task}, the package's own grader, which is not the one in use"
        return f"{finding.verdict} ({finding.probe}): {where}\n  {finding.detail}"


def _cannot_run(reasons: Mapping[str, str]) -> Iterable[str]:
    for name in sorted(reasons)[:_REASONS_SHOWN]:
        yield f"Cannot run here: {name}\n  {reasons[name]}"
    if len(reasons) > _REASONS_SHOWN:
        yield f"Cannot run here: {len(reasons) - _REASONS_SHOWN:,} more."


async def audit(
    settings: Settings, limit: int | None = None, out: str | None = None
) -> AuditResult:
    """Audits the first `limit` items of the task, and writes those that are kept to `out`."""
    require("audit", task=settings.task)
    check_count("limit", limit)
    path = Path(out).expanduser() if out else None
    if "://" in (out or ""):
        raise InputError("A task is read from a local disk, so --out must be on one too.")
    if Path(settings.task).expanduser().is_dir():
        settings = replace(settings, task=f"terminal:{settings.task}")
    found = find_models(settings, "judge", "oracle")
    terminal = is_terminal(settings.task)
    stem = _progress_path(settings, needed=terminal or bool(found))
    asking = stable_hash(settings.judge, settings.oracle, limit)  # Another audit keeps its own.
    replies = RunReplies(settings, stem.with_name(f"{stem.name}-{asking:016x}"))
    findings = RunReplies(replace(settings, reply_cache=""), stem)  # They depend on the machine.

    @contextlib.asynccontextmanager
    async def opening() -> AsyncIterator[Models]:
        async with open_models(found, settings) as opened, replies.keeping(found, opened) as models:
            yield models

    finished = False
    try:
        if terminal:
            result = await _audit_folders(settings, limit, path, opening, findings)
        else:
            result = await _audit_questions(settings, limit, path, opening)
        if result.exporter and not result.failure:  # An outage must not cost an earlier selection.
            result.exporter.write(result.kept)
        if finished := not any(item.unchecked for item in result.audit.items):
            findings.discard()
            if not settings.reply_cache:  # With the replies on items that have since changed.
                shutil.rmtree(replies.folder, ignore_errors=True)
        return result
    finally:
        if not finished and any(stem.parent.glob(f"{stem.name}*")):
            logger.info(f"The same command resumes from what is kept in {stem.parent}.")


def _progress_path(settings: Settings, needed: bool) -> epath.Path:
    """The path beside which an unfinished audit keeps its replies and findings."""
    stem = saved.folder_for(settings.index_folder, "audit", [], settings.task)
    stem = stem.parent / f"audits-{os.getuid()}" / stem.name  # Users may share an index folder.
    if needed:
        try:
            stem.parent.mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=stem.parent).close()
            _remove_abandoned(stem.parent)
        except OSError as error:
            raise InputError(
                f"Cannot keep the audit's progress in {stem.parent}: {error.strerror}. "
                "Name another folder as --config.index_folder."
            ) from None
    return epath.Path(stem)


def _remove_abandoned(audits: Path) -> None:
    oldest = time.time() - _KEPT_DAYS * 24 * 3600
    for folder in audits.glob("*.replies"):
        with contextlib.suppress(FileNotFoundError):  # Another audit has just finished.
            if all(path.stat().st_mtime < oldest for path in (folder, *folder.iterdir())):
                shutil.rmtree(folder)


async def _audit_folders(
    settings: Settings, limit: int | None, out: Path | None, opening: _Opening, cache: ReplyCache
) -> AuditResult:
    for name in ("grader", "corpus", "harness", "template", "tools", "table"):
        if getattr(settings, name) != getattr(Settings(), name):
            flag = "A flag for rows" if name == "table" else f"--{name}"
            raise InputError(f"{flag} does not apply to terminal tasks. Remove it.")
    names = task_names(find_tasks(settings.task)[:limit])
    folders = {name: folder for folder, name in names.items()}
    oracle_calls = ATTEMPTS * settings.agent.turns * bool(settings.oracle)
    _check_size(len(folders), bool(settings.judge) + oracle_calls, settings)
    source = Path(settings.task.partition(":")[2]).expanduser()
    exporter = FolderExporter(folders, source, out) if out else None
    if exporter:
        check_writable(exporter)
    async with opening() as models:
        subject = TerminalSubject(folders, settings, cache, models.get("oracle"))
        result = await _audit(subject, models, settings)
    if not result.items:
        raise InputError("\n".join([*_cannot_run(result.cannot_run), CannotRunHereError.ADVICE]))
    return AuditResult(settings.task, result, exporter)


async def _audit_questions(
    settings: Settings, limit: int | None, out: Path | None, opening: _Opening
) -> AuditResult:
    spec = settings.task
    start = load_starts([spec], settings, blanks=True)[spec]
    task = start.task
    if not (settings.harness or settings.template or task.corpus):
        start = StartingPoint(task, oracle_harness(task))
    grader = getattr(task, "grader", None)
    if isinstance(task, ScriptTask) or not task_file(spec):
        if out:
            raise InputError(
                f"--out is for a file of questions or a folder of tasks. Of {spec} only a sample "
                "is audited, so there is nothing to keep. Remove it."
            )
        limit = limit or settings.audit.questions
        _check_size(limit, 0, settings)  # Before so many are generated.
    questions = task.questions(limit, settings.seed)
    calls = bool(settings.judge) + ATTEMPTS * bool(settings.oracle)
    _check_size(len(questions), calls + GRADINGS * isinstance(grader, JudgeGrader), settings)
    exporter = _exporter(task, questions, settings, out) if out else None
    if exporter:
        check_writable(exporter)

    async with make_sandbox(settings) as sandbox:
        if settings.oracle:
            await check_loads([start], sandbox, settings)
        async with opening() as models:
            if isinstance(grader, JudgeGrader):
                grader.model = models["judge"]
            as_solver = replace(settings, solver_sampling=settings.oracle_sampling)
            runner = make_runner(sandbox, models.get("oracle"), as_solver)
            code = grader_code(task, spec, settings.grader) if settings.judge else ""
            subject = QuestionSubject(start, questions, sandbox, runner, settings, code)
            result = await _audit(subject, models, settings)
        aside = []
        if original := _with_original_grader(spec):
            start = StartingPoint(load_task(original), start.harness)
            probed = await QuestionSubject(start, questions, sandbox, runner, settings).probe()
            aside = [(original, each) for each in merge_findings(probed.findings, subject.names)]
    return AuditResult(spec, result, exporter, aside)


async def _audit(subject: Subject, models: Models, settings: Settings) -> Audit:
    sampling, model = Sampling(**asdict(settings.judge_sampling)), models.get("judge")
    judge = functools.partial(judge_item, model, sampling, settings.seed) if model else None
    return await audit_subject(subject, judge, "oracle" in models, settings.at_once)


def _check_size(items: int, calls_each: int, settings: Settings) -> None:
    limits, calls = settings.audit, items * calls_each
    for count, things, name in ((items, "items", "max_items"), (calls, "model calls", "max_calls")):
        if count > getattr(limits, name):
            raise InputError(
                f"This audit takes {count:,} {things}, and the limit is {getattr(limits, name):,}. "
                f"Audit fewer with --limit=N, or raise --config.audit.{name}."
            )
    if calls:
        logger.info(f"This audit takes up to about {calls:,} model calls.")


def _exporter(task: Task, questions: Sequence[Question], settings: Settings, out: Path) -> Exporter:
    if isinstance(task, RowsTask):
        return RowExporter(task.table, Path(settings.task).expanduser(), out, settings.table)
    return RecordExporter(settings.task, by_name(task, questions), out)


def _with_original_grader(spec: str) -> str:
    """The task with Reasoning Gym's own grader, if we use a fixed one in its place."""
    name, _, query = spec.partition("?")
    if name not in _FIXED or "grader=" in query:
        return ""
    return f"{name}?{'&'.join(filter(None, [query, _FIXED[name]]))}"
