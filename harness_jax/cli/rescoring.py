"""Finds the stored work whose scores came from a provider's failure, so that a resume repeats it.

Release 3d5bb96 scored a refusal, a filtered reply and a reply that was all reasoning as wrong
answers. Its trials are known by their lack of the key `refusal`.
"""

import re
import sys
from collections.abc import Iterator

from harness_jax.endpoint import is_too_long
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Entry, Record

_REFUSAL = re.compile(r" answered HTTP 4\d\d ")
_SCORED = {
    "adapt": ("round", "stop", "heldout", "result"),
    "evaluate": ("trials", "proposals", "round", "heldout", "plan"),
    "collect": ("context",),
}


def withdraw_false_scores(folder: RunFolder) -> None:
    """An update of the weights cannot be taken back, so a run of `train` stays as it is."""
    if "solver" not in folder.config.get("urls", ()) or not folder.hosts.leads:
        return
    entries = list(folder.journal.entries(*_SCORED.get(folder.command, ())))
    if false := [entry for entry in entries if any(map(_met_failure, _trials(entry.fields)))]:
        names = [entry.name for entry in entries if _rests_on(entry, false, folder.command)]
        folder.journal.withdraw(names)
        notice = "Some stored scores came from the provider's failures. That work is scored again."
        print(notice, file=sys.stderr)


def _rests_on(entry: Entry, false: list[Entry], command: str) -> bool:
    if command == "adapt":  # Each round builds on the last. Their replies are in the cache.
        return entry.name >= false[0].name
    if command == "evaluate" and entry.kind in ("proposals", "round"):  # They cost no calls.
        return entry.fields["task"] in {e.fields["task"] for e in false if e.kind == "trials"}
    return entry.kind == "plan" or entry.name in {each.name for each in false}


def _trials(value: object) -> Iterator[Record]:
    if isinstance(value, dict) and "outcome" in value and "calls" in value:
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _trials(part)


def _met_failure(trial: Record) -> bool:
    if "refusal" in trial:
        return False
    refused = _REFUSAL.search(trial["detail"]) and not is_too_long(trial["detail"])
    return bool(refused) or any(c["kind"] == "model" and not c["reply"] for c in trial["calls"])
