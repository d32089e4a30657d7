"""GEPA and `adapt` on the tutorial's tickets, with one solver, grader, split and budget.

    pip install gepa==0.1.4
    python experiments/compare_gepa.py --workdir=runs/gepa

Prints the table of docs/gepa.md, and writes every held-out answer to WORKDIR/compare_gepa.jsonl.
The same command resumes. After changing a flag, use a new workdir.
"""

import argparse
import asyncio
import contextlib
import io
import json
import shutil
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import gepa
from etils import epath

from harness_jax.adapt.cache import Cached, ReplyCache
from harness_jax.adapt.intervals import gain_interval
from harness_jax.chat import Completion, Feature, LanguageModel, Message, Sampling, address
from harness_jax.cli.adaptation import adapt_task
from harness_jax.cli.configs import read_settings
from harness_jax.cli.models import find_model, open_models
from harness_jax.cli.runners import make_runner, make_sandbox
from harness_jax.cli.trials import load_start
from harness_jax.harness.runner import Runner
from harness_jax.harness.trial import Trial, require_scores
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.tasks.task import Question, Split, Task

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TICKETS = Path(__file__).parents[1] / "examples" / "tickets"
INSTRUCTION = (  # That of the tutorial's harness.py.
    "Which team should handle this support ticket: account, billing, delivery, returns or "
    "technical?"
)
HARNESS = """\
def solve(model, question):
    return model({instruction!r} + "\\n\\n" + question).strip()
"""
ROLES = ("solver", "proposer")
ARMS = ("starter", "adapt", "gepa")
SEARCH_CALLS = 300
PROTOCOL = {  # Beside the quickstart config, whose short reports are those that `starter` learnt.
    "task": TICKETS / "tickets.csv",
    "harness": TICKETS / "harness.py",
    "table.question_columns": "ticket",
    "table.answer_columns": "team",
    "description": "Route a support ticket. Answer with the team's name alone.",
    "grader": "choice",
    "questions.scoring": 25,
    "questions.heldout": 80,
    "budget.calls": SEARCH_CALLS + 2 * 80,  # Ours includes the held-out comparison.
    "rounds": 5,
    "candidates": 4,
    "solver_sampling.max_tokens": 24,
    "sampler.max_batch": 8,
}


@dataclass
class Counted:
    """Counts what a model serves. The search ends when a held-out ticket is first sent."""

    model: LanguageModel
    heldout: Sequence[Question]
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def name(self) -> str:
        return self.model.name

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        reply = await self.model.complete(messages, sampling)
        sent = "".join(message["content"] for message in messages)
        if self.counts["heldout_calls"] or any(each.text in sent for each in self.heldout):
            self.counts["heldout_calls"] += 1
        else:
            self.counts.update(calls=1, cut_off=int(reply.finish_reason == "length"))
            self.counts.update(tokens_in=reply.prompt_tokens, tokens_out=reply.completion_tokens)
        return reply

    async def lacks(self) -> frozenset[Feature]:
        return await self.model.lacks()


