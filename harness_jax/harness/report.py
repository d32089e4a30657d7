"""The execution report: what the proposer learns of how its parent harness did."""

from collections import Counter
from collections.abc import Sequence

from harness_jax.harness.trial import Call, Trial, mean_score
from harness_jax.settings import ReportSettings

_CALLS_AT_EACH_END = 2


def execution_report(trials: Sequence[Trial], settings: ReportSettings) -> str:
    """The score, the count of each outcome, and some failures. Our own faults are left out."""
    trials = [trial for trial in trials if trial.score is not None]
    counts = Counter(trial.outcome for trial in trials)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    summary = f"Score {mean_score(trials) or 0:.2f} on {len(trials)} questions ({outcomes})."
    return "\n\n".join(
        [summary, *(_failure(t, settings) for t in shown_failures(trials, settings))]
    )


def shown_failures(trials: Sequence[Trial], settings: ReportSettings) -> list[Trial]:
    """Takes the outcomes in turn, so that one crash is not hidden behind many wrong answers."""
    seen: Counter[str] = Counter()

    def turn(trial: Trial) -> int:
        seen[trial.outcome] += 1
        return seen[trial.outcome]

    failures = [trial for trial in trials if trial.score is not None and trial.score < 1]
    return sorted(failures, key=turn)[: settings.failures]


def excerpt(text: str, limit: int) -> str:
    """Keeps both ends: a reply's start shows its approach, and its end the answer."""
    if len(text) <= limit:
        return text
    return f"{text[: limit - limit // 2]} [...] {text[len(text) - limit // 2 :]}"


def _failure(trial: Trial, settings: ReportSettings) -> str:
    limit = settings.excerpt_chars
    calls = [_call(call, trial.question, limit) for call in trial.calls]
    if (skipped := len(calls) - 2 * _CALLS_AT_EACH_END) > 0:
        calls[_CALLS_AT_EACH_END:-_CALLS_AT_EACH_END] = [f"({skipped} more calls)"]
    lines = [f"Question: {excerpt(trial.question.strip(), settings.question_chars)}", *calls]
    if trial.answer is not None:
        lines.append(f"Returned: {excerpt(trial.answer, limit)!r}")
    if trial.detail:
        label = "Grader" if trial.outcome == "ok" else f"Failed ({trial.outcome})"
        lines.append(f"{label}: {excerpt(trial.detail, limit)}")
    if trial.expected is not None:
        lines.append(f"Expected: {excerpt(trial.expected, settings.question_chars)!r}")
    return "\n".join(lines)


def _call(call: Call, question: str, limit: int) -> str:
    request = excerpt(call.request.replace(question, "{question}", bool(question)), limit)
    cut_off = " (cut off at max_tokens)" if call.cut_off else ""
    return f"{call.kind}({request!r}) -> {excerpt(call.reply, limit)!r}{cut_off}"
