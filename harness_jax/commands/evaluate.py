"""`evaluate`: reads the arms that `proposers` names, and compares them."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from harness_jax.adapt.findings import HeldoutRows, count, source_leak
from harness_jax.adapt.records import RoundRecord
from harness_jax.adapt.scored import find_run
from harness_jax.chat import LanguageModel
from harness_jax.commands import CommandResult
from harness_jax.commands.models import ResolvedModels, find_model, find_models, is_local
from harness_jax.commands.resources import check_starts, check_tools, make_sandbox, open_run
from harness_jax.commands.starts import as_stored, load_starts, rows_tasks, with_tasks
from harness_jax.endpoint import is_endpoint, split_spec
from harness_jax.errors import InputError
from harness_jax.evaluate import evaluation
from harness_jax.evaluate.measures import Summaries, summarise
from harness_jax.evaluate.results import Arm, ArmKind, FixedHarness, JournalIndex
from harness_jax.harness.source import read_harness
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.report.evaluation_files import as_json, brief_report, write_outputs
from harness_jax.report.page import write_report
from harness_jax.runs.folder import RunFolder, digest, is_run_folder, started_config
from harness_jax.runs.journal import Record
from harness_jax.runs.upgrade import with_own_starter
from harness_jax.settings import Settings
from harness_jax.settings.flags import require
from harness_jax.tasks.task import StartingPoint

if TYPE_CHECKING:
    from harness_jax.commands.local_models import LocalModelSpec

logger = logging.getLogger(__name__)

_Starts = Mapping[str, StartingPoint]

_CONTROLS = {
    "greedy": "greedy",
    "twin": "with a twin's traces",
    "other": "with another task's traces",
    "blank": "with blank traces",
}
_LENDERS = {
    "twin": "its twin: the same entry with another `solver`",
    "other": "a different task, which has a corpus if and only if this one does",
}


@dataclass(frozen=True)
class EvaluateResult(CommandResult):
    """Each arm's measures, and the files that show them."""

    summaries: Summaries
    files: Mapping[str, str]  # Each one's path, by its name.
    page: str  # The path of report.html.

    @property
    def json(self) -> Record:
        paths = {"report": self.files["report.md"], "files": self.files}
        return as_json(self.summaries) | paths

    @property
    def text(self) -> str:
        paths = f"Report  {self.files['report.md']}\nPage    {self.page}"
        return f"{brief_report(self.summaries)}\n\n{paths}"

    @property
    def failure(self) -> str:
        results = self.summaries.results
        unfinished = results.plan.left_out or results.faults()["unavailable"]
        return "An outage left work unfinished. Run the same command again." if unfinished else ""


async def evaluate(
    settings: Settings,
    workdir: str,
    hosts: Hosts = ONE_HOST,
    ready: Mapping[int, LanguageModel] | None = None,
) -> EvaluateResult:
    """Evaluates `proposers`, or else the one `proposer`, on each task.

    `ready` has models by their place in `proposers`, in place of those that it names.
    """
    settings = with_tasks("evaluate", settings)
    listed = settings.proposers or ((settings.proposer,) if settings.proposer else ())
    require("evaluate", proposers=listed, solver=settings.solver, workdir=workdir)
    settings = replace(settings, proposers=listed, proposer="")  # So that a resume may add some.
    settings, ready = with_own_starter(settings, workdir), ready or {}
    entries, stored = _by_label(settings.proposers, ready), started_config(workdir)
    starts = {k: as_stored(x, stored) for k, x in load_starts(settings.tasks, settings).items()}
    arms, found = _read_arms(entries, ready, starts, settings)
    _check_labels(workdir, arms)
    searches = any(arm.kind == "portfolio" for arm in arms)
    if searches and rows_tasks(starts.values()) and not settings.use_examples:
        logger.warning("use_examples is off, so `portfolio` tries no classifier and no examples.")
    roles = {**find_models(settings, "solver"), **found}

    async with make_sandbox(settings) as sandbox:
        fixed = [each.start for arm in arms for each in arm.harnesses.values()]
        for start in (*fixed, *starts.values()):
            check_tools(start, start.entry.applied_to(settings), None)
            await check_starts([start], sandbox, settings)
        async with open_run(
            "evaluate", workdir, starts, roles, settings, hosts, sandbox=sandbox
        ) as run:
            try:
                results = await evaluation.evaluate(
                    starts, arms, run.models, run.runner, sandbox, run.folder, settings
                )
            finally:
                write_report(run.folder)
            summaries = summarise(results)
            files = write_outputs(summaries)
    return EvaluateResult(summaries, files, str(run.folder.path / "report.html"))


