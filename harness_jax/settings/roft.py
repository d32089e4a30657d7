"""The config fields of retrospection training."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RoftSettings:
    pass
