"""What the held-out comparison will cost, judged by the trials that have run."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness_jax.adapt.till import Cost, Till
from harness_jax.harness.trial import Trial

_MARGIN = 1.25  # Held-out questions may take more than those that have been seen.
_CLOSING_SECONDS = 1.0  # To store the result and write the report.


@dataclass
class Forecast:
    till: Till
    questions: int
    pace: float = 0.0  # Seconds for each call, with all else that trials do, as first measured.

    def measure(self, trials: Sequence[Trial], seconds: float) -> None:
        self.pace = self.pace or seconds / sum(max(trial.model_calls, 1) for trial in trials)

    def heldout(self, trials: Sequence[Trial]) -> Cost:
        """For the harness that made `trials`. Without any, it is taken to make one call."""
        counts = [trial.model_calls for trial in trials] or [1]
        calls = statistics.fmean(counts)
        tokens = statistics.fmean([trial.tokens for trial in trials] or [0])
        solver, judge = self._each_call("solver"), self._each_call("judge")
        one = Cost(
            min(max(counts), _MARGIN * calls),
            (tokens or calls * solver.tokens) + judge.tokens,
            max(self.pace * max(calls, 1), calls * solver.seconds + judge.seconds),
        )
        return Cost().plus(one, self.questions)

    def _each_call(self, role: str) -> Cost:
        account = self.till.accounts.get(role)
        if not (account and account.calls):
            return Cost()
        return Cost(1, account.tokens / account.calls, account.seconds / account.calls)


def with_margin(cost: Cost) -> Cost:
    return Cost(cost.calls, _MARGIN * cost.tokens, _MARGIN * cost.seconds + _CLOSING_SECONDS)


def seconds_left(till: Till) -> float | None:
    """For `asyncio.timeout`: until the reserve, or the time to close, is all that is left."""
    kept = max(till.reserve.seconds, min(_CLOSING_SECONDS, till.budget.seconds / 10))
    return till.left.seconds - kept if till.budget.seconds else None
