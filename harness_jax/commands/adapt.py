"""`adapt`: revises a harness, and reports the held-out gain."""

import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from time import monotonic

from harness_jax.adapt import findings
from harness_jax.adapt.budget import BudgetTracker
from harness_jax.adapt.estimate import Estimate, estimate, sized_fields
from harness_jax.adapt.findings import HeldoutRows, find_leak, outage
from harness_jax.adapt.loop import Adaptation
from harness_jax.adapt.records import CopyFindings, HeldoutFindings, ResultRecord, Spending
from harness_jax.adapt.search import Search
from harness_jax.agents.workbench import tested_revisions
from harness_jax.commands import CommandResult
from harness_jax.commands.models import ResolvedModels, adapter_digests, find_models, is_local
from harness_jax.commands.resources import (
    bind_runner,
    check_starts,
    check_tools,
    make_sandbox,
    open_run,
    with_task_models,
)
from harness_jax.commands.starts import as_stored, load_start
from harness_jax.errors import InputError
from harness_jax.harness.report import excerpt
from harness_jax.harness.runner import rehearse
from harness_jax.harness.source import diff
from harness_jax.harness.tools import UserTools
from harness_jax.report.page import write_report
from harness_jax.revise.reviser import Reviser
from harness_jax.revise.round import Drafter, single_revisions
from harness_jax.runs import upgrade
from harness_jax.runs.folder import started_config
from harness_jax.runs.journal import Record
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings
from harness_jax.settings.flags import require
from harness_jax.settings.load import UserConfig, dotted, with_fields
from harness_jax.tasks.task import StartingPoint

logger = logging.getLogger(__name__)

_DRAFTERS: dict[str, Drafter] = {"": single_revisions, "workbench": tested_revisions}


@dataclass(frozen=True, kw_only=True)
class AdaptResult(CommandResult):
    """The outcome of `adapt`. The held-out figures are None if a harness holds held-out rows."""

    seed_heldout: float | None
    final_heldout: float | None
    gain_interval: tuple[float, float] | None  # Paired, 95%.
    rounds: int
    harness: str  # The file's path.
    report: str = field(repr=False)  # Likewise.
    endpoints: Mapping[str, str] = field(repr=False)  # Each one's name, by role.
    record: ResultRecord = field(repr=False)
    edit: str = field(repr=False)  # The diff from the starting harness.
    diagnosis: str = field(repr=False)  # The proposer's, if it wrote the final harness.

    @property
    def json(self) -> Record:
        paths = {"harness": self.harness, "report": self.report}
        return self.record.to_json() | paths | {"endpoints": self.endpoints}

    @property
    def text(self) -> str:
        return "\n".join(_summary(self))

    @property
    def failure(self) -> str:
        lost = self.record.heldout.heldout_unavailable if self.record.heldout else 0
        return outage(lost) if lost else ""


@dataclass(frozen=True)
class EstimateResult(CommandResult):
    """What `adapt` would cost, and which endpoints would see the rows."""

    estimate: Estimate
    endpoints: Mapping[str, str]  # Each one's name, by role.
    settings: Settings

    @property
    def json(self) -> Record:
        return asdict(self.estimate) | {"endpoints": self.endpoints}

    @property
    def text(self) -> str:
        return f"{_who_sees(self.endpoints, self.settings)}\n{_describe_estimate(self.estimate)}"


async def adapt(
    config: UserConfig,
    workdir: str,
    *,
    start: StartingPoint | None = None,
    found: ResolvedModels | None = None,
    tools: UserTools | None = None,
) -> AdaptResult:
    """Revises a harness in `workdir`, or resumes the run there. Its config is a `sized_config`.

    `start`, `found` and `tools` take the place of what the settings name.
    """
    require("adapt", workdir=workdir)
    started = monotonic()
    start, found, settings = _inputs(config, start, found)
    check_tools(start, settings, tools)
    start = as_stored(start, started_config(workdir))
    endpoints = _endpoints(found)
    logger.info(_who_sees(endpoints, settings))
    async with make_sandbox(settings) as sandbox:
        expected = await _estimate(start, found, sandbox, settings)
        logger.info(_describe_estimate(expected))
        expected.check(settings)
        await _warn_of_leak(start, settings)
        starts = {settings.task: start}
        async with open_run(
            "adapt", workdir, starts, found, settings, sandbox=sandbox, cached=False
        ) as run:
            tracker, weights = BudgetTracker(settings, run.folder, started), adapter_digests(found)
            models = {r: tracker.wrap(r, model, weights.get(r)) for r, model in run.models.items()}
            runner = bind_runner([start], sandbox, models, settings, tools)
            solver = models["solver"]
            reviser = Reviser(runner, solver, models.get("proposer", solver), settings)
            search = Search(reviser, _DRAFTERS[settings.environment], start, run.folder, tracker)
            report = functools.partial(write_report, run.folder)
            try:
                async with tracker.running():
                    result = await Adaptation(search, sandbox).run(report)
            finally:
                report()

    folder, heldout = run.folder, result.heldout
    return AdaptResult(
        seed_heldout=heldout.seed_heldout if heldout else None,
        final_heldout=heldout.final_heldout if heldout else None,
        gain_interval=(heldout.gain_interval[0], heldout.gain_interval[1]) if heldout else None,
        rounds=result.rounds,
        harness=str(folder.path / "harness.py"),
        report=str(folder.path / "report.html"),
        endpoints=endpoints,
        record=result,
        edit=diff(start.harness, search.leader),
        diagnosis=search.diagnosis,
    )


