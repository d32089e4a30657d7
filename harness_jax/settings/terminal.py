"""The config fields of the terminal environment."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TerminalSettings:
    pass
