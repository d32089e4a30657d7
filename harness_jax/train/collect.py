"""The teacher corpus for SFT, of revisions that passed every rule: reading it, and making it."""

import asyncio
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from etils import epath

from harness_jax.chat import LanguageModel, stable_hash
from harness_jax.concurrency import map_concurrently
from harness_jax.errors import InputError
from harness_jax.formats.records import parse_json
from harness_jax.formats.text import read_text
from harness_jax.harness import classify
from harness_jax.harness.runner import TrialRunner
from harness_jax.harness.trial import require_scores
from harness_jax.revise import recipes
from harness_jax.revise.prompt import Context
from harness_jax.revise.review import Review, objections, review
from harness_jax.revise.reviser import Proposal, Reviser
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import progress
from harness_jax.settings import CollectSettings
from harness_jax.tasks.task import StartingPoint

EXAMPLES = "examples.jsonl"

Parents = Mapping[str, Sequence[str]]
"""Harnesses to revise, by their task's name in the config."""

_MAX_BYTES = 1_000_000_000
_PARENT = '{"task": "gym:products", "harness": "def solve(model, question): ..."}'


def read_rows(name: str, form: str) -> Iterator[tuple[str, Any]]:
    """Each line's location and JSON. `form` is a sample line, for error messages."""
    path = epath.Path(name).expanduser()
    path = path / EXAMPLES if path.is_dir() else path
    if not path.exists():
        raise InputError(f"There is no {path}. Check the path, or make it with `collect`.")
    text = path.read_text() if "://" in name else read_text(Path(path), _MAX_BYTES)
    for line, row in parse_json(path, text, f"Each line is {form}."):
        yield f"{path}, line {line}", row


def read_parents(name: str, tasks: Sequence[str], field: str) -> Parents:
    """The harnesses for `tasks` in the corpus `name`, if any. `field` is its config field."""
    stored = defaultdict(list)
    for where, row in read_rows(name, _PARENT) if name else ():
        match row:
            case {"task": str(task), "harness": str(source)}:
                stored[task].append(source)
            case _:
                raise InputError(f"{where}: no `task` and `harness`.\nEach line is {_PARENT}.")
    parents = {task: stored[task] for task in tasks if task in stored}
    if name and not parents:
        raise InputError(
            f"{name} has no harness for any of `tasks`. It has: {', '.join(stored) or 'none'}. "
            f"Collect on these tasks, or leave {field} empty."
        )
    return parents


async def check_parents(
    parents: Parents, starts: Mapping[str, StartingPoint], runner: TrialRunner, field: str
) -> None:
    """Refuses a parent that does not load."""
    for task, sources in parents.items():
        for source in sources:
            if error := await runner.load_error(source, starts[task].task):
                raise InputError(f"A harness for {task} in {field} fails to load: {error}")


@dataclass(frozen=True)
class CorpusSummary:
    """What a corpus holds: counts of revisions, in all and by reason, kind and task."""

    accepted: int
    rejected: int
    reasons: dict[str, int]
    kinds: dict[str, int]
    tasks: dict[str, int]
    examples: str  # The file's path.


async def make_corpus(
    reviser: Reviser,
    judge: LanguageModel | None,
    starts: Mapping[str, StartingPoint],
    parents: Parents,
    folder: RunFolder,
) -> CorpusSummary:
    """Collects the contexts that the journal lacks. The reviser's proposer is the teacher."""
    settings, journal, hosts = reviser.settings, folder.journal, folder.hosts
    wanted = {(task, n): starts[task] for n in range(settings.collect.contexts) for task in starts}
    wanted |= {  # A further parent's number is its source's, so an edited file reruns no other.
        (task, ~(stable_hash(source) % 2**31)): StartingPoint(starts[task].task, source)
        for task in parents
        for source in parents[task]
    }
    done = {(record["task"], record["number"]) for record in journal.read("context")}
    left = hosts.deal([key for key in wanted if key not in done])
    completed = len(done.intersection(wanted))

    async def work(key: tuple[str, int]) -> None:
        task, number = key
        index = stable_hash("collect", task, number)
        hint = _hint(number, settings.collect)
        record = await _collect_context(reviser, judge, wanted[key], index, hint, folder)
        journal.append("context", task=task, number=number, **record)
        bar.advance()

    with progress("Contexts", total=completed + len(left), completed=completed) as bar:
        await map_concurrently(settings.at_once, work, left)
    hosts.barrier()
    return _write_corpus(folder)


