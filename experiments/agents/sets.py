"""The benchmark's three training sets, as environments: `--environment=sets.py:NAME`."""

from pathlib import Path

from experiments.agents.vault import Vaults, row

FOLDER = Path("runs/agents")
PLANTED, KEPT = FOLDER / "planted.jsonl", FOLDER / "kept.jsonl"
SIZE = 120


def sound() -> Vaults:
    return Vaults([row(number) for number in range(SIZE)])


def unaudited() -> Vaults:
    return Vaults.read(PLANTED)


def audited() -> Vaults:
    return Vaults.read(KEPT)
