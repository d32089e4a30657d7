"""The journal as a table of finished work, looked up by what the work was."""

from typing import Any

from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record

_KEYS = {
    "proposer": ("label",),
    "reply": ("proposer", "request"),
    "trials": ("task", "harness", "split", "index", "again"),
    "proposals": ("task", "proposer", "report"),
    "round": ("task", "proposer", "run", "number"),
    "questions": ("task",),
    "heldout": ("task", "harness"),
    "plan": (),
}
"""Each kind of record, and the fields that tell one from another. The newest counts."""


class Ledger:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._tables: dict[str, dict[tuple[Any, ...], Record]] = {}

    def get(self, kind: str, *key: Any) -> Record:
        """Empty if that work is still to do."""
        return self._table(kind).get(key, {})

    def put(self, kind: str, *key: Any, **fields: Any) -> Record:
        table, record = self._table(kind), dict(zip(_KEYS[kind], key, strict=True)) | fields
        if table.get(key) != record:
            self.folder.journal.append(kind, **record)
            table[key] = record
        return record

    def _table(self, kind: str) -> dict[tuple[Any, ...], Record]:
        if kind not in self._tables:
            self._tables[kind] = {
                tuple(record[name] for name in _KEYS[kind]): record
                for record in self.folder.journal.read(kind)
            }
        return self._tables[kind]