def _hint(number: int, settings: CollectSettings) -> str:
    """The hint for a task's context, if it has one. Such contexts are spread evenly."""
    before, after = (math.ceil(n * settings.hint_share) for n in (number, number + 1))
    return settings.hint if after > before else ""


async def _collect_context(
    reviser: Reviser,
    judge: LanguageModel | None,
    start: StartingPoint,
    index: int,
    hint: str,
    folder: RunFolder,
) -> Record:
    """One context's record. A task's contexts differ in reports, and share scoring questions."""
    settings = start.entry.applied_to(reviser.settings)
    reviser = replace(reviser, settings=settings)
    context = await reviser.context(start.task, start.harness, index)
    proposals = await _ask_teacher(reviser, context, index, hint)
    said = [proposal.completion for proposal in proposals]
    parent, *candidates = await reviser.score(context, ["NO CHANGE", *said], 0)
    require_scores(trial for each in (parent, *candidates) for trial in each.trials)

    shown = start.task.sample("feedback", settings.questions.feedback, settings.seed, index)
    rejections = objections(parent, candidates, shown, context.feedback, settings.collect)
    passed = [member for member, reason in enumerate(rejections) if not reason]
    reviews: dict[int, Review] = {}
    if judge:
        used = {trial.question for trial in (*context.feedback, *parent.trials)}
        asked = (review(reviser, judge, start.task, candidates[m], used) for m in passed)
        reviews = dict(zip(passed, await asyncio.gather(*asked), strict=True))
        for member in passed:
            rejections[member] = reviews[member].objection
    ranked = sorted((m for m in passed if not rejections[m]), key=lambda m: -candidates[m].score)
    for member in ranked[settings.collect.keep :]:
        rejections[member] = "enough kept"

    return {
        "prompt": proposals[0].prompt,
        "parent_score": parent.score,
        "revisions": [
            candidate.record(folder)
            | {
                "reasoning": proposals[member].completion.reasoning,
                "kind": candidate.loads and classify.kind(candidate.source or "", candidate.trials),
                "objection": rejections[member],
                "review": asdict(reviews[member]) if member in reviews else None,
            }
            for member, candidate in enumerate(candidates)
        ],
    }


async def _ask_teacher(
    reviser: Reviser, context: Context, index: int, hint: str
) -> Sequence[Proposal]:
    settings = reviser.settings
    if settings.teacher == "scripted":
        examples = reviser.runner.examples(context.task) if settings.portfolio else None
        return recipes.scripted_proposals(replace(context, examples=examples), settings)
    return await reviser.propose(context, settings.collect.revisions, index, hint)


def _write_corpus(folder: RunFolder) -> CorpusSummary:
    """Writes the accepted revisions in a fixed order, and returns their counts."""
    rows, reasons = [], Counter[str]()
    for record in folder.journal.read("context"):
        reasons.update(each["objection"] for each in record["revisions"] if each["objection"])
        rows += [
            {
                "task": record["task"],
                "context": record["number"],
                "messages": [*record["prompt"], {"role": "assistant", "content": each["response"]}],
                "reasoning": each["reasoning"],
                "harness": folder.harness(each["harness"]),
                "kind": each["kind"],
                "score": each["score"],
                "parent_score": record["parent_score"],
            }
            for each in record["revisions"]
            if not each["objection"]
        ]
    rows.sort(key=lambda row: (row["task"], row["context"]))
    folder.write(EXAMPLES, "".join(f"{json.dumps(row)}\n" for row in rows))
    return CorpusSummary(
        accepted=len(rows),
        rejected=reasons.total(),
        reasons=dict(reasons.most_common()),
        kinds=dict(Counter(row["kind"] for row in rows).most_common()),
        tasks=dict(Counter(row["task"] for row in rows)),
        examples=str(folder.path / EXAMPLES),
    )
