"""The story of `adapt`: whether the harness got better, how, and at what cost."""

import json
from collections.abc import Iterator
from dataclasses import replace

from harness_jax.report import ledger
from harness_jax.report.batches import Batch, Comparison
from harness_jax.report.mistakes import mistakes
from harness_jax.report.rounds import Rounds
from harness_jax.report.snapshot import Snapshot
from harness_jax.report.story import Answer, Figure, Gain, Story, Table, count, movement, short_name
from harness_jax.runs.journal import Record


def story(run: Snapshot) -> Story:
    config, records, result = run.config, *_progress(run)
    rounds = Rounds(run, records) if records else None
    changed = bool(records) and records[0]["parent"] != records[-1]["kept"]
    heldout = _heldout(run.journal.last("heldout") if result else {}, changed)
    compared = [Comparison("Final against seed, held-out", *heldout)] if heldout[1:] else []
    batches = [*reversed(heldout), *(rounds.batches if rounds else ())]
    return Story(
        short_name(config["task"]),
        {
            "Solver": short_name(config["solver"]),
            "Proposer": short_name(config["proposer"]),
            "Grader": short_name(config.get("grader", "")),
            "Rounds": f"{len(records)} of {config['rounds']}",
            "Candidates a round": config["candidates"],
        },
        bool(result.get("stopped") or (result and len(records) >= config["rounds"])),
        _answer(result, heldout, compared, changed) if result else _so_far(rounds),
        warnings=list(_warnings(result)),
        change=rounds.change if rounds else None,
        charts=list(rounds.charts()) if rounds else (),
        fields=mistakes(heldout or _scoring(rounds)),
        lineages=[rounds.lineage] if rounds else (),
        comparisons=compared,
        batches=batches,
        cost=[*_paid(run, records), *([ledger.by_split(batches)] if batches else ())],
    )


def _progress(run: Snapshot) -> tuple[list[Record], Record]:
    """The rounds, and the result unless further rounds have outdated it."""
    rounds, stop = list(run.journal.read("round")), run.journal.last("stop")
    result = run.journal.last("result")
    current = result.get("rounds") == len(rounds)
    stopped = stop.get("rounds") == len(rounds) and (result.get("stopped") or not current)
    if stopped and stop["round"]:  # The budget cut this one short.
        rounds.append(stop["round"])
    if rounds and result.get("final", rounds[-1]["kept"]) != rounds[-1]["kept"]:
        current = False
    return rounds, result if current else {}


def _heldout(record: Record, changed: bool) -> list[Batch]:
    names = ("seed", "final") if changed else ("seed",)
    return [Batch(f"{n.title()}, held-out", "heldout", record[n]) for n in names if record]


def _scoring(rounds: Rounds | None) -> list[Batch]:
    ends = (rounds.seed, rounds.kept[-1]) if rounds else ()
    return [*dict.fromkeys(batch for end in ends for batch in end.batches if batch.split)]


def _answer(
    result: Record, heldout: list[Batch], compared: list[Comparison], changed: bool
) -> Answer:
    before, after = result["seed_heldout"], result["final_heldout"]
    questions = f"on {count(result['heldout_questions'], 'held-out question')}"
    low, high = result["final_heldout_interval"]
    figures = [
        Figure("Before", f"{before:.2f}", questions),
        Figure("After", f"{after:.2f}", f"95% interval {low:.2f} to {high:.2f}"),
    ]
    if not changed:
        verdict = "No revision beat the starting harness on the scoring questions."
        return Answer(f"The harness is unchanged, at {after:.2f}", verdict, figures=figures)
    low, high = result["gain_interval"]
    gain = Gain("Gain", after - before, low, high, result["heldout_questions"])
    figures.append(Figure("Gain", f"{gain.value:+z.2f}", "paired by question"))
    for each in compared:
        figures.append(Figure("Fixed / broken", f"{each.fixed:,} / {each.broken:,}", "questions"))
        calls, tokens = ([b.per_question(unit) for b in heldout] for unit in ("model", "tokens"))
        figures.append(
            Figure(
                "Calls for each question",
                " → ".join(f"{round(n, 1):g}" for n in calls),
                f"{' → '.join(f'{n:,.0f}' for n in tokens)} tokens",
            )
        )
    headline = f"The held-out score {movement(before, after)}"
    return Answer(headline, gain.verdict, gain.tone, figures, [gain])


def _so_far(rounds: Rounds | None) -> Answer:
    answer = Answer("No round has finished yet", "Held-out questions run after the last round.")
    if not rounds or (before := rounds.seed.score) is None:
        return answer
    after, questions = rounds.kept[-1].score or 0, "on the scoring questions"
    return replace(
        answer,
        headline=f"So far, the score {questions} {movement(before, after)}",
        verdict=f"They chose the harness, so they flatter it. {answer.verdict}",
        figures=[
            Figure("Seed", f"{before:.2f}", questions),
            Figure("Best so far", f"{after:.2f}", rounds.kept[-1].name),
        ],
    )


def _warnings(result: Record) -> Iterator[str]:
    if result.get("too_small"):
        yield "There are too few held-out questions to tell a modest gain from noise. Add rows."
    if stopped := result.get("stopped"):
        yield stopped
    if left_out := result.get("heldout_unaffordable"):
        yield f"The budget left out {count(left_out, 'held-out question')}."
    if lost := result.get("heldout_unavailable"):
        yield f"An outage cost {count(lost, 'held-out question')}. Run it again for them."
    if faults := result.get("heldout_grader_faults"):
        yield f"The grader failed on {count(faults, 'held-out answer')}, which score 0."
    if copied := result.get("copied_rows"):
        yield f"The harness holds text from {count(len(copied), 'row')}. Read it before sharing."
    if result.get("lookup_table"):
        yield "The harness looks answers up by their questions, which will not help on new ones."
    if (constant := result.get("constant")) and 0 < constant["score"] >= result["final_heldout"]:
        answer = f"“{constant['answer']:.60}”"
        yield f"Always answering {answer} would do as well or better: {constant['score']:.2f}."


def _paid(run: Snapshot, rounds: list[Record]) -> Iterator[Table]:
    try:
        spent = json.loads((run.path / "spent.json").read_bytes())
    except (OSError, ValueError):
        spent = rounds[-1].get("spent") if rounds else None
    if not spent:
        return
    units = ("calls", "cached", "prompt_tokens", "completion_tokens")
    roles = spent["roles"]
    rows = [
        ["Role", "Model", "Paid calls", "From the cache", "Prompt tokens", "Completion tokens"],
        *([k.title(), short_name(v["model"]), *(v[u] for u in units)] for k, v in roles.items()),
        ["Total", "", *(sum(each[unit] for each in roles.values()) for unit in units)],
    ]
    yield Table("Paid for", rows, f"In {ledger.duration(spent['seconds'])}, over all starts.", 2)
