"""What `adapt` tells a person: before it pays for anything, and at its end."""

from collections.abc import Iterator, Mapping

from harness_jax.adapt.estimate import Estimate
from harness_jax.harness.report import excerpt
from harness_jax.runs.journal import Record

_SEES = {
    "solver": "every question, and what the harness adds to it",
    "proposer": "the feedback rows, with their answers and traces",
    "judge": "every question that is graded, with its answers",
}
_VERDICTS = {
    "better": "",
    "worse": ", so the starting harness did better",
    "noise": ", which is within noise",
    "unchanged": "",
}


def who_sees(endpoints: Mapping[str, str]) -> str:
    lines = [
        f"Endpoint  The {role}, {name}, will see {_SEES[role]}." for role, name in endpoints.items()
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


def outcome(result: Record, edit: str) -> str:
    lines = [
        edit or "No revision scored above the starting harness, so it is unchanged.\n",
        *_scores(result),
        *_costs(result),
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

    count, (low, high) = result["heldout_questions"], result["gain_interval"]
    if result["seed_scoring"] is not None:
        yield f"Scoring   {row('scoring')}, on the questions that chose it"
    yield f"Held-out  {row('heldout')}, on {count} other questions"
    yield f"Gain      {low:+.2f} to {high:+.2f} (95%, paired){_VERDICTS[result['verdict']]}"
    if result["too_small"]:
        yield f"          The data is too small to tell: {count} held-out questions show little."
    if constant := result.get("constant"):
        yield (
            f"Strict    {result['seed_strict']:.3f} -> {result['final_strict']:.3f}, held-out, "
            "without partial credit"
        )
        answer = excerpt(repr(constant["answer"]), 60)
        yield f"Constant  {constant['score']:.3f}, held-out, by always answering {answer}"


def _costs(result: Record) -> Iterator[str]:
    if "spent" not in result:  # A run that an earlier version finished.
        return
    before, after, roles = result["seed_cost"], result["final_cost"], result["spent"]["roles"]
    yield (
        f"Cost      {before['calls']:.1f} -> {after['calls']:.1f} calls and "
        f"{before['tokens']:,.0f} -> {after['tokens']:,.0f} tokens for each question"
    )
    calls = ", ".join(f"{account['calls']:,} {role}" for role, account in roles.items())
    tokens = sum(each["prompt_tokens"] + each["completion_tokens"] for each in roles.values())
    yield f"Spent     {calls} calls; {tokens:,} tokens; {result['spent']['seconds']:,.0f} seconds"


def _warnings(result: Record) -> Iterator[str]:
    if result["stopped"]:
        yield f"Stopped   {result['stopped']}"
    if cut := result.get("heldout_unaffordable"):
        yield f"Warning   The budget left out {cut} held-out questions. Raise it, and run it again."
    if lost := result["heldout_unavailable"]:
        yield f"Warning   An outage cost {lost} held-out questions. Run it again for them."
    if faults := result["heldout_grader_faults"]:
        yield f"Warning   The grader failed on {faults} held-out answers. `run` shows why."


def _copied(result: Record) -> str:
    rows = result["copied_rows"]
    table = " It looks up some rows' answers in a table." if result["lookup_table"] else ""
    if not rows:
        return table.strip() or "No row text was found in the harness."
    count = "1 row" if len(rows) == 1 else f"{len(rows)} rows"
    return (
        f"Text of {count} is in the harness, such as {excerpt(rows[0], 80)!r}.{table} "
        "Read it before you share it."
    )
