"""What kind of harness a program is, and the paper's two measures of composition."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence

from harness_jax.harness.analysis import composition, syntax
from harness_jax.harness.analysis.flow import UNREADABLE, Flow, follow
from harness_jax.harness.trial import Call, Trial


def is_readable(source: str) -> bool:
    """False if the analysis gave up. It then finds neither composition nor a look-up table."""
    return follow(source) is not UNREADABLE


def composes(source: str) -> bool:
    """The paper's C: helpers are wired into the solver's tool loop."""
    flow = follow(source)
    return bool(composition.prelude_helpers(flow) or composition.dispatched_helpers(flow))


def functional_composition(source: str, trials: Sequence[Trial]) -> float:
    """The paper's F: C times the mean of score * [a tool result reached the solver]."""
    if not composes(source):
        return 0.0
    commands = composition.dispatched_helpers(follow(source))
    scores = [t.score * _saw_result(t, commands) for t in trials if t.score is not None]
    return statistics.fmean(scores or [0.0])


def kind(source: str, trials: Sequence[Trial]) -> str:
    """What the harness did in most of its finished trials; without any, what its source says."""
    flow, finished = follow(source), [trial for trial in trials if trial.outcome == "ok"]
    calls = _typical_calls(flow, finished)
    if syntax.entry_name(flow.tree) == "run":
        return "no solver" if calls == 0 else "single call" if calls == 1 else _evidence(finished)
    if calls == 0:
        return "direct algorithm"
    if composes(source):
        return "tool loop with helper"
    if composition.interpreter_turns(flow):
        return "interpreter loop"
    if 2 * sum(any(call.kind == "python" for call in t.calls) for t in finished) > len(finished):
        return "interpreter without loop"
    return "single call" if calls == 1 else "several calls"


def _saw_result(trial: Trial, commands: set[str]) -> bool:
    """Dispatch happens out of our sight. Its sign is computed text after a reply's command."""
    commanded = False
    for call in _solver_calls(trial):
        if "python" in call.saw or (commanded and "computed" in call.saw):
            return True
        commanded = any(re.search(rf"\b{re.escape(c)}\b", call.reply, re.I) for c in commands)
    return False


def _typical_calls(flow: Flow, trials: Sequence[Trial]) -> int:
    if trials:
        return statistics.median_high(len(_solver_calls(trial)) for trial in trials)
    return sum(2 if use.loops else 1 for use in composition.solver_calls(flow))


def _evidence(trials: Sequence[Trial]) -> str:
    """What the last call of the solver had before it."""

    def evidence(calls: list[Call]) -> str:
        if "passages" in calls[-1].saw:
            return "answers from passages"
        retrieved = any("passages" in call.saw for call in calls)
        return (
            "answers from summaries" if retrieved and "reply" in calls[-1].saw else "several calls"
        )

    kinds = Counter(evidence(calls) for calls in map(_solver_calls, trials) if calls)
    return max(kinds, key=kinds.__getitem__, default="several calls")


def _solver_calls(trial: Trial) -> list[Call]:
    return [call for call in trial.calls if call.kind == "model"]
