"""The config fields that say how credit is assigned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CreditSettings:
    method: str = "grpo"
