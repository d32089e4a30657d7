"""The config fields of `audit`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AuditSettings:
    pass
