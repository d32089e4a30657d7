"""What one confined process may use."""

from dataclasses import dataclass

MAX_THREADS = 256
MAX_FILES = 256  # Files and folders in the scratch folder.
MAX_OPEN_FILES = 64


@dataclass(frozen=True)
class Limits:
    seconds: float = 10.0  # Computing or sleeping. Waiting for us, or for a core, is free.
    memory_mb: int = 512  # Address space, beyond what the warm process had.
    disk_mb: int = 64  # All that it writes, even if it deletes it again.
    output_kb: int = 256  # One message to us: a request, or the result.

    @property
    def timeout_detail(self) -> str:
        return f"ran for more than {self.seconds:g} s"


@dataclass(frozen=True)
class ShellLimits:
    """What a shell and all that it starts may use together. Time goes with each command."""

    memory_mb: int = 1024
    disk_mb: int = 64
    files: int = 4096  # Folders and links count too.
    processes: int = 64  # Threads count too.
    output_kb: int = 1024  # Of one command.
