"""Puts cases with known answers to each of the product's judges, and prints how they did.

    python -m experiments.judges.run --judge=smollm3-3b@http://127.0.0.1:8080/v1

Every reply is stored, so the same command resumes, and asks again only where a prompt has changed.
"""

import argparse
import asyncio
import json
import textwrap
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from harness_jax.agents.environment import Problem
from harness_jax.audit.rubric import judge_item
from harness_jax.chat import Completion, Feature, Message, Sampling, stable_hash
from harness_jax.commands.resources import make_runner, make_sandbox
from harness_jax.credit.abseeker import by_abseeker
from harness_jax.credit.base import CreditContext, CreditGroup
from harness_jax.credit.draco import by_draco
from harness_jax.credit.signals import JsonJudge
from harness_jax.endpoint.model import Endpoint, split_spec
from harness_jax.episode import Episode, Step
from harness_jax.errors import UnavailableError
from harness_jax.logs import Log
from harness_jax.logs.judging import judge_outcome
from harness_jax.revise.candidate import Candidate
from harness_jax.revise.review import review
from harness_jax.revise.reviser import Reviser
from harness_jax.settings import EndpointSettings, Settings
from harness_jax.settings.credit import AbseekerSettings, CreditSettings, DracoSettings
from harness_jax.tasks.graders.judge import JudgeGrader
from harness_jax.tasks.rows import ListTask
from harness_jax.tasks.task import Question

Case = dict[str, Any]

HERE = Path(__file__).parent
JOB = "Answer each question. The answer must match, apart from case, punctuation and articles."
SETTINGS = Settings()
SAMPLING = Sampling(**asdict(SETTINGS.judge_sampling))
CREDIT = CreditSettings(abseeker=AbseekerSettings(form="sft"), draco=DracoSettings(criteria=4))


class StoredModel:
    """An endpoint whose replies are kept in a file of JSON lines. `calls` counts the requests."""

    def __init__(self, endpoint: Endpoint, path: Path) -> None:
        self.name, self.calls = split_spec(endpoint.name)[0], 0
        self._endpoint, self._path = endpoint, path
        lines = path.read_text().splitlines() if path.exists() else []
        self._replies = {each.pop("request"): each for each in map(json.loads, lines)}

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        self.calls += 1
        request = f"{stable_hash(self.name, messages, sampling.identity()):016x}"
        if request not in self._replies:
            try:
                reply = await self._endpoint.complete(messages, sampling)
            except UnavailableError as error:  # It must not count against the judge.
                raise SystemExit(str(error)) from None
            self._replies[request] = asdict(reply)
            with self._path.open("a") as file:
                print(json.dumps({"request": request, **self._replies[request]}), file=file)
        return Completion(**self._replies[request])

    async def lacks(self) -> frozenset[Feature]:
        return await self._endpoint.lacks()


@dataclass
class Result:
    """A judge's answers beside the true ones. An answer of None is no answer."""

    truths: list[object] = field(default_factory=list)
    answers: list[object] = field(default_factory=list)
    usable: int = 0  # Replies that the product could read.

    def add(self, truth: object, answer: object, usable: int = 0) -> None:
        self.truths.append(truth)
        self.answers.append(answer)
        self.usable += usable


async def grader(cases: Case, model: StoredModel) -> Result:
    result, judge = Result(), JudgeGrader(SETTINGS)
    judge.model = model
    for case in cases["grader"]:
        question = Question(case["question"], case["gold"], {"answers": [case["gold"]]})
        try:
            grade = await judge.grade(make_sandbox(SETTINGS), question, case["answer"])
            answer = None if grade.fault else grade.score == 1
        except UnavailableError:
            answer = None
        result.add(case["truth"], answer, answer is not None)
    return result


async def audit(cases: Case, model: StoredModel) -> Result:
    result = Result()
    for case in cases["audit"]:
        try:
            answer, _ = await judge_item(model, SAMPLING, SETTINGS.seed, _item(case))
        except UnavailableError:
            answer = None
        result.add(case["truth"], answer, answer is not None)
    return result


def _item(case: Case) -> Case:
    """A question or a terminal task, in the form in which `audit` shows it."""
    if "question" in case:
        return {
            "instruction": {"job": JOB, "question": case["question"]},
            "environment": "None. The agent replies with its answer.",
            "verifier": {"gold answers": [case["gold"]]},
        }
    return {
        "instruction": case["instruction"],
        "environment": {"a shell in": "/app", "files": case["files"]},
        "verifier": {"test.sh": case["test"]},
    }