def _by_label(proposers: Sequence[str], ready: Mapping[int, object]) -> dict[str, dict[int, str]]:
    """For each label, what it is given to, by place in the list."""
    entries: dict[str, dict[int, str]] = {}
    for place, proposer in enumerate(proposers):
        label, name = _split(proposer)
        if not label or not name:
            raise InputError("A proposer lacks its label or its model. Write LABEL=MODEL or MODEL.")
        own = entries.setdefault(label, {})
        if own and (name == proposer or any(proposers[n] == each for n, each in own.items())):
            raise InputError(f"Two proposers are called {label!r}. Tell them apart: LABEL=MODEL.")
        if name in own.values() and place not in ready:
            raise InputError(f"{label!r} has the same seed twice. Name another, or remove it.")
        own[place] = name
    return entries


def _split(proposer: str) -> tuple[str, str]:
    """A proposer's label and model. An `=` in a URL or an existing folder ends no label."""
    label, equals, name = proposer.partition("=")
    if equals and not is_endpoint(label) and not _is_folder(proposer.partition("#")[0]):
        return label.strip(), name.strip()
    return split_spec(proposer)[0] if is_endpoint(proposer) else proposer.strip(), proposer


def _is_folder(text: str) -> bool:
    return "=" in text and os.path.isdir(text)  # noqa: PTH112 (`Path` raises on a long name.)


def _read_arms(
    entries: Mapping[str, Mapping[int, str]],
    ready: Mapping[int, LanguageModel],
    starts: _Starts,
    settings: Settings,
) -> tuple[list[Arm], ResolvedModels]:
    """The arms, and their models by role."""
    arms: list[Arm] = []
    found: dict[str, LanguageModel | LocalModelSpec] = {}
    for label, names in entries.items():
        for seed, (place, name) in enumerate(names.items(), 1):
            arm = Arm(label, _kind(name) if place not in ready else "model", name, seed)
            if _is_control(name):
                arms += _controls(label, name, arms, starts, settings)
            elif arm.kind == "model":
                role = f"proposer {arm.key}"
                called_as = "teacher" if name == settings.teacher else "proposer"
                found[role] = ready.get(place) or find_model(name, called_as, settings)
                arms.append(replace(arm, identity=_identity(arm, found[role], arms), role=role))
            elif arm.kind == "harness":
                fixed = {k: _read_fixed(name, k, x, settings) for k, x in starts.items()}
                sources = digest("".join(each.start.harness for each in fixed.values()))
                arms.append(replace(arm, identity=f"the harness {sources}", harnesses=fixed))
            else:
                arms.append(arm)
        own = [arm for arm in arms if arm.label == label]
        if len(names) > 1 and any(arm.control_of or arm.kind != own[0].kind for arm in own):
            raise InputError(
                f"A label that is repeated names the seeds of one proposer, and those of {label!r} "
                "are not all models or all harnesses. Give each its own label."
            )
    return arms, found


def _kind(name: str) -> ArmKind:
    if name in ("portfolio", "scripted"):
        return cast(ArmKind, name)
    if is_endpoint(name):
        return "model"
    is_file = name.endswith(".py") or "{task}" in name
    return "harness" if is_file or find_run(f"{name}/harness.py") else "model"


def _is_control(name: str) -> bool:
    return name.startswith(tuple(f"{each}:" for each in _CONTROLS)) and not is_endpoint(name)


def _controls(
    label: str, name: str, earlier: Sequence[Arm], starts: _Starts, settings: Settings
) -> Iterator[Arm]:
    """For CONTROL:LABEL, each seed of that label with the one change."""
    control, _, base = name.partition(":")
    if not (seeds := [arm for arm in earlier if arm.label == base and not arm.is_fixed]):
        raise InputError(
            f"{name} needs the label of a proposer that is listed before it, as in "
            f"--proposers=RL=MODEL,{control}:RL."
        )
    for arm in seeds:
        identity = f"{arm.identity}, {_CONTROLS[control]}"
        changed = replace(arm, label=label, control_of=base, identity=identity)
        if control == "greedy":
            yield replace(changed, greedy=True)
        elif arm.traces:
            raise InputError(f"{name} would replace the traces of {base!r} a second time.")
        else:
            lent = () if control == "blank" else starts
            lenders = {spec: _lender(control, spec, starts, settings) for spec in lent}
            yield replace(changed, traces=control, lenders=lenders)


