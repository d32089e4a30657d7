"""Runs the cells that the results lack: `python -m experiments.adapt.run`. See README.md."""

import argparse
import contextlib
import json
import os
import pkgutil
import shutil
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

from experiments.adapt import protocol
from experiments.adapt.cell import open_cell
from experiments.adapt.proxy import Proxy
from experiments.adapt.server import Json, digest
from experiments.adapt.tables import RESULTS, read_results
from harness_jax.errors import Error

_PROPOSERS = protocol.ARMS | protocol.OPTIONAL_ARMS
_SEARCHES = {  # By name, so that a peer is imported only for its own arms.
    "seed": "own_arms:seed",
    "no_model": "own_arms:no_model",
    "dspy_knn": "dspy_arms:knn",
    "dspy_bootstrap": "dspy_arms:bootstrap",
    "gepa_prompt": "gepa_arms:prompt",
    "gepa_program": "gepa_arms:program",
    "gepa_examples": "gepa_arms:program_with_examples",
    "adapt": "own_arms:adapt",
    "adapt_small": "own_arms:adapt_small",
    "adapt_strong": "own_arms:adapt",
}


def run_cell(flags: argparse.Namespace, task: str, arm: str, rows: str) -> Json:
    """An unfinished cell starts afresh, and is replayed from the stored replies."""
    search = pkgutil.resolve_name(f"experiments.adapt.{_SEARCHES[arm]}")
    folder = flags.workdir / f"run-{flags.run}" / f"{task}-{arm}-{rows}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    cache, started = flags.workdir / "replies", time.monotonic()
    with contextlib.ExitStack() as stack:
        solver, proposer = stack.enter_context(Proxy(flags.solver, cache).serving(flags.port)), None
        if role := _PROPOSERS[arm]:
            key = os.environ[name] if role == "strong" and (name := flags.key_variable) else ""
            proposer = stack.enter_context(Proxy(getattr(flags, role), cache, key).serving())
        cell = stack.enter_context(
            open_cell(flags.data, task, rows != "all", solver, proposer, folder, flags.at_once)
        )
        program, heldout = search(cell), cell.heldout
        searched = solver.take()
        answers = program(heldout)
        tested = solver.take()
        if arm.startswith("adapt"):  # It has run its seed and its result on the held-out rows.
            cell.trials(cell.seed_harness, heldout)
            searched -= tested | solver.take()
        cell.check()
        scores = [cell.grade(row, answer) for row, answer in zip(heldout, answers, strict=True)]
    (folder / "answers.json").write_text(json.dumps(answers))
    return {
        "scores": [int(score) if score % 1 == 0 else round(score, 4) for score in scores],
        "unanswered": answers.count(None),
        "heldout_digest": digest([[row.text, row.expected] for row in heldout]),
        "search": solver.usage(searched),
        "heldout": solver.usage(tested),
        "proposals": proposer and proposer.usage(proposer.take()),
        "solver": solver.name,
        "proposer": proposer and proposer.name,
        "seconds": round(time.monotonic() - started),
    }


def _commit() -> str:
    def git(*arguments: str) -> str:
        command = ["git", "-C", str(Path(__file__).parents[2]), *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    changed = git("status", "--porcelain", "harness_jax", "experiments/adapt/*.py")
    return git("rev-parse", "--short", "HEAD") + "-dirty" * bool(changed)


def _read_flags(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="The folder with tasks.json.")
    parser.add_argument("--solver", required=True, help="NAME@URL. Replies are stored by NAME.")
    parser.add_argument("--small", help="The small proposer, as NAME@URL.")
    parser.add_argument("--strong", help="The strong proposer, as NAME@URL.")
    parser.add_argument("--key_variable", help="The variable with the strong proposer's key.")
    parser.add_argument("--tasks", nargs="+", default=protocol.TEST_TASKS)
    parser.add_argument("--arms", nargs="+", default=list(protocol.ARMS), choices=_PROPOSERS)
    parser.add_argument("--rows", nargs="+", default=["all", "50"], choices=["all", "50"])
    parser.add_argument("--run", type=int, default=1, help="Raise it to measure cells again.")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--workdir", type=Path, default=Path("runs/adapt-benchmark"))
    parser.add_argument("--port", type=int, default=8370, help="That of the solver's proxy.")
    parser.add_argument("--at_once", type=int, default=4, help="A cell's solver calls at once.")
    flags = parser.parse_args(arguments)
    for arm in flags.arms if "all" in flags.rows else ():
        if (role := _PROPOSERS[arm]) and not getattr(flags, role):
            parser.error(f"{arm} needs --{role}=NAME@URL. Give it, or choose others with --arms.")
    if flags.key_variable and flags.key_variable not in os.environ:
        parser.error(f"The variable {flags.key_variable} is not set.")
    return flags


def main(arguments: Sequence[str] | None = None) -> int:
    """A cell that fails is left for the next start, and makes the exit status 1."""
    flags, commit, failed = _read_flags(arguments), _commit(), False
    cells = [
        {"task": task, "arm": arm, "rows": rows}
        for task in flags.tasks
        for rows in flags.rows
        for arm in flags.arms
        if rows == "all" or arm in protocol.FEW_ROW_ARMS
    ]
    for cell in cells:
        named, title = cell | {"run": flags.run}, "{task}, {arm}, {rows} rows".format_map(cell)
        if any(named.items() <= line.items() for line in read_results(flags.results)):
            continue
        print(f"Starting {title}", flush=True)
        try:
            line: Json = named | {"commit": commit} | run_cell(flags, **cell)
        except Exception as error:  # Each peer has errors of its own.
            cause = error if isinstance(error, Error) else traceback.format_exc()
            print(f"Failed {title}: {cause}", file=sys.stderr)
            failed = True
            continue
        with flags.results.open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")
        print(f"Finished {title}: {statistics.fmean(line['scores']):.3f}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
