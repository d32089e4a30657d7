"""All that this version needs to know to open the run folders of release 3d5bb96.

Such a run differs from a new one in five ways:

- Its config lacks the fields that choose `adapt`'s search.
- Its splits follow `seed` and do not group near-duplicates, and its seed harness reads no tags.
- It scored a refusal, a filtered reply and a reply that was all reasoning as wrong answers, and its
  graders had other rules. A resume withdraws those records, and so repeats their work.
- Its result was judged by other rules, and is judged again from the stored trials.
- Its `starter` is the adapter that is now `starter#1`.

No stored record is changed. tests/runs/format_1/ holds runs that the release made.
"""

import logging
import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from harness_jax.chat import stable_hash
from harness_jax.endpoint import is_too_long
from harness_jax.runs.folder import RunFolder, started_config
from harness_jax.runs.journal import Entry, Record
from harness_jax.settings import ROLES, Settings
from harness_jax.settings.load import with_fields

logger = logging.getLogger(__name__)

Regrader = Callable[[Sequence[Record]], Awaitable[Sequence[Collection[float]]]]
"""For each stored trial, the scores that its answer gets today. Empty if that is unknown."""

RELEASED_SEARCH = {"portfolio": False, "halving": False, "revision.prompt": "brief"}
"""The config fields that make `adapt` search as the release did."""

_REFUSAL = re.compile(r" answered HTTP 4\d\d ")
_SCORED_KINDS = {  # `train` is not here, because an update of the weights cannot be taken back.
    "adapt": ("round", "stop", "heldout", "result"),
    "evaluate": ("trials", "proposals", "round", "heldout", "plan"),
    "collect": ("context",),
}


def missing_fields(config: Mapping[str, Any]) -> tuple[str, ...]:
    """The fields that a released run's config lacks, and that its resume may therefore set."""
    return () if "portfolio" in config else (*RELEASED_SEARCH, "use_examples")


def has_ungrouped_splits(config: Mapping[str, Any]) -> bool:
    """Whether a stored run's splits were made without grouping near-duplicates."""
    return config.get("contents", {}).get("splits") != f"{stable_hash('grouped'):016x}"


def is_dealt_by_seed(config: Mapping[str, Any]) -> bool:
    """Whether a stored run's splits are those of its `seed`, and not of a `split_seed` apart."""
    return "dealt" not in config.get("contents", {})


def dealt_apart(seed: int, split_seed: int | None) -> dict[str, object]:
    """The entry of a run's contents that `is_dealt_by_seed` looks for, if the two seeds differ."""
    return {} if split_seed in (None, seed) else {"dealt": "apart"}


def has_untagged_seed(config: Mapping[str, Any]) -> bool:
    """Whether a stored run began from a seed harness that reads no `<answer>` tags."""
    return "seeds" not in config.get("contents", {})


def stored_model(name: str) -> str:
    """A model's name, or an arm's, as run.json has it. A bare `starter` there is the release's."""
    return f"{name}#2" if _label_and_model(name)[1] == "starter" else name


def is_renamed(stored: object, name: str) -> bool:
    """Whether a stored model has this name today."""
    return (stored, name) == ("starter", "starter#1")


def with_own_starter(settings: Settings, workdir: str | None) -> Settings:
    """The settings with `starter#1` wherever the stored run has the release's `starter`."""
    stored = started_config(workdir)
    labels = _starter_labels(stored)

    def own_arm(arm: str) -> str:
        # A config of the release said `starter`, and so gave that label, where it says `starter#1`.
        label, model = _label_and_model("starter" if arm == "starter#1" else arm)
        return f"{label}=starter#1" if label in labels and model == "starter" else arm

    roles = [role for role in ROLES if getattr(settings, role) == stored.get(role) == "starter"]
    settings = with_fields(settings, dict.fromkeys(roles, "starter#1"))
    return replace(settings, proposers=tuple(map(own_arm, settings.proposers)))


def released_names(config: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, object]:
    """The fields of a resume's config in which a bare `starter` stays, for the next resume."""
    kept = {f"{label}=starter#1": f"{label}=starter" for label in _starter_labels(stored)}
    roles = {role: "starter" for role in ROLES if is_renamed(stored.get(role), config[role])}
    return {**roles, "proposers": [kept.get(arm, arm) for arm in config["proposers"]]}


def _starter_labels(stored: Mapping[str, Any]) -> set[str]:
    arms = map(_label_and_model, stored.get("proposers", ()))
    return {label for label, model in arms if model == "starter"}


def _label_and_model(arm: str) -> tuple[str, str]:
    label, _, model = (part.strip() for part in arm.rpartition("="))
    return label or model, model


def is_released_result(result: Record) -> bool:
    """Whether a stored result of `adapt` was judged by the release's rules."""
    return bool(result) and "heldout_void" not in result


def is_failed_reply(cached: Record) -> bool:
    """Whether the release cached this reply although it was filtered, or was all reasoning."""
    return "turn" in cached and not cached["text"]


async def withdraw_wrong_scores(folder: RunFolder, regrade: Regrader) -> None:
    """Withdraws the release's records of a provider's failure, or of a grade that has changed."""
    if not folder.hosts.is_primary:
        return
    entries = list(folder.journal.entries(*_SCORED_KINDS.get(folder.command, ())))
    # The trials that the release stored lack the key `refusal`.
    trials = [(e, t) for e in entries for t in _trials_in(e.fields) if "refusal" not in t]
    served = "solver" in folder.config.get("urls", ())
    failed = [entry for entry, trial in trials if served and _met_failure(trial)]
    graded = [(entry, trial) for entry, trial in trials if trial["outcome"] == "ok"]
    today = await regrade([trial for _, trial in graded]) if graded else []
    changed = [
        entry
        for (entry, trial), scores in zip(graded, today, strict=True)
        if scores and trial["score"] not in scores
    ]
    if wrong := failed + changed:
        folder.journal.withdraw([e.name for e in entries if _depends_on(e, wrong, folder.command)])
        causes = {"the provider's failures": failed, "an earlier version's grader": changed}
        cause = " and ".join(filter(causes.get, causes))
        logger.warning("Some stored scores came from %s. That work is scored again.", cause)


def _depends_on(entry: Entry, wrong: Sequence[Entry], command: str) -> bool:
    """Whether a record is one of `wrong`, or was computed from one."""
    if command == "adapt":  # Each round builds on the last. Their replies are in the cache.
        return any(entry.name >= each.name for each in wrong)
    if command == "evaluate" and entry.kind in ("proposals", "round"):  # They cost no calls.
        return entry.fields["task"] in {e.fields["task"] for e in wrong if e.kind == "trials"}
    return entry.kind == "plan" or entry.name in {each.name for each in wrong}


def _trials_in(value: object) -> Iterator[Record]:
    if isinstance(value, dict) and "outcome" in value and "calls" in value:
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _trials_in(part)


def _met_failure(trial: Record) -> bool:
    """Whether the provider sent no text, or refused a call for a cause other than its length."""
    refused = _REFUSAL.search(trial["detail"]) and not is_too_long(trial["detail"])
    return bool(refused) or any(c["kind"] == "model" and not c["reply"] for c in trial["calls"])
