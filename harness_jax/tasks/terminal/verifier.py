"""Runs a task's verifier on a copy of some files, in a sandbox that no agent has been in."""

from harness_jax.episode import Verdict
from harness_jax.errors import UnavailableError
from harness_jax.sandbox.limits import ShellLimits
from harness_jax.sandbox.shell import FilesError, open_shell
from harness_jax.sandbox.tree import FOLDER, Tree
from harness_jax.settings.terminal import TerminalSettings
from harness_jax.tasks.terminal.copies import copy_for_verifier
from harness_jax.tasks.terminal.reward import read_verdict
from harness_jax.tasks.terminal.task import MAX_PART_MB, TerminalTask

_LOGS = "/logs/verifier"
_FOLDERS = {"/tmp": FOLDER, _LOGS: FOLDER}  # Whatever the agent has made of them.
STOPS = {
    "timeout": "ran out of time",
    "memory": "ran out of memory",
    "output": "printed too much",
}


class VerifierError(UnavailableError):
    """The verifier gave no reward, which is not a reward of 0."""

    def __init__(self, message: str, output: str = ""):
        super().__init__(message)
        self.output = output


async def verify(task: TerminalTask, files: Tree, settings: TerminalSettings) -> Verdict:
    """Its disk has room to spare, so that an agent that filled its own takes none from it."""
    limits = ShellLimits(
        settings.memory_mb,
        disk_mb=2 * (settings.disk_mb + MAX_PART_MB),
        files=4 * ShellLimits.files,
        processes=settings.processes,
    )
    variables = {**task.variables, **task.verifier_variables}
    seconds, output = min(task.verifier_seconds, settings.verifier_seconds), ""
    async with open_shell(limits, task.workdir, variables, [task.folder]) as shell:
        try:
            await shell.put({**copy_for_verifier(files), **task.tests, **_FOLDERS})
            result = await shell.run("/tests/test.sh", seconds)
            output = result.output
            if result.outcome in STOPS:
                raise ValueError(STOPS[result.outcome])
            return read_verdict(await shell.get(_LOGS), output)
        except FilesError as error:
            fault = f"lost its files ({error})"
        except ValueError as error:
            fault = str(error)
    last = f" Its last line: {output.strip().splitlines()[-1][:200]}" if output.strip() else ""
    raise VerifierError(f"The verifier of {task.name} {fault}.{last}", output)
