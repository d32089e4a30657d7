"""From a scored candidate to named terms, whose sum is its reward."""

import math
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path

from harness_jax.adapt.candidate import Candidate
from harness_jax.errors import InputError
from harness_jax.tasks.files import load_function

Reward = Callable[[Candidate], dict[str, float]]


def gym_reward(candidate: Candidate) -> dict[str, float]:
    """Eq. 6: the score, plus Eq. 8's credit for each stage of validity that it reached."""
    finished = [trial.outcome == "ok" for trial in candidate.trials]
    return {
        "score": candidate.score,
        "parses": 0.05 * candidate.parses,
        "loads": 0.10 * candidate.loads,
        "finishes": 0.15 * statistics.fmean(finished or [0]),
    }


_REWARDS: dict[str, Reward] = {"gym": gym_reward}


def load_reward(spec: str) -> Reward:
    """One of the paper's by name, or the user's trusted function as FILE.py:NAME."""
    if spec in _REWARDS:
        return _REWARDS[spec]
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"There is no reward {spec!r}. Use {', '.join(_REWARDS)} or FILE.py:NAME.")
    function = load_function(Path(file).expanduser(), f"{name}(candidate)")

    def reward(candidate: Candidate) -> dict[str, float]:
        try:
            value = function(candidate)
        except Exception as error:
            raise InputError(
                f"The reward {spec} raised {error!r} on a candidate with the status "
                f"{candidate.status!r}. Mend it, and run the same command to resume."
            ) from None
        terms = value if isinstance(value, Mapping) else {name: value}
        if not all(hasattr(x, "__float__") and math.isfinite(x) for x in terms.values()):
            raise InputError(f"The reward {spec} gave {value!r}. Return finite numbers.")
        return {str(term): float(number) for term, number in terms.items()}

    return reward
