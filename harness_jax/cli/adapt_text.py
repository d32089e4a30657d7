"""What `adapt` tells a person: before it pays for anything, and at its end."""

from collections.abc import Iterator, Mapping

from harness_jax.adapt import caveats
from harness_jax.adapt.estimate import Estimate
from harness_jax.harness.report import excerpt
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings

_SEES = {
    "solver": "every question, and what the harness adds to it",
    "proposer": "the feedback rows, with their answers and traces",
    "judge": "every question that is graded, with its answers",
}
_VERDICTS = {
    "worse": ", so the starting harness did better",
    "noise": ", which is within noise",
    "no_better_than_constant": ", but no success: a constant answer does as well",
}


def who_sees(endpoints: Mapping[str, str], settings: Settings) -> str:
    sees = dict(_SEES)
    if settings.use_examples:
        sees["solver"] += ", such as feedback and scoring rows with their answers, as examples"
    if settings.revision.prompt == "full":
        sees["proposer"] += ", and the labels"
    lines = [
        f"Endpoint  The {role}, {name}, will see {sees[role]}." for role, name in endpoints.items()
    ]
    return "\n".join(lines) or "Endpoint  None will see the rows: every model is in this process."


def expected(estimate: Estimate) -> str:
    judge = f", {estimate.judge_calls:,} judge calls" if estimate.judge_calls else ""
    doubt = estimate.rehearsal_error and (
        "\n          It may be more: with stand-ins for the model and the tools, the harness ended "
        f"early, with {excerpt(estimate.rehearsal_error, 160)!r}."
    )
    return (
        f"Estimate  Up to {estimate.solver_calls:,} solver calls{judge} and "
        f"{estimate.proposer_calls:,} proposer calls, if revisions call as often as the start.\n"
        f"          About {estimate.prompt_tokens:,} tokens in and up to "
        f"{estimate.most_completion_tokens:,} out; the time of about "
        f"{estimate.replies_in_turn:,} replies in a row.{doubt}"
    )


def void(leak: Record) -> str:
    return f"Warning   {caveats.why_void(leak)}"


def outcome(result: Record, edit: str) -> str:
    lines = [
        edit or "No revision scored above the starting harness, so it is unchanged.\n",
        *_scores(result),
        *_costs(result),
        *_finalists(result),
        *(f"Note      {remark}" for remark in caveats.remarks(result)),
        *_warnings(result),
        f"Harness   {result['harness']}",
        f"Report    {result['report']}",
        f"Copied    {_copied(result)}",
    ]
    return "\n".join(lines)


def _scores(result: Record) -> Iterator[str]:
    def row(split: str) -> str:
        low, high = result[f"final_{split}_interval"]
        before, after = result[f"seed_{split}"], result[f"final_{split}"]
        return f"{before:.3f} -> {after:.3f} (95% interval {low:.2f} to {high:.2f})"

    if result["seed_scoring"] is not None:
        yield f"Scoring   {row('scoring')}, on the questions that chose it"
    if result["heldout_void"]:
        yield "Held-out  No score"
        return
    count, lost = result["heldout_questions"], result["heldout_unavailable"]
    part = f" of {count + lost} other questions: an outage cost the rest" if lost else ""
    yield f"Held-out  {row('heldout')}, on {count}{part or ' other questions'}"
    yield f"Gain      {_gain(result)}"
    if result["too_small"]:
        yield f"          The data is too small to tell: {count} held-out questions show little."
    yield (
        f"Strict    {result['seed_strict']:.3f} -> {result['final_strict']:.3f}, held-out, "
        "without partial credit"
    )
    if constant := result["constant"]:
        answer = excerpt(repr(constant["answer"]), 60)
        yield f"Constant  {constant['score']:.3f}, held-out, by always answering {answer}"
    if (no_model := result.get("baselines", {}).get("no_model")) is not None:
        yield f"No model  {no_model:.3f}, held-out, by a linear classifier of the labelled rows"
    if every := result.get("all_heldout"):
        yield f"All rows  {every['score']:.3f} on all {every['questions']:,} held-out rows"


def _finalists(result: Record) -> Iterator[str]:
    chosen = result.get("finalists", ())
    for place, each in enumerate(chosen if len(chosen) > 1 else ()):
        cost = f"{each['calls']:.2f} calls, {each['tokens']:,.0f} tokens"
        line = f"{each['score']:.2f} on {each['rows']:,} scoring rows, {cost}: {each['file']}"
        yield f"{'' if place else 'Finalists':10}{line}"


def _gain(result: Record) -> str:
    low, high = result["gain_interval"]
    if result["verdict"] == "noise" and not low <= 0 <= high:  # The interval would mislead.
        gain, p_value = result["final_heldout"] - result["seed_heldout"], result["gain_p_value"]
        return f"{gain:+.2f}, which is within noise: the exact paired test gives p = {p_value:.3f}"
    return f"{low:+.2f} to {high:+.2f} (95%, paired){_VERDICTS.get(result['verdict'], '')}"


def _costs(result: Record) -> Iterator[str]:
    if (before := result["seed_cost"]) and (after := result["final_cost"]):
        yield (
            f"Cost      {_calls(before['calls'])} -> {_calls(after['calls'])} calls and "
            f"{before['tokens']:,.0f} -> {after['tokens']:,.0f} tokens for each question"
        )
    if "spent" not in result:  # A run that an earlier version finished.
        return
    roles = result["spent"]["roles"]
    calls = ", ".join(f"{account['calls']:,} {role}" for role, account in roles.items())
    tokens = sum(each["prompt_tokens"] + each["completion_tokens"] for each in roles.values())
    yield f"Spent     {calls} calls; {tokens:,} tokens; {result['spent']['seconds']:,.0f} seconds"


def _calls(mean: float) -> str:
    return f"{mean:.2f}" if 0 < mean < 1 else f"{mean:.1f}"


def _warnings(result: Record) -> Iterator[str]:
    if result["stopped"]:
        yield f"Stopped   {result['stopped']}"
    if leak := result["heldout_void"]:
        yield void(leak)
    yield from (f"Warning   {caveat}" for caveat in caveats.caveats(result))


def _copied(result: Record) -> str:
    rows = result["copied_rows"]
    table = " It looks up some rows' answers in a table." if result["lookup_table"] else ""
    if not rows:
        return table.strip() or "No row text was found in the harness."
    return (
        f"Text of {caveats.copied(result)} is in the harness, such as {excerpt(rows[0], 80)!r}."
        f"{table} Read it before you share it."
    )