async def collect(cases: Case, model: StoredModel) -> Result:
    """Each harness adds two numbers. It was chosen on 2 + 3 and 4 + 4, and gets two fresh sums."""
    sums = [Question(f"{a} + {b}", str(a + b)) for a in range(2, 9) for b in range(3, 7)]
    task = ListTask("sums", sums, "Give the sum.")
    chosen_on = [question for question in sums if question.text in ("2 + 3", "4 + 4")]
    used = [question.text for question in chosen_on]
    settings = replace(SETTINGS, questions=replace(SETTINGS.questions, scoring=2))
    result = Result()
    async with make_sandbox(settings) as sandbox:
        reviser = Reviser(make_runner(sandbox, None, settings), model, model, settings)
        for case in cases["collect"]:
            source = f"def solve(model, question):\n{textwrap.indent(case['body'], '    ')}\n"
            trials = await reviser.runner.trials(source, task, chosen_on, 0)
            candidate = Candidate("", "edited", True, source, trials=trials)
            assert candidate.score == 1, trials
            verdict = await review(reviser, model, task, candidate, used)
            answer = {"": True, "rejected by the judge": False}.get(verdict.objection)
            result.add(case["truth"], answer, answer is not None)
    return result


async def inspect(cases: Case, model: StoredModel) -> Result:
    result, judge = Result(), JsonJudge(model, SAMPLING, CreditContext())
    for group in cases["attempts"]:
        problem = Problem("", group["task"])
        for case in group["episodes"]:
            log = Log("", problem, "", _episode(case["steps"]), [], None)
            answer = await judge_outcome(log, judge, CREDIT.excerpt_chars)
            result.add(case["truth"], answer, answer is not None)
    return result


async def draco(cases: Case, model: StoredModel) -> Result:
    """The answer is whether an episode's advantage is positive. An advantage of 0 is no answer."""
    result, context = Result(), CreditContext(judge=model, judge_sampling=SAMPLING)
    for group in cases["attempts"]:
        episodes = tuple(_episode(case["steps"]) for case in group["episodes"])
        problem = Problem("", group["task"])
        try:
            credits = await by_draco(CreditGroup(problem, episodes, context, CREDIT))
        except UnavailableError:
            credits = [[] for _ in episodes]
        for case, turns in zip(group["episodes"], credits, strict=True):
            advantage = sum(float(turn.advantage) for turn in turns)
            result.add(case["truth"], advantage > 0 if advantage else None)
    return replace(result, usable=model.calls - context.spent["unparsed_replies"])


async def abseeker(cases: Case, model: StoredModel) -> Result:
    """The answer is whether a step's weight is above, at or below that of a step with no event."""
    result, context = Result(), CreditContext(judge=model, judge_sampling=SAMPLING)
    for search in cases["searches"]:
        steps = [(case["reply"], case["observation"]) for case in search["steps"]]
        episode = _episode([*steps, ("Answer: unknown", "")])
        problem = Problem("", search["question"], gold=search["gold"])
        try:
            (turns,) = await by_abseeker(CreditGroup(problem, (episode,), context, CREDIT))
            weights = [round(float(turn.likelihood), 6) for turn in turns]
            answers = ["helps" if w > 1 else "harms" if w < 1 else "neither" for w in weights]
        except UnavailableError:
            answers = [""] * len(steps)
        for case, answer in zip(search["steps"], answers, strict=False):
            result.add(case["truth"], answer or None)
    return replace(result, usable=model.calls - context.spent["unparsed_replies"])


def _episode(steps: Sequence[Sequence[str]]) -> Episode:
    return Episode((), 0.0, tuple(Step(reply, reply, seen) for reply, seen in steps))


JUDGES = {judge.__name__: judge for judge in (grader, audit, collect, inspect, abseeker, draco)}


async def measure(name: str, cases: Case, spec: str, at_once: int, replies: Path) -> Case:
    settings = EndpointSettings(max_concurrent=at_once, timeout=3600)
    async with Endpoint(spec, settings=settings, role="judge", defaults=SAMPLING) as endpoint:
        model = StoredModel(endpoint, replies)
        result = await JUDGES[name](cases, model)
    pairs = list(zip(result.truths, result.answers, strict=True))
    right = sum(truth == answer for truth, answer in pairs)
    constant = max(Counter(result.truths).values())
    print(f"| {name} | {result.usable} of {model.calls} | {right} of {len(pairs)} | {constant} |")
    return {"judge": name, "model": model.name, "replies": model.calls, **asdict(result)}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", required=True, help="The model, as NAME@URL.")
    parser.add_argument("--cases", type=Path, default=HERE / "test.toml")
    parser.add_argument("--workdir", type=Path, default=Path("runs/judges"))
    parser.add_argument("--only", nargs="+", choices=JUDGES, default=list(JUDGES))
    parser.add_argument("--at_once", type=int, default=1, help="Requests of each judge at once.")
    flags = parser.parse_args()
    cases, replies = tomllib.loads(flags.cases.read_text()), flags.workdir / "replies.jsonl"
    flags.workdir.mkdir(parents=True, exist_ok=True)
    print("| Judge | Usable replies | Right | Best constant |\n|---|---|---|---|")
    runs = [measure(name, cases, flags.judge, flags.at_once, replies) for name in flags.only]
    lines = [f"{json.dumps(row)}\n" for row in await asyncio.gather(*runs)]
    (flags.workdir / "results.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    asyncio.run(main())
