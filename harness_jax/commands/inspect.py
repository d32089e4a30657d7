"""`inspect`: reports what each tool call in some logs did, and what credit it would earn."""

import importlib
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from etils import epath

from harness_jax.agents.custom import CustomEnvironment
from harness_jax.agents.environment import Offers
from harness_jax.chat import Sampling, stable_hash
from harness_jax.commands import CommandResult
from harness_jax.commands.environments import custom_environment
from harness_jax.commands.models import adapter_digests, find_models, open_models
from harness_jax.credit.base import CreditContext
from harness_jax.errors import InputError
from harness_jax.logs import Logs
from harness_jax.logs.inspection import Inspection, tally
from harness_jax.logs.inspection import inspect as inspect_logs
from harness_jax.logs.judging import JournalledJudge, judge_calls
from harness_jax.logs.outputs import calls_csv, episodes_csv, left_out_lines, render_page
from harness_jax.logs.read import read_run, read_transcripts
from harness_jax.report.data import count
from harness_jax.runs.folder import RunFolder, is_run_folder
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.settings.flags import check_count, require

logger = logging.getLogger(__name__)

MAX_JUDGE_CALLS = 10_000

_BUILT_IN = ("workbench", "search", "terminal")  # Modules of `agents/`.


@dataclass(frozen=True)
class InspectResult(CommandResult):
    """What the logs show, and the folder with the page and the two sheets."""

    inspection: Inspection
    folder: epath.Path
    outage: str  # Of the judge.

    @property
    def json(self) -> Record:
        inspection = self.inspection
        return {
            "episodes": len(inspection.episodes),
            "passed": inspection.outcomes[True],
            "failed": inspection.outcomes[False],
            "calls": inspection.calls,
            "counts": tally(inspection.episodes),
            "methods": inspection.methods,
            "inapplicable": inspection.inapplicable,
            "agreement": asdict(inspection.agreement) if inspection.agreement else None,
            "behaviour": asdict(inspection.behaviour),
            "remarks": inspection.remarks,
            "left_out": inspection.left_out,
            "formats": inspection.formats,
            "path": str(self.folder / "report.html"),
            "calls_path": str(self.folder / "calls.csv"),
            "episodes_path": str(self.folder / "episodes.csv"),
        }

    @property
    def text(self) -> str:
        paths = (str(self.folder / name) for name in ("report.html", "calls.csv", "episodes.csv"))
        return "\n".join([*_summary(self.inspection), *left_out_lines(self.inspection), *paths])

    @property
    def failure(self) -> str:
        advice = "The same command asks the judge only what is missing."
        return f"{self.outage} {advice}" if self.outage else ""


async def inspect(
    settings: Settings, source: str, workdir: str, last: int | None = None
) -> InspectResult:
    """Inspects the `last` groups of a run folder or of transcripts, and reports in `workdir`."""
    require("inspect", logs=source, workdir=workdir)
    check_count("last", last)
    logs = _read(source, workdir, settings.table.encoding).last(last)
    offers = _offers(settings.environment, logs)
    if found := find_models(settings, "judge"):
        _check_cost(judge_calls(logs))
    folder = RunFolder.open(workdir, "inspect", {"logs": source}, may_change=["logs"])
    with folder.in_use():
        async with open_models(found, settings) as models:
            judge = None
            if model := models.get("judge"):
                identity = model.name, adapter_digests(found), settings.judge_endpoint.body
                judge = JournalledJudge(model, stable_hash(identity), folder.journal)
            sampling = Sampling(**asdict(settings.judge_sampling))
            context = CreditContext(offers, judge=judge, judge_sampling=sampling)
            inspection = await inspect_logs(logs, context, settings)
        folder.write("calls.csv", calls_csv(inspection))
        folder.write("episodes.csv", episodes_csv(inspection))
        folder.write("report.html", render_page(inspection, source, judge.name if judge else ""))
    return InspectResult(inspection, folder.path, judge.outage if judge else "")


def _read(source: str, workdir: str, encoding: str) -> Logs:
    if is_run_folder(source):
        return read_run(RunFolder.read(source))
    if "://" in source:
        raise InputError(f"{source} is no run folder. Copy transcripts to a local disk first.")
    return read_transcripts(Path(source).expanduser(), Path(workdir).expanduser(), encoding)


def _offers(asked: str, logs: Logs) -> Offers:
    """The patterns and rules for EFCA and TRCA. A file that only the logs name is never run."""
    if (name := asked or logs.environment) in _BUILT_IN:
        return importlib.import_module(f"harness_jax.agents.{name}").OFFERS
    if asked:
        return CustomEnvironment(*custom_environment(asked)).offers
    if name:
        logs.remarks["For EFCA and TRCA, name the run's own environment with --environment."] = 1
    return Offers()


def _check_cost(calls: int) -> None:
    if calls > MAX_JUDGE_CALLS:
        raise InputError(
            f"The judge would be asked about {calls:,} times, and the most is "
            f"{MAX_JUDGE_CALLS:,}. Inspect fewer episodes with --last=N, or leave --judge out."
        )
    logger.info(f"The judge is asked about {calls:,} times, less what it has answered.")


def _summary(found: Inspection) -> Iterator[str]:
    passed, failed = found.outcomes[True], found.outcomes[False]
    outcomes = f", of which {passed:,} passed and {failed:,} failed" if passed or failed else ""
    yield f"{count(found.calls, 'tool call')} in {count(len(found.episodes), 'episode')}{outcomes}."
    if counts := [f"{name} {n:,}" for name, n in tally(found.episodes).items() if n]:
        yield f"Calls: {', '.join(counts)}."
    if found.methods:
        yield f"Credit by: {', '.join(found.methods)}."
    if agreed := found.agreement:
        interval = "95% interval {:.0%} to {:.0%}".format(*agreed.interval)
        yield f"The judge agrees with {agreed.share:.0%} of the outcomes ({interval})."
    if (auc := found.behaviour.auc) is not None:
        yield f"Behaviour predicts a pass with an AUC of {auc:.2f}, on held-out tasks."
    yield from found.remarks
