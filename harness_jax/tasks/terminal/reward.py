"""From the files that a verifier left in /logs/verifier to its verdict."""

import json
import math
import statistics

from harness_jax.episode import Verdict
from harness_jax.sandbox.tree import File, Tree


def read_verdict(logs: Tree, output: str) -> Verdict:
    """Raises `ValueError`, with what the verifier did wrong."""
    rewards = _rewards(logs)
    named = {name: value for name, value in rewards.items() if name != "reward"}
    reward = rewards["reward"] if "reward" in rewards else statistics.fmean(named.values())
    checks = {name: value >= 1 for name, value in named.items()} or _tests(logs.get("/ctrf.json"))
    score = min(max(reward, 0.0), 1.0)
    return Verdict(score, checks, output, reward=None if reward == score else reward)


def _rewards(logs: Tree) -> dict[str, float]:
    name = next((name for name in ("reward.json", "reward.txt") if f"/{name}" in logs), None)
    if name is None:
        raise ValueError("wrote neither reward.json nor reward.txt in /logs/verifier")
    content = logs[f"/{name}"].content if logs[f"/{name}"].kind == "file" else b""
    try:
        given = json.loads(content) if name == "reward.json" else {"reward": content}
        rewards = {key: float(value) for key, value in given.items()}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        rewards = {}
    if not rewards or not all(map(math.isfinite, rewards.values())):
        wanted = "an object of names and numbers" if name == "reward.json" else "a number"
        raise ValueError(f"wrote {content[:60].decode(errors='replace')!r} to {name}, not {wanted}")
    return rewards


def _tests(report: File | None) -> dict[str, bool]:
    """A report in CTRF, as pytest writes one. It is no reward, so a bad one is passed over."""
    try:
        tests = json.loads(report.content)["results"]["tests"] if report else []
        run = (test for test in tests if test["status"] != "skipped")
        return {str(test["name"]): test["status"] == "passed" for test in run}
    except (ValueError, TypeError, KeyError, RecursionError):
        return {}
