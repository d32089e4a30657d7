"""Runs `harness-jax` as a user would."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass

from harness_jax.cli.main import execute

COMMAND = [sys.executable, "-m", "harness_jax"]


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def harness_jax(*arguments):
    """In this process, which saves importing and compiling again."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = execute([str(argument) for argument in arguments])
    return Finished(status, stdout.getvalue(), stderr.getvalue())


def result_of(*arguments):
    finished = harness_jax(*arguments, "--json")
    assert finished.status == 0, finished.stderr
    return finished.json


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_sums(path, count=30):
    """Every question and every answer is different."""
    rows = [{"question": f"{1000 + n}+{7 * n}", "answer": 1000 + 8 * n} for n in range(count)]
    return write_jsonl(path, rows)


def journal(workdir, kind):
    segments = sorted((workdir / "journal").glob(f"host*/*-{kind}.json"))
    return [json.loads(segment.read_text()) for segment in segments]


def setting(*fields):
    return [f"--config.{field}" for field in fields]
