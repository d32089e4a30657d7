"""Audits every Reasoning Gym family that a config or an experiment uses, without a model.

    python -m experiments.audit_gym

Adds a line to experiments/audit_gym.jsonl for each family that has none, and rewrites the table in
audit_gym.md. The same command resumes. After changing a probe, remove the .jsonl file first.
"""

import argparse
import asyncio
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from etils import epath

from experiments.proposer.protocol import FAMILIES
from harness_jax.audit import audit
from harness_jax.audit.questions import QuestionSubject
from harness_jax.commands.resources import make_runner, make_sandbox
from harness_jax.runs.progress import log_to_stderr
from harness_jax.runs.storage import write_whole
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import AuditSettings, Settings
from harness_jax.settings.load import read_settings
from harness_jax.tasks.load import load_task
from harness_jax.tasks.task import StartingPoint

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "audit_gym.jsonl"
PAGE = RESULTS.with_suffix(".md")
SETTINGS = replace(Settings(), audit=AuditSettings(questions=15, repeats=2))
_TABLE = re.compile(r"(?<=<!-- gym -->\n).*(?=<!-- /gym -->)", re.DOTALL)

Result = Mapping[str, Any]


def specs() -> list[str]:
    """Those that we use, in the canonical wording, and any others that have been audited."""
    used = [f"gym:{family}" for family in FAMILIES] + [x["task"] for x in read_results(RESULTS)]
    for config in (ROOT / "configs").glob("*.py"):
        settings = read_settings(str(config), {})
        used += [settings.task, *settings.task_names]
    return sorted({s.removesuffix("?wording=varied") for s in used if s.startswith("gym:")})


async def audit_family(spec: str, sandbox: Sandbox) -> Result:
    task = load_task(spec)
    questions = task.questions(SETTINGS.audit.questions, SETTINGS.seed)
    runner = make_runner(sandbox, None, SETTINGS)
    result = await audit(
        QuestionSubject(StartingPoint(task, ""), questions, sandbox, runner, SETTINGS)
    )
    if unchecked := [item.unchecked for item in result.items if item.unchecked]:
        raise SystemExit(f"{spec} could not be audited: {unchecked[0]}")
    return {
        "task": spec,
        "verdict": result.verdict,
        "questions": len(questions),
        "clean": sum(item.kept for item in result.items),
        "findings": [asdict(finding) for finding in result.findings],
        "notes": result.notes,
    }


def read_results(path: Path) -> list[Result]:
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return [json.loads(line) for line in lines]


def table(results: Iterable[Result]) -> str:
    lines = ["| Family | Verdict | Clean | Probes that fired |", "|---|---|---|---|"]
    for result in sorted(results, key=lambda each: (each["verdict"] == "CLEAN", each["task"])):
        family, total = result["task"].removeprefix("gym:"), result["questions"]
        probes = (f"{f['probe']} ({len(f['items']) or 'whole task'})" for f in result["findings"])
        cells = f"`{family}`", result["verdict"], f"{result['clean']}/{total}", ", ".join(probes)
        lines.append(f"| {' | '.join(cells)} |")
    return "".join(f"{line}\n" for line in lines)


async def extend(path: Path, wanted: Iterable[str]) -> list[Result]:
    results = read_results(path)
    async with make_sandbox(SETTINGS) as sandbox:
        for spec in wanted:
            if all(result["task"] != spec for result in results):
                results.append(await audit_family(spec, sandbox))
                lines = (f"{json.dumps(result, ensure_ascii=False)}\n" for result in results)
                write_whole(epath.Path(path), "".join(lines).encode())
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tasks", nargs="*", metavar="gym:FAMILY", help="Only these. Default: all.")
    log_to_stderr()
    results = asyncio.run(extend(RESULTS, parser.parse_args().tasks or specs()))
    PAGE.write_text(_TABLE.sub(lambda _: table(results), PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
