"""The report of `train`: its curves, its cost, and what the policy wrote."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from harness_jax.episode import Episode, Step
from harness_jax.harness.report import excerpt
from harness_jax.report import data, tables
from harness_jax.report.data import (
    MAX_POINTS,
    Chart,
    ChartSeries,
    Conclusion,
    Figure,
    Gain,
    Lineage,
    ReportData,
    Transcript,
    count,
    movement,
    short_name,
)
from harness_jax.report.snapshot import MAX_TRIALS, Batch, LenientJournal, Snapshot, paired
from harness_jax.report.tables import ReportTable, confusion_tables, duration, trial_costs
from harness_jax.runs.journal import Record
from harness_jax.stats import best_validation, gain_interval, gain_p_value

_FEWEST_RECENT = 5  # Updates by which a run's health is judged.
_MOST_LISTED = 20
_MOST_ROWS = 500
_MOST_PERIODS = 10
_MOST_GROUPS = 100
_MOST_TRANSCRIPT_GROUPS = 8
_MOST_STEPS = 100
_MOST_CHARS = 2000
_ENDINGS = {"done": "", "turns": ", out of turns", "context": ", out of context"}

_Updates = Mapping[int, Mapping[str, float]]  # Each step's metrics, in order.

_CURVES = {  # Each chart's lines by metric. A name that ends in a slash stands for all under it.
    "Reward": {"reward": "Reward", "reward/": ""},
    "Loss": {"loss": "Loss"},
    "Score": {"reward/score": "Revisions", "parent_score": "Parents, on feedback questions"},
    "Episodes": {"score": "Score", "pass_rate": "Passed", "error_rate": "Steps with an error"},
    "Turns in an episode": {"turns": "Turns"},
    "Tokens in a retrospection": {"roft/median_tokens": "Median"},
    "Wasted samples": {
        "failed_edit_rate": "Failed edits",
        "cut_off_share": "Cut off",
        "equal_reward_share": "Equal rewards",
    },
    "Tokens in a response": {"response_tokens": "Tokens"},
    "Entropy and KL, in nats": {"entropy": "Entropy", "kl": "KL"},
    "Gradient norm": {"grad_norm": "Norm"},
    "Learning rate": {"learning_rate": "Rate"},
    "Seconds": {"time/": ""},
}
_SFT_FIGURES = {"loss": "Loss", "entropy": "Entropy"}
_FIGURES = {
    "reward": "Reward",
    "reward/score": "Score",
    "failed_edit_rate": "Failed edits",
    "pass_rate": "Passed",
    "turns": "Turns",
}
_COSTS = {
    "cost/responses": "Responses",
    "cost/prompt_tokens": "Prompt tokens",
    "tokens": "Tokens learnt from",
    "cost/trials": "Trials",
    "cost/model_calls": "Solver calls",
    "cost/tokens": "Solver tokens",
}


def read_report(run: Snapshot) -> ReportData:
    config, method = run.config, run.config.get("method", "sft")
    updates = {step: record["metrics"] for step, record in _by_step(run, "update").items()}
    evaluations = [*_by_step(run, "evaluation").values()]
    validations = [each for each in _by_step(run, "validation").values() if "score" in each]
    groups = {record["index"]: record for record in _sampled(run, "group")}
    lineages = [_lineage(run, record) for record in groups.values()]
    batches = [b for each in lineages for revision in each.revisions for b in revision.batches]
    splits = trial_costs(batches, "Trials on this page")
    spent = tables.totals([*updates.values()], [*evaluations, *validations])
    costs = [tables.training_costs_table(spent)] * (method != "sft")
    conclusion = _with_heldout(evaluations, _training_conclusion(updates, method))
    measured = {"Held-out problems": evaluations, "Validation tasks": validations}
    return ReportData(
        _title(run),
        _facts(run),
        _is_finished(run, updates),
        replace(conclusion, figures=[*_best_step(validations), *conclusion.figures]),
        problems=[*filter(None, [_stop_reason(run, updates)]), *_problems(updates, run, lineages)],
        warnings=list(_warnings(updates)),
        charts=[*_heldout_charts(measured), *_metric_charts(updates), *_fold_chart(run)],
        scores=[*_heldout_tables(evaluations)],
        fields=[*_confusions(groups, config)],
        lineages=lineages,
        transcripts=[t for r in _sampled(run, "episodes") for t in _best_and_worst(r, config)],
        batches=batches,
        cost=[*_work_by_update(updates), *splits, *costs * bool(updates)],
        limits=[*_limits(run, updates)],
    )


def _by_step(run: Snapshot, kind: str) -> dict[int, Record]:
    return dict(sorted({record["step"]: record for record in run.journal.read(kind)}.items()))


def _method(config: Record) -> str:
    method = config.get("method", "sft")
    return (config.get("credit", {}).get("method", method) if method == "grpo" else method).upper()


def _title(run: Snapshot) -> str:
    config = run.config
    if _method(config) == "SFT":
        return f"SFT on {short_name(config.get('examples', 'a fold'))}"
    on = data.task_names(config.get("tasks", ()))
    if ".py:" in config.get("environment", ""):
        on = config["environment"].rpartition(":")[2]
    return f"The solver's GRPO on {on}" if run.command == "solver" else f"{_method(config)} on {on}"


def _facts(run: Snapshot) -> dict[str, object]:
    config, samples = run.config, _method(run.config) != "SFT"
    environment = config.get("environment", "").rpartition("/")[2]
    revises = samples and config["solver"] and environment in ("", "workbench")
    return {
        "Proposer" if revises or not samples else "Policy": short_name(config.get("proposer", "")),
        "Environment": samples and environment,
        "Solver": revises and short_name(config["solver"]),
        "Reward": revises and short_name(config["reward"]),
        "Each update": samples
        and f"{count(config['contexts'], 'group')} of {config['group_size']}",
        "Epochs chosen by the folds": round(run.journal.last("epochs").get("chosen", 0), 2),
    }


def _is_finished(run: Snapshot, updates: _Updates) -> bool:
    """Whether it has ended. Epochs or a guard may end it early, and SFT then writes its adapter."""
    config, last = run.config, max(updates, default=0)
    if config.get("method") == "sft" and (config["sft"]["epochs"] or config["sft"]["folds"]):
        return (run.path / "adapter").exists()
    return last >= config.get("steps", 0) or bool(_stop_reason(run, updates))


def _stop_reason(run: Snapshot, updates: _Updates) -> str:
    """Why a guard stopped the run, unless it has gone on since."""
    stop = run.journal.last("stop")
    return stop["reason"] if stop and stop["step"] == max(updates, default=0) else ""


def _training_conclusion(updates: _Updates, method: str) -> Conclusion:
    if not updates:
        return Conclusion("No update has finished yet", "Curves appear after the first one.")
    steps, window = list(updates), max(len(updates) // 10, 1)
    ends = steps[:window], steps[-window:]
    means = {
        title: [fmean(updates[step][name] for step in end) for end in ends]
        for name, title in (_SFT_FIGURES if method == "sft" else _FIGURES).items()
        if all(name in metrics for metrics in updates.values())
    }
    note = f"first and last {count(window, 'update').removeprefix('1 ')}" if steps[1:] else ""
    figures = [
        Figure(title, " → ".join(_figure(title, x) for x in pair[: len(steps)]), note)
        for title, pair in means.items()
    ]
    figures.append(Figure("Updates", f"{steps[-1]:,}", f"in {_time(updates.values())}"))
    title, (before, after) = next(iter(means.items()))
    moved = movement(before, after) if steps[1:] else f"was {after:z.2f} in the first update"
    advice = "set agent.heldout" if "turns" in updates[steps[0]] else "run harness-jax evaluate"
    verdict = f"These are training figures. For a held-out gain, {advice}."
    return Conclusion(f"The {title.lower()} {moved}", verdict, figures=figures)


def _figure(title: str, value: float) -> str:
    return f"{value:.0%}" if title in ("Failed edits", "Passed") else f"{value:z.2f}"


def _problems(updates: _Updates, run: Snapshot, lineages: Sequence[Lineage]) -> Iterator[str]:
    """Sentences on what keeps the run from learning, judged by its latest updates."""
    recent = [*updates.values()][-max(len(updates) // 10, _FEWEST_RECENT) :]
    when = f"In the last {len(recent):,} updates" if len(recent) < len(updates) else "In this run"

    def mean(name: str) -> float | None:
        return fmean(values) if (values := [m[name] for m in recent if name in m]) else None

    def share(value: float, noun: str) -> str:
        return f"every {noun}" if value == 1 else f"{min(value, 0.99):.0%} of {noun}s"

    if (failed := mean("failed_edit_rate") or 0) > 0.5:
        newest = lineages[: len(recent) * run.config["contexts"]]
        cause = data.commonest_failure(r for each in newest for r in each.revisions)
        yield f"{when}, {share(failed, 'edit')} failed to apply or to load.{cause}"
    elif 0 in (mean("reward/score"), mean("score")):
        yield f"{when}, every attempt scored 0. The task may be too hard, or its grader wrong."
    if (cut := mean("cut_off_share") or 0) > 0.5:
        if mean("turns") is None:
            yield f"{when}, {share(cut, 'response')} reached the limit on tokens before finishing."
        else:
            yield f"{when}, {share(cut, 'episode')} ran out of turns or of context."
    equal = mean("equal_reward_share") or 0
    if equal >= 0.9 and _method(run.config) == "GRPO":  # Others do not learn from rewards alone.
        yield (
            f"{when}, {share(equal, 'group')} had equal rewards throughout. GRPO learns from "
            "differences within a group, so such a group leaves it nothing to learn from."
        )


def _warnings(updates: _Updates) -> Iterator[str]:
    if lost := round(sum(each.get("missing_rewards", 0) for each in updates.values())):
        yield f"Outages cost {count(lost, 'reward')}, which training left out."
    if faults := round(sum(each.get("grader_faults", 0) for each in updates.values())):
        yield f"The grader failed on {count(faults, 'answer')}, which score 0."


def _metric_charts(updates: _Updates) -> Iterator[Chart]:
    curves = defaultdict(list)
    for step, metrics in updates.items():
        for name, value in metrics.items():
            curves[name].append((step, value))
    drawn = 0
    for title, lines in _CURVES.items():
        series = [
            ChartSeries(label or name.removeprefix(key).capitalize(), points)
            for key, label in lines.items()
            for name, points in curves.items()
            if name == key or (key.endswith("/") and name.startswith(key))
        ]
        if series := [each for n, each in enumerate(series) if each not in series[:n]]:
            drawn += 1
            yield Chart(title, "Update", series, wide=drawn <= 2)


def _fold_chart(run: Snapshot) -> Iterator[Chart]:
    series = []
    for number in range(run.config.get("sft", {}).get("folds", 0)):
        records = LenientJournal(run.path / "folds" / str(number) / "journal").read("validation")
        if points := [(each["step"], each["loss"]) for each in records]:
            series.append(ChartSeries(f"Fold {number}", points))
    if series:
        yield Chart("Loss on each fold's unseen families", "Update", series)


def _work_by_update(updates: _Updates) -> Iterator[ReportTable]:
    """Costs by periods of updates. A column appears only if every update recorded it."""
    if not updates:
        return
    units = {k: title for k, title in _COSTS.items() if all(k in m for m in updates.values())}
    steps, length = list(updates), -(-len(updates) // _MOST_PERIODS)
    chunks = (steps[first : first + length] for first in range(0, len(steps), length))
    periods = {_period(chunk): chunk for chunk in chunks} | {"Total": steps}
    rows: list[list[str | int]] = [["Updates", *units.values(), "Time"]]
    for title, period in periods.items():
        metrics = [updates[step] for step in period]
        sums = (round(sum(each[name] for each in metrics)) for name in units)
        rows.append([title, *sums, _time(metrics)])
    yield ReportTable("Work by update", rows, "Time leaves out loading and restarts.")


def _time(updates: Iterable[Mapping[str, float]]) -> str:
    return duration(sum(x for m in updates for name, x in m.items() if name.startswith("time/")))


def _period(steps: Sequence[int]) -> str:
    return f"{steps[0]:,} to {steps[-1]:,}" if steps[1:] else f"{steps[0]:,}"


def _with_heldout(evaluations: Sequence[Record], training: Conclusion) -> Conclusion:
    """The conclusion with the held-out result as its headline, once there is one."""
    if len(evaluations) < 2 or not (pairs := _pairs(evaluations)):
        return training
    first, last = evaluations[0], evaluations[-1]
    before, after = ([each["score"] for each in side] for side in zip(*pairs, strict=True))
    value = (sum(after) - sum(before)) / len(pairs)
    p_value = gain_p_value(new - old for old, new in zip(before, after, strict=True))
    gain = Gain("Held-out gain", value, *gain_interval(before, after), len(pairs), p_value)
    solved = f"{first['solved']:.0%} → {last['solved']:.0%}"
    changes = f"{len(last['newly_solved']):,} newly, and {len(last['newly_lost']):,} lost"
    figure = Figure(f"Solved, of {count(len(pairs), 'held-out problem')}", solved, changes)
    headline = f"The held-out score {movement(first['score'], last['score'])}"
    return Conclusion(headline, gain.verdict, gain.tone, [figure, *training.figures], [gain])


def _best_step(validations: Sequence[Record]) -> Iterator[Figure]:
    if validations:
        first, best = validations[0], best_validation(validations)
        note = f"at best, after {count(best['step'], 'update')}: RUN#best"
        yield Figure("Validation", f"{first['score']:.2f} → {best['score']:.2f}", note)


def _heldout_charts(measured: Mapping[str, Sequence[Record]]) -> Iterator[Chart]:
    lines = {"score": "Score", "solved": "Share solved"}
    for title, records in measured.items():
        series = [
            ChartSeries(n, [(r["step"], r[key]) for r in records]) for key, n in lines.items()
        ]
        if records:
            yield Chart(title, "Update", series, wide=True)


def _heldout_tables(evaluations: Sequence[Record]) -> Iterator[ReportTable]:
    if not evaluations:
        return
    rows = []
    for each in evaluations:
        outages = sum(problem["score"] is None for problem in each["problems"])
        changes = len(each["newly_solved"]), len(each["newly_lost"]), outages
        rows.append([each["step"], f"{each['score']:.2f}", f"{each['solved']:.0%}", *changes])
    note = "Each is compared with the policy before any update."
    header = ["After update", "Score", "Solved", "Newly solved", "Newly lost", "Outages"]
    yield ReportTable("Held-out problems", [header, *rows], note)
    changed = []
    for old, new in _pairs(evaluations):
        if old["solved"] != new["solved"]:
            change = "Newly solved" if new["solved"] else "Newly lost"
            changed.append([new["name"], change, f"{old['score']:.2f}", f"{new['score']:.2f}"])
    if changed:
        title = f"Newly solved and newly lost, after update {evaluations[-1]['step']:,}"
        note = f"The first {_MOST_ROWS} of {len(changed):,}." * (len(changed) > _MOST_ROWS)
        header = ["Problem", "Change", "Score before", "Score after"]
        yield ReportTable(title, [header, *changed[:_MOST_ROWS]], note, labels=2)


def _pairs(evaluations: Sequence[Record]) -> list[tuple[Record, Record]]:
    """The problems that the first and last evaluations both scored. All have the same order."""
    pairs = zip(evaluations[0]["problems"], evaluations[-1]["problems"], strict=False)
    return [pair for pair in pairs if None not in (pair[0]["score"], pair[1]["score"])]


def progress_of(evaluations: Sequence[Record]) -> Record:
    """The first and the last held-out evaluation, as `train` reports them."""
    first, last = evaluations[0], evaluations[-1]
    return {
        "before": first["score"],
        "after": last["score"],
        "solved_before": first["solved"],
        "solved_after": last["solved"],
        "newly_solved": last["newly_solved"],
        "newly_lost": last["newly_lost"],
    }


def listed(names: Sequence[str]) -> str:
    """Some of the names on one line, for a terminal."""
    shown = "; ".join(" ".join(name.split()) for name in names[:_MOST_LISTED]) or "none"
    return shown + f"; and {len(names) - _MOST_LISTED:,} more" * (len(names) > _MOST_LISTED)


def _sample_size(run: Snapshot, kind: str) -> int:
    """How many groups the page shows, of revisions or of episodes."""
    total, config = len(run.journal.segments[kind]), run.config
    if kind == "episodes" or not total:
        return min(total, _MOST_TRANSCRIPT_GROUPS)
    trials = config["group_size"] * config["questions"]["scoring"] + config["questions"]["feedback"]
    return min(total, max(MAX_TRIALS // trials, 2), _MOST_GROUPS)


def _sampled(run: Snapshot, kind: str) -> list[Record]:
    """Some groups at even intervals, from the last back to the first."""
    segments, size = run.journal.segments[kind], _sample_size(run, kind)
    chosen = (segments[round((len(segments) - 1) * n / max(size - 1, 1))] for n in range(size))
    return sorted(run.journal.load(chosen), key=lambda record: -record["index"])


def _limits(run: Snapshot, updates: _Updates) -> Iterator[str]:
    segments = run.journal.segments
    if (shown := _sample_size(run, "group")) < len(segments["group"]):
        yield (
            f"Revisions and trials are those of {shown} of {len(segments['group']):,} groups, "
            "spread evenly over the run. Curves and costs cover them all."
        )
    if shown and (segments["pool_round"] or segments["pool_score"]):
        yield "The trials that stocked the pool of parents are neither shown nor counted."
    if shown := _sample_size(run, "episodes"):
        yield (
            f"Episodes are the best and the worst of {shown} of "
            f"{count(len(segments['episodes']), 'group')}, with up to {_MOST_STEPS} steps. Texts "
            f"of over {_MOST_CHARS:,} characters keep their two ends. `harness-jax inspect` reads "
            "them all."
        )
    if len(updates) > MAX_POINTS:
        yield f"Curves average neighbouring updates, down to {MAX_POINTS} points."


def _confusions(groups: Mapping[int, Record], config: Record) -> Iterator[ReportTable]:
    """For each of the user's own tasks, the mistakes of its first group and of its last."""
    by_task = defaultdict(list)
    for index in sorted(groups):
        if not groups[index]["task"].startswith("gym:"):
            by_task[groups[index]["task"]].append(index)
    for task, indices in by_task.items():
        ends = []
        for index in sorted({indices[0], indices[-1]}):
            trials = [trial for each in groups[index]["candidates"] for trial in each["trials"]]
            ends.append(Batch(f"Update {index // config['contexts'] + 1}", "scoring", trials))
        yield from confusion_tables(ends, short_name(task))


