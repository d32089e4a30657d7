"""A reward of your own: `--config.reward=examples/reward.py:thrifty`."""


def thrifty(candidate):
    """The score, less a hundredth for each 500 solver tokens a question. Terms are logged apart."""
    tokens = sum(call.tokens for trial in candidate.trials for call in trial.calls)
    return {
        "score": candidate.score,
        "loads": 0.1 * candidate.loads,
        "tokens": -0.01 * tokens / 500 / max(len(candidate.trials), 1),
    }