async def estimate_adapt(config: UserConfig) -> EstimateResult:
    """Estimates what `adapt` would cost. It calls no model, and keeps no run."""
    start, found, settings = _inputs(config, None, None)
    async with make_sandbox(settings) as sandbox:
        expected = await _estimate(start, found, sandbox, settings)
    await _warn_of_leak(start, settings)
    return EstimateResult(expected, _endpoints(found), settings)


def _inputs(
    config: UserConfig, start: StartingPoint | None, found: ResolvedModels | None
) -> tuple[StartingPoint, ResolvedModels, Settings]:
    """The starting point, the models, and the settings with `revision.prompt=auto` resolved."""
    settings = config.settings
    if settings.environment not in _DRAFTERS:
        raise InputError(
            f"`adapt` cannot revise a harness in the environment {settings.environment!r}. "
            "Give --environment=workbench, or --environment= for single revisions."
        )
    start = start or load_start(settings)
    found = found or find_models(settings, "solver", "proposer")
    if settings.revision.prompt == "auto" and "proposer" in found:
        trained = adapter_digests(found).get("proposer")  # On the brief prompt, by `train`.
        settings = with_fields(settings, {"revision.prompt": "brief" if trained else "full"})
        if trained and not config.sets("revision.branches"):
            settings = with_fields(settings, {"revision.branches": False})
    return start, with_task_models(found, [start], settings), settings


async def _estimate(
    start: StartingPoint, found: ResolvedModels, sandbox: Sandbox, settings: Settings
) -> Estimate:
    await check_starts([start], sandbox, settings)
    return estimate(start, await rehearse(start, sandbox, settings), settings, "judge" in found)


async def _warn_of_leak(start: StartingPoint, settings: Settings) -> None:
    """Warns, before any call is paid for, if the starting harness holds held-out rows."""
    rows = HeldoutRows.of_task(start.task, settings)
    if leak := await find_leak(rows, start, start.harness, settings.tools):
        logger.warning(f"Warning   {findings.why_void(leak)}")


def _endpoints(found: ResolvedModels) -> dict[str, str]:
    """The names of the models that see the rows. A user's function counts, as it may call out."""
    return {role: model.name for role, model in found.items() if not is_local(model)}


def sized_config(config: UserConfig, workdir: str | None) -> UserConfig:
    """The user's config, with the fields that they left unset sized for the budget.

    A resume keeps the sizes that its run began with, so a larger budget keeps the same rows.
    """
    settings = upgrade.with_own_starter(config.settings, workdir)
    require("adapt", task=settings.task, solver=settings.solver)
    fields = sized_fields(settings)
    if stored := dotted(started_config(workdir)):
        stored = dotted(asdict(Settings())) | upgrade.RELEASED_SEARCH | stored
        fields = {name: stored[name] for name in (*fields, *upgrade.RELEASED_SEARCH)}
    settings = with_fields(settings, {k: x for k, x in fields.items() if not config.sets(k)})
    if not (settings.proposer or settings.portfolio):
        raise InputError(
            "Without the portfolio, `adapt` needs --proposer=MODEL to write candidates."
        )
    return replace(config, settings=settings)


_SEES = {
    "solver": "every question, and what the harness adds to it",
    "proposer": "the feedback rows, with their answers and traces",
    "judge": "every question that is graded, with its answers",
}
_VERDICTS = {
    "worse": ", so the starting harness did better",
    "noise": ", which is within noise",
    "no_better_than_constant": ", but no success: a constant answer does as well",
}


def _who_sees(endpoints: Mapping[str, str], settings: Settings) -> str:
    sees = dict(_SEES)
    if settings.use_examples:
        sees["solver"] += ", such as feedback and scoring rows with their answers, as examples"
    if settings.revision.prompt == "full":
        sees["proposer"] += ", and the labels"
    lines = [
        f"Endpoint  The {role}, {name}, will see {sees[role]}." for role, name in endpoints.items()
    ]
    return "\n".join(lines) or "Endpoint  None will see the rows: every model is in this process."