@dataclass(frozen=True)
class PromptAdapter:
    """GEPA's view of the task. Its instruction runs in a harness, as our candidates do."""

    runner: Runner
    task: Task
    loop: asyncio.AbstractEventLoop
    propose_new_texts: None = None  # GEPA's own reflection prompt is used.

    async def trials(self, source: str, questions: Sequence[Question]) -> list[Trial]:
        trials = await self.runner.trials(source, self.task, questions, address("heldout"))
        require_scores(trials)
        return trials

    def evaluate(
        self, batch: list[Question], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        work = self.trials(HARNESS.format_map(candidate), batch)
        trials = asyncio.run_coroutine_threadsafe(work, self.loop).result()
        scores = [trial.score or 0.0 for trial in trials]
        return gepa.EvaluationBatch([trial.answer for trial in trials], scores, trials)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> Mapping[str, Sequence[Record]]:
        """In the form of GEPA's default adapter, with what our proposer is told of the task."""
        records = [
            {
                "Inputs": trial.question,
                "Generated Outputs": trial.answer,
                "Feedback": f"The response is {'correct' if trial.score else 'incorrect'}. The "
                f"correct answer is '{trial.expected}'. {trial.detail} {self.task.description}",
            }
            for trial in eval_batch.trajectories
        ]
        return {"instruction": records}


async def run_gepa(solver: Counted, proposer: Counted, settings: Settings) -> Record:
    start, loop, counts = load_start(settings), asyncio.get_running_loop(), settings.questions
    dearest_step = 2 * counts.feedback + counts.scoring

    def draw(split: Split, count: int) -> list[Question]:
        return start.task.draw(split, count, settings.seed)

    def reflect(prompt: Any) -> str:
        key = address(settings.seed, proposer.counts["calls"])
        sampling = Sampling(**asdict(settings.proposer_sampling), key=key)
        work = proposer.complete([{"role": "user", "content": prompt}], sampling)
        return asyncio.run_coroutine_threadsafe(work, loop).result().text

    def spent(gepa_state: Any) -> bool:
        """GEPA's own limit is checked between steps, so it can be overrun."""
        proposed = proposer.counts["calls"] >= settings.rounds * settings.candidates
        return proposed or solver.counts["calls"] + dearest_step > SEARCH_CALLS

    async with make_sandbox(settings) as sandbox:
        adapter: Any = PromptAdapter(make_runner(sandbox, solver, settings), start.task, loop)
        result: Any = await asyncio.to_thread(
            gepa.optimize,
            seed_candidate={"instruction": INSTRUCTION},
            trainset=draw("feedback", len(start.task.questions(None, settings.seed))),
            valset=draw("scoring", counts.scoring),
            adapter=adapter,
            reflection_lm=reflect,
            reflection_minibatch_size=counts.feedback,
            stop_callbacks=spent,
            max_metric_calls=10 * SEARCH_CALLS,  # Ends a run in which all is solved, for free.
            seed=settings.seed,
        )
        final = HARNESS.format_map(result.candidates[result.best_idx])
        before, after = [await adapter.trials(s, solver.heldout) for s in (start.harness, final)]
    scoring = result.val_aggregate_scores
    return {
        "harness": final,
        "scoring": [scoring[0], scoring[result.best_idx]],
        "seed": [*map(asdict, before)],
        "final": [*map(asdict, after)],
    }


async def run_adapt(solver: Counted, proposer: Counted, settings: Settings, run: Path) -> Record:
    shutil.rmtree(run, ignore_errors=True)  # Half a run would hide its calls from `Counted`.
    found = {"solver": solver, "proposer": proposer}
    with contextlib.redirect_stderr(io.StringIO()):  # It takes a wrapped endpoint for local.
        output = await adapt_task(replace(settings, proposer=proposer.name), str(run), found=found)
    *_, heldout = RunFolder.read(str(run)).journal.read("heldout")
    return {
        "harness": (run / "harness.py").read_text(),
        "scoring": [output.json["seed_scoring"], output.json["final_scoring"]],
        "seed": heldout["seed"],
        "final": heldout["final"],
    }


async def run_arms(settings: Settings, arms: Sequence[str], workdir: Path) -> None:
    """Replies are cached beneath the count, so an unfinished arm is replayed and counted whole."""
    heldout = load_start(settings).task.draw("heldout", settings.questions.heldout, settings.seed)
    found = {role: find_model(getattr(settings, role), role, settings) for role in ROLES}
    if "starter" in arms:
        found["starter"] = find_model("starter", "proposer", settings)
    cache = ReplyCache(epath.Path(workdir, "replies"))
    async with open_models(found, settings) as models:
        for arm in [arm for arm in arms if not (workdir / f"{arm}.json").exists()]:
            pair = models["solver"], models.get(arm, models["proposer"])
            solver, proposer = (Counted(Cached(m, cache, m.name), heldout) for m in pair)
            if arm == "gepa":
                result = await run_gepa(solver, proposer, settings)
            else:
                result = await run_adapt(solver, proposer, settings, workdir / f"run-{arm}")
            result |= {"solver": solver.counts, "proposer": proposer.counts}
            (workdir / f"{arm}.json").write_text(json.dumps(result))


def write_answers(results: Mapping[str, Record], path: Path) -> None:
    """A line for each arm, and then one for each held-out ticket."""
    kept = ("harness", "scoring", "solver", "proposer")
    lines = [{"arm": arm} | {key: each[key] for key in kept} for arm, each in results.items()]
    for trials in zip(*(columns := _columns(results)).values(), strict=True):
        answers = {name: [t["score"], t["answer"]] for name, t in zip(columns, trials, strict=True)}
        lines.append({"ticket": trials[0]["question"], "team": trials[0]["expected"]} | answers)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def print_table(results: Mapping[str, Record]) -> None:
    columns = _columns(results)
    scores = {name: [trial["score"] for trial in trials] for name, trials in columns.items()}
    teams = [trial["expected"] for trial in columns["start"]]
    scores["majority"] = [float(team == statistics.mode(teams)) for team in teams]
    baselines = [name for name in ("start", "majority", "gepa") if name in scores]
    print("| Arm | Held-out |", *(f"Gain over {name} |" for name in baselines))
    print("|---" * (2 + len(baselines)) + "|")
    for name, after in scores.items():
        gains = (
            "{:+.2f} to {:+.2f} |".format(*gain_interval(scores[other], after))
            if scores[other] != after
            else "|"
            for other in baselines
        )
        print(f"| {name} | {statistics.fmean(after):.3f} |", *gains)
    for arm, result in results.items():
        print(arm, *(f"{key} {json.dumps(result[key])}" for key in ("scoring", *ROLES)))


def _columns(results: Mapping[str, Record]) -> dict[str, list[Record]]:
    start = next(iter(results.values()))["seed"]
    return {"start": start} | {arm: result["final"] for arm, result in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--solver", default=SMALL, help="Any MODEL, such as NAME@URL.")
    parser.add_argument("--proposer", default=SMALL, help="It also reflects for GEPA.")
    parser.add_argument("--proposer_tokens", default=200, type=int)
    parser.add_argument("--arms", default=ARMS, choices=ARMS, nargs="+")
    asked = parser.parse_args()
    chosen = {role: getattr(asked, role) for role in ROLES}
    chosen["proposer_sampling.max_tokens"] = asked.proposer_tokens
    asyncio.run(run_arms(read_settings("quickstart", PROTOCOL | chosen), asked.arms, asked.workdir))
    results = {arm: json.loads((asked.workdir / f"{arm}.json").read_text()) for arm in asked.arms}
    write_answers(results, asked.workdir / "compare_gepa.jsonl")
    print_table(results)


if __name__ == "__main__":
    main()
