"""Audits rows in memory, with a grader that is a plain function, so that no process starts."""

import asyncio
from pathlib import Path

from harness_jax.audit import audit
from harness_jax.audit.questions import QuestionSubject
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings.load import read_settings
from harness_jax.tasks.rows import Reading, RowsTask
from harness_jax.tasks.task import StartingPoint


def sums(count=12):
    """Every question and every answer is different."""
    pairs = [(1000 + n, 70 * n + 11) for n in range(count)]
    return [{"question": f"What is {a} + {b}?", "answer": str(a + b)} for a, b in pairs]


def rows_of(*pairs):
    return [{"question": question, "answer": answer} for question, answer in pairs]


def audited(rows, grade=None, **fields):
    settings = read_settings(None, fields)
    task = RowsTask(Path("rows"), settings.description, Reading(settings, rows=rows, grader=grade))

    async def run():
        sandbox = Sandbox()  # It starts a process only for a grader that asks for one.
        try:
            questions = task.questions(None, 0)
            return await audit(
                QuestionSubject(StartingPoint(task, ""), questions, sandbox, None, settings)
            )
        finally:
            await sandbox.__aexit__()

    return asyncio.run(run())


def probes(result):
    return {finding.probe for finding in result.findings}


def dropped(result):
    return {item.name: item.verdict for item in result.items if not item.kept}