def _describe_estimate(estimate: Estimate) -> str:
    judge = f", {estimate.judge_calls:,} judge calls" if estimate.judge_calls else ""
    doubt = estimate.rehearsal_error and (
        "\n          It may be more: with stand-ins for the model and the tools, the harness ended "
        f"early, with {excerpt(estimate.rehearsal_error, 160)!r}."
    )
    return (
        f"Estimate  Up to {estimate.solver_calls:,} solver calls{judge} and "
        f"{estimate.proposer_calls:,} proposer calls, if revisions call as often as the start.\n"
        f"          About {estimate.prompt_tokens:,} tokens in and up to "
        f"{estimate.most_completion_tokens:,} out; the time of about "
        f"{estimate.replies_in_turn:,} replies in a row.{doubt}"
    )


def _summary(result: AdaptResult) -> Iterator[str]:
    """The lines that the command prints."""
    record, scoring = result.record, result.record.scoring
    yield result.edit or "No revision scored above the starting harness, so it is unchanged.\n"
    if result.edit and result.diagnosis:
        yield f"Diagnosis {excerpt(' '.join(result.diagnosis.split()), 300)}"
    if interval := scoring.final_scoring_interval:
        change = _change(scoring.seed_scoring, scoring.final_scoring, interval)
        yield f"Scoring   {change}, on the questions that chose it"
    yield from _heldout_lines(record.heldout) if record.heldout else ["Held-out  No score"]
    yield _spent_line(record.spent)
    for place, each in enumerate(record.finalists if len(record.finalists) > 1 else ()):
        cost = f"{each.calls:.2f} calls, {each.tokens:,.0f} tokens"
        line = f"{each.score:.2f} on {each.rows:,} scoring rows, {cost}: {each.file}"
        yield f"{'' if place else 'Finalists':10}{line}"
    yield from (f"Note      {remark}" for remark in findings.remarks(record))
    if record.stopped:
        yield f"Stopped   {record.stopped}"
    if record.heldout_void:
        yield f"Warning   {findings.why_void(record.heldout_void)}"
    yield from (f"Warning   {caveat}" for caveat in findings.caveats(record))
    yield f"Harness   {result.harness}"
    yield f"Report    {result.report}"
    yield f"Copied    {_copied(record.copying)}"


def _change(before: float | None, after: float | None, interval: Sequence[float]) -> str:
    return f"{before:.3f} -> {after:.3f} (95% interval {interval[0]:.2f} to {interval[1]:.2f})"


def _heldout_lines(found: HeldoutFindings) -> Iterator[str]:
    count, lost = found.heldout_questions, found.heldout_unavailable
    part = f" of {count + lost} other questions: an outage cost the rest" if lost else ""
    change = _change(found.seed_heldout, found.final_heldout, found.final_heldout_interval)
    yield f"Held-out  {change}, on {count}{part or ' other questions'}"
    yield f"Gain      {_gain(found)}"
    if found.too_small:
        yield f"          The data is too small to tell: {count} held-out questions show little."
    yield (
        f"Strict    {found.seed_strict:.3f} -> {found.final_strict:.3f}, held-out, "
        "without partial credit"
    )
    if constant := found.constant:
        answer = excerpt(repr(constant.answer), 60)
        yield f"Constant  {constant.score:.3f}, held-out, by always answering {answer}"
    if (no_model := found.baselines.get("no_model")) is not None:
        yield f"No model  {no_model:.3f}, held-out, by a linear classifier of the labelled rows"
    if every := found.all_heldout:
        yield f"All rows  {every.score:.3f} on all {every.questions:,} held-out rows"
    before, after = found.seed_cost, found.final_cost
    yield (
        f"Cost      {_calls(before.calls)} -> {_calls(after.calls)} calls and "
        f"{before.tokens:,.0f} -> {after.tokens:,.0f} tokens for each question"
    )


def _gain(found: HeldoutFindings) -> str:
    low, high = found.gain_interval
    if found.verdict == "noise" and not low <= 0 <= high:  # The interval would mislead.
        gain, p_value = found.final_heldout - found.seed_heldout, found.gain_p_value
        return f"{gain:+.2f}, which is within noise: the exact paired test gives p = {p_value:.3f}"
    return f"{low:+.2f} to {high:+.2f} (95%, paired){_VERDICTS.get(found.verdict, '')}"


def _spent_line(spent: Spending) -> str:
    calls = ", ".join(f"{account.calls:,} {role}" for role, account in spent.roles.items())
    tokens = sum(account.tokens for account in spent.roles.values())
    return f"Spent     {calls} calls; {tokens:,} tokens; {spent.seconds:,.0f} seconds"


def _calls(mean: float) -> str:
    return f"{mean:.2f}" if 0 < mean < 1 else f"{mean:.1f}"


def _copied(found: CopyFindings) -> str:
    rows = found.copied_rows
    table = " It looks up some rows' answers in a table." if found.lookup_table else ""
    if not rows:
        return table.strip() or "No row text was found in the harness."
    return (
        f"Text of {findings.copied(found)} is in the harness, such as {excerpt(rows[0], 80)!r}."
        f"{table} Read it before you share it."
    )
