"""What an update's groups say about the policy, read from their journal records."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from harness_jax.episode import Episode
from harness_jax.report.batches import usage
from harness_jax.runs.journal import Record

Metrics = dict[str, float]

_SUMMARY = (
    *("loss", "reward", "pass_rate", "turns", "failed_edit_rate", "equal_reward_share"),
    *("roft/median_tokens", "entropy", "logprob_gap"),
)


def group_metrics(records: Sequence[Record]) -> Metrics:
    """Of single revisions."""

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
        "equal_reward_share": fmean(map(has_equal_rewards, records)),
        "missing_rewards": every("rewards").count(None),
        "grader_faults": sum(trial["grader_fault"] for trial in trials),
        "response_tokens": fmean(map(len, every("token_ids"))),
        "cut_off_share": fmean(reason == "length" for reason in every("finish_reasons")),
        "cost/responses": len(candidates),
        "cost/prompt_tokens": len(every("prompt_ids")),
        "cost/trials": used["trials"],
        "cost/model_calls": used["model"],
        "cost/tokens": used["tokens"],
        **_times(records),
    }


def episode_metrics(records: Sequence[Record]) -> Metrics:
    begun = [Episode.from_json(each) for record in records for each in record["episodes"]]
    finished = [episode for episode in begun if episode.reward is not None]
    turns = [turn for episode in finished for turn in episode.turns]
    steps = [step for episode in finished for step in episode.steps]
    rewards = [reward for record in records for reward in record["rewards"] if reward is not None]
    # A trial in which the solver was never asked has no step, and its reward is its score.
    scores = [each.verdict.score if each.verdict else each.reward or 0 for each in finished]
    return {
        "reward": fmean(rewards),
        "score": fmean(scores),
        "pass_rate": fmean(score >= 1 for score in scores),
        "turns": len(steps) / len(finished),
        "error_rate": sum(step.error for step in steps) / max(len(steps), 1),
        "cut_off_share": fmean(episode.ending != "done" for episode in finished),
        "equal_reward_share": fmean(map(has_equal_rewards, records)),
        "missing_rewards": len(begun) - len(finished),
        "faults": sum(len(record["faults"]) for record in records),
        "response_tokens": sum(len(turn.token_ids) for turn in turns) / len(begun),
        "cost/responses": len(begun),
        "cost/prompt_tokens": sum(len(turn.prompt_ids) for turn in turns),
        **_times(records),
    }


def has_equal_rewards(record: Record) -> bool:
    return len({*record["rewards"]} - {None}) < 2


def _times(records: Sequence[Record]) -> Metrics:
    """Groups run side by side, so a mean of their waits is a share of the update's time.

    A redraw waits for the group before it.
    """
    abreast = len({record["index"] for record in records})
    return {
        f"time/{phase}": sum(record["seconds"][phase] for record in records) / abreast
        for phase in records[0]["seconds"]
    }


def summary(step: int, metrics: Mapping[str, float]) -> str:
    """One line for the terminal. TensorBoard and the journal have the rest."""
    values = [f"{name} {metrics[name]:.3g}" for name in _SUMMARY if name in metrics]
    times = [f"{name[5:]} {value:.0f} s" for name, value in metrics.items() if name[:5] == "time/"]
    return f"Update {step}: {', '.join(values)} ({', '.join(times)})"


def heldout_summary(evaluation: Record) -> str:
    step, gained, lost = (evaluation[name] for name in ("step", "newly_solved", "newly_lost"))
    line = f"Held-out after {step} updates: score {evaluation['score']:.3g}"
    line += f", solved {evaluation['solved']:.0%}"
    return f"{line} ({len(gained)} newly solved, {len(lost)} newly lost)" if step else line
