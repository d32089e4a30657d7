"""The config fields of the terminal environment."""

from dataclasses import dataclass

from harness_jax.settings.ranges import Count, Seconds, Share


@dataclass(frozen=True)
class TerminalSettings:
    command_seconds: Seconds = 10.0  # Computing or sleeping. Waiting for a core is free.
    verifier_seconds: Seconds = 60.0  # Also for the reference solution. A task may ask for less.
    memory_mb: Count = 1024  # Of all its processes together.
    disk_mb: Count = 64
    processes: Count = 64
    observation_chars: Count = 2000  # Of a command's output. The middle is cut.
    heldout_share: Share = 0.2
    max_live: Count = 128  # Episodes with a shell at once.
