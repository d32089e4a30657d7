"""What an update's groups say about the proposer, read from their journal records."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from harness_jax.report.batches import usage

_SUMMARY = ("loss", "reward", "failed_edit_rate", "equal_reward_share", "entropy", "logprob_gap")


def group_metrics(records: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    def every(field: str) -> list[Any]:
        return [value for record in records for value in record[field]]

    candidates = every("candidates")
    terms = [each for each in every("terms") if each is not None]
    names = dict.fromkeys(name for each in terms for name in each)
    trials = [trial for candidate in candidates for trial in candidate["trials"]]
    used = usage([*trials, *every("feedback")])
    return {
        "reward": fmean(reward for reward in every("rewards") if reward is not None),
        **{f"reward/{name}": fmean(each.get(name, 0) for each in terms) for name in names},
        "parent_score": fmean(t["score"] for t in every("feedback") if t["score"] is not None),
        "failed_edit_rate": fmean(bool(candidate["error"]) for candidate in candidates),
        "equal_reward_share": fmean(len({*each["rewards"]} - {None}) < 2 for each in records),
        "missing_rewards": every("rewards").count(None),
        "grader_faults": sum(trial["grader_fault"] for trial in trials),
        "response_tokens": fmean(map(len, every("token_ids"))),
        "cut_off_share": fmean(reason == "length" for reason in every("finish_reasons")),
        "cost/responses": len(candidates),
        "cost/prompt_tokens": len(every("prompt_ids")),
        "cost/trials": used["trials"],
        "cost/model_calls": used["model"],
        "cost/tokens": used["tokens"],
        **{  # Groups run side by side, so a mean of their waits is a share of the update's time.
            f"time/{phase}": fmean(record["seconds"][phase] for record in records)
            for phase in records[0]["seconds"]
        },
    }


def summary(step: int, metrics: Mapping[str, float]) -> str:
    """One line for the terminal. TensorBoard and the journal have the rest."""
    values = [f"{name} {metrics[name]:.3g}" for name in _SUMMARY if name in metrics]
    times = [f"{name[5:]} {value:.0f} s" for name, value in metrics.items() if name[:5] == "time/"]
    return f"Update {step}: {', '.join(values)} ({', '.join(times)})"