def _group_name(record: Record, config: Record) -> str:
    update, place = divmod(record["index"], config["contexts"])
    return f"Update {update + 1}, group {place + 1}"


def _lineage(run: Snapshot, record: Record) -> Lineage:
    group, parent = _group_name(record, run.config), record["parent"]
    feedback = Batch(f"{group}, feedback", "feedback", record["feedback"])
    batches = {
        n: Batch(f"{group}, response {n}", "scoring", each["trials"])
        for n, each in enumerate(record["candidates"], 1)
        if each["trials"]
    }
    baseline, against = _baseline(record, batches)
    nodes = [data.start_node("Parent, on feedback questions", run.harness(parent), feedback)]
    for n, candidate in enumerate(record["candidates"], 1):
        batch, reward = batches.get(n), record["rewards"][n - 1]
        facts = {
            "Reward": _reward(reward, record["terms"][n - 1]),
            "Tokens written": f"{len(record['token_ids'][n - 1]):,}",
        }
        if changes := paired(f"{group}, response {n} against {against}", baseline, batch):
            facts["Compared with"] = against
        node = data.revision_node(run, f"Response {n}", parent, candidate, [batch], changes, facts)
        nodes.append(replace(node, reward=reward))
    return Lineage(f"{group}: {short_name(record['task'])}", nodes)