def _lender(control: str, spec: str, starts: _Starts, settings: Settings) -> str:
    """The next task in the list whose traces this one can be shown."""

    def suits(other: StartingPoint) -> bool:
        ours, theirs = (each.entry.applied_to(settings) for each in (own, other))
        if control == "other":
            differs = ours.task.partition("?")[0] != theirs.task.partition("?")[0]
            return differs and (own.task.corpus is None) == (other.task.corpus is None)
        alike = replace(theirs, solver=ours.solver, solver_key_variable=ours.solver_key_variable)
        return ours.solver != theirs.solver and ours == alike

    specs, own = list(starts), starts[spec]
    for each in specs[specs.index(spec) :] + specs:
        if suits(starts[each]):
            return each
    raise InputError(f"{control}: has no traces for {spec}. Add to `tasks` {_LENDERS[control]}.")


def _read_fixed(name: str, spec: str, start: StartingPoint, settings: Settings) -> FixedHarness:
    """One task's harness from a file or a workdir, which must know no held-out row."""
    short = Path(start.task.name.removeprefix("gym:").partition("?")[0]).stem
    file = name.replace("{task}", short + spec.removeprefix(start.entry.task))
    file = file if file.endswith(".py") else f"{file}/harness.py"
    source = read_harness(file, start.task)
    rows, played = HeldoutRows.of_task(start.task, settings), _adapt_rounds(file)
    used = {row.text for row in HeldoutRows.of_journal(played, ()).others}
    if seen := sum(row.text in used for row in rows.heldout):
        raise InputError(
            f"`adapt` chose {file} on {count(seen, 'question')} that {spec} holds out here. "
            "Run it on the same rows, with this evaluation's split_seed as its --seed."
        )
    if (leak := source_leak(rows, source, source)) and leak.rows:
        held = count(len(leak.rows), "held-out row")
        raise InputError(f"{file} holds {held} of {spec}, so its score would be void.")
    fixed = StartingPoint(start.task, source, replace(start.entry, harness=file))
    return FixedHarness(fixed, _search_calls(played))


def _adapt_rounds(file: str) -> list[RoundRecord]:
    """The rounds of the `adapt` run that found a harness, if one did."""
    entries = run.journal.entries("portfolio", "round", "stop") if (run := find_run(file)) else ()
    records = (each.fields["round"] if each.kind == "stop" else each.fields for each in entries)
    return [RoundRecord.from_json(record) for record in records if record]


def _search_calls(played: Sequence[RoundRecord]) -> int:
    """The run's own count of its solver calls, or else those in its stored trials."""
    batches = [each.feedback for each in played] + [each.parent_trials for each in played]
    batches += [candidate.trials for each in played for candidate in each.candidates]
    stored = sum(trial.model_calls for batch in batches for trial in batch)
    return max((each.search_calls for each in played), default=0) or stored


def _identity(arm: Arm, model: "LanguageModel | LocalModelSpec", earlier: Sequence[Arm]) -> str:
    """What identifies an arm's model wherever it is kept: its name, and its adapter's digest."""
    if not is_local(model):
        return split_spec(arm.identity)[0] if is_endpoint(arm.identity) else arm.identity
    if not (adapter := model.adapter_digest()):
        return model.checkpoint.name
    identity = f"{model.checkpoint.name} with the adapter {adapter[:12]}"
    if any((each.label, each.identity) == (arm.label, identity) for each in earlier):
        raise InputError(f"Two seeds of {arm.label!r} have the same weights. Remove one.")
    return identity


def _check_labels(workdir: str, arms: Sequence[Arm]) -> None:
    """Refuses a label that the stored run has for another model or harness."""
    if not is_run_folder(workdir):
        return
    journal = JournalIndex(RunFolder.read(workdir))
    for arm in arms:
        if (stored := journal.get("proposer", arm.key).get("model", arm.identity)) != arm.identity:
            raise InputError(
                f"In {workdir}, {arm.key!r} is {stored}, and is now {arm.identity}. "
                "Give the new one another label, or choose another --workdir."
            )
