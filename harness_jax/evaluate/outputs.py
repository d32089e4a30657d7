"""Writes an evaluation's tables and plots, from its journal alone."""

from dataclasses import asdict
from typing import Any

from harness_jax.evaluate.page import page
from harness_jax.evaluate.results import Results
from harness_jax.evaluate.sheets import sheets
from harness_jax.evaluate.summaries import Summaries


def write_outputs(results: Results, summaries: Summaries) -> dict[str, str]:
    """Returns each file's path, by its name."""
    from harness_jax.evaluate.plots import plots  # matplotlib takes a second to import.

    texts = {"report.md": page(results, summaries)} | sheets(results, summaries)
    files = {name: text.encode() for name, text in texts.items()} | plots(results, summaries)
    folder = results.ledger.folder
    for name, content in files.items():
        folder.write(name, content)
    return {name: str(folder.path / name) for name in files}


def as_json(results: Results, summaries: Summaries) -> dict[str, Any]:
    def measures(label: str | None) -> dict[str, Any]:
        """Of one proposer, or of the baselines."""
        families, groups = (
            {each.name: each.proposers[label] if label else each.baselines for each in level}
            for level in (summaries.families, summaries.groups)
        )
        return {
            "families": {k: {name: e.value for name, e in v.items()} for k, v in families.items()},
            "groups": {k: {name: asdict(e) for name, e in v.items()} for k, v in groups.items()},
        }

    return {
        "proposers": {label: measures(label) for label in results.plan.proposers},
        "baselines": measures(None),
        "left_out": list(results.plan.left_out),
        **results.faults(),
    }
