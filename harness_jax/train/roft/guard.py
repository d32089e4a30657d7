"""The collapse guard. It reads only the updates' metrics, which the journal keeps for a resume."""

import statistics
from collections.abc import Mapping, Sequence
from typing import get_args

from harness_jax.settings.roft import RoftSettings
from harness_jax.train.roft.retrospection import Cause, Retrospection

Metrics = Mapping[str, float]


def metrics(retrospections: Sequence[Retrospection], settings: RoftSettings) -> dict[str, float]:
    """Of one update's batch. Without a target, its median is 0."""
    lengths = [len(each.target_ids) for each in retrospections if not each.dropped]
    causes = [each.dropped for each in retrospections]
    short = sum(length <= settings.short_tokens for length in lengths)
    return {
        "roft/targets": len(lengths),
        "roft/median_tokens": statistics.median(lengths or [0]),
        "roft/short_share": short / max(len(lengths), 1),
        **{f"roft/dropped_{cause}": causes.count(cause) for cause in get_args(Cause)},
    }


def collapse(history: Sequence[Metrics], settings: RoftSettings) -> str:
    """Why training must stop after these updates. It is empty if training may go on."""
    count = settings.guard_batches
    symptoms = [_symptom(batch, settings) for batch in history[-count:]]
    if len(symptoms) != count or not count or not all(symptoms):
        return ""
    return (
        f"ROFT stopped, since the retrospections collapsed in the last {count} of {len(history)} "
        f"updates. {symptoms[-1]}\nTo go on regardless, run it again with roft.guard_batches=0."
    )


def _symptom(batch: Metrics, settings: RoftSettings) -> str:
    median, short = batch["roft/median_tokens"], batch["roft/short_share"]
    if not batch["roft/targets"]:
        return (
            f"None was kept: {batch['roft/dropped_length']:g} reached roft.max_tokens, "
            f"{batch['roft/dropped_empty']:g} were empty, {batch['roft/dropped_too_long']:g} "
            f"exceeded roft.max_length, and {batch['roft/dropped_failed']:g} had a prompt that "
            "the model refused, as it does one that is too long for sampler.cache_tokens."
        )
    if median < settings.guard_median:
        return (
            f"The median has {median:g} tokens, and roft.guard_median is {settings.guard_median}."
        )
    if short > settings.guard_short_share:
        return (
            f"{short:.0%} have at most {settings.short_tokens} tokens, and "
            f"roft.guard_short_share is {settings.guard_short_share:g}."
        )
    return ""