def _baseline(record: Record, batches: dict[int, Batch]) -> tuple[Batch | None, str]:
    """What responses are compared with: the parent if one left it unchanged, or the median."""
    for n, batch in batches.items():
        if record["candidates"][n - 1]["harness"] == record["parent"]:
            return batch, "the parent"
    if not (ranked := sorted(batches, key=lambda n: batches[n].score or 0)):
        return None, ""
    median = ranked[(len(ranked) - 1) // 2]
    return batches[median], f"response {median}, the group's median"


def _reward(reward: float | None, terms: dict[str, float] | None) -> str:
    if reward is None or terms is None:
        return "lost to an outage"
    parts = ", ".join(f"{name} {value:z.2f}" for name, value in terms.items())
    return f"{reward:z.2f}" + f" ({parts})" * (len(terms) > 1)


def _best_and_worst(record: Record, config: Record) -> Iterator[Transcript]:
    redraw = f", redraw {record['redraw']}" if "redraw" in record else ""
    rewards = {n: reward for n, reward in enumerate(record["rewards"]) if reward is not None}
    ranked = sorted(rewards, key=lambda member: -rewards[member])
    for member in dict.fromkeys(ranked[:1] + ranked[-1:]):
        episode, problem = Episode.from_json(record["episodes"][member]), record["problem"]
        steps = [
            Step(_short(step.reply), "", _short(step.observation), _short(step.thought), step.error)
            for step in episode.steps[:_MOST_STEPS]
        ]
        yield Transcript(
            f"{_group_name(record, config)}{redraw}, attempt {member + 1}",
            f"Reward {rewards[member]:z.2f} in {count(len(episode.steps), 'turn')}"
            + _ENDINGS[episode.ending],
            _short(problem["name"]),
            _short(problem["instruction"]),
            steps,
            _short(episode.verdict.output) if episode.verdict else "",
        )


def _short(text: str) -> str:
    return excerpt(text, _MOST_CHARS)
