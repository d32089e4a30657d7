"""A judge's verdicts on episodes, and how well they agree with the real outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness_jax.chat import Completion, Feature, LanguageModel, Message, Sampling, stable_hash
from harness_jax.concurrency import map_concurrently
from harness_jax.credit.signals import JsonJudge, JudgePrompt, steps_for_judge
from harness_jax.errors import UnavailableError
from harness_jax.harness.report import excerpt
from harness_jax.logs import Log, Logs
from harness_jax.logs.transcripts import read_bool
from harness_jax.runs.journal import Journal
from harness_jax.stats import Interval, score_interval

_OUTCOME = JudgePrompt(
    "outcome",
    "An agent took these `steps` on a `task`, under these `rules`. Decide whether it has done "
    "the task, fully and correctly. Go by what it did and saw, and not by what it claims.",
    '{"reason": "what the observations show, and whether the task asks for that", '
    '"passed": true or false}',
)


@dataclass(frozen=True)
class Agreement:
    """How a judge's verdicts compare with the outcomes, over the episodes that have both."""

    both_pass: int
    both_fail: int
    false_passes: int  # The judge passed what failed.
    false_failures: int
    share: float
    interval: Interval
    kappa: float | None  # Cohen's. None if both only ever say the same one thing.


def agreement(logs: Sequence[Log]) -> Agreement | None:
    pairs = [(log.judged, log.passed) for log in logs if None not in (log.judged, log.passed)]
    if not pairs:
        return None
    cases = (True, True), (False, False), (True, False), (False, True)
    both, neither, lenient, strict = map(pairs.count, cases)
    by_chance = (both + lenient) * (both + strict) + (neither + lenient) * (neither + strict)
    share, chance = (both + neither) / len(pairs), by_chance / len(pairs) ** 2
    kappa = (share - chance) / (1 - chance) if chance < 1 else None
    interval = score_interval([judged == passed for judged, passed in pairs])
    return Agreement(both, neither, lenient, strict, share, interval, kappa)


async def with_verdicts(logs: Sequence[Log], judge: JsonJudge, chars: int) -> list[Log]:
    """The logs with this judge's verdicts, in place of any that they came with."""

    async def judged(log: Log) -> Log:
        try:
            return replace(log, judged=await judge_outcome(log, judge, chars))
        except UnavailableError:  # The command reports it, after the page.
            return replace(log, judged=None)

    return await map_concurrently(len(logs), judged, logs)


async def judge_outcome(log: Log, judge: JsonJudge, chars: int) -> bool | None:
    """Whether the judge takes it for a pass, or None if its reply cannot be read.

    The judge is shown no outcome, score, check or gold answer.
    """
    case = {
        "task": log.problem.instruction,
        "rules": excerpt(log.problem.system, chars),
        "steps": steps_for_judge(log.episode.steps, chars),
    }
    return await judge.ask(_OUTCOME, case, _passed, judge.context.key)


def _passed(reply: Any) -> bool:
    if not isinstance(reply, dict) or (passed := read_bool("passed", reply.get("passed"))) is None:
        raise ValueError('has no JSON object with "passed"')
    return passed


class JournalledJudge:
    """Pays for no reply twice, and after an outage asks nothing more."""

    def __init__(self, model: LanguageModel, identity: int, journal: Journal) -> None:
        self.name, self._model, self._identity, self._journal = model.name, model, identity, journal
        self._replies = {each["request"]: each["reply"] for each in journal.read("reply")}
        self.outage = ""

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        request = f"{stable_hash(self._identity, messages, vars(sampling)):016x}"
        if request not in self._replies:
            if self.outage:
                raise UnavailableError(self.outage)
            try:
                reply = await self._model.complete(messages, sampling)
            except UnavailableError as error:
                self.outage = str(error)
                raise
            self._replies[request] = vars(replace(reply, reasoning="", turn=None))
            self._journal.append("reply", request=request, reply=self._replies[request])
        return Completion(**self._replies[request])

    async def lacks(self) -> frozenset[Feature]:
        return await self._model.lacks()


def judge_calls(logs: Logs) -> int:
    """About how many calls a judge gets: for outcomes, for DRACO and for ABSeeker."""
    clued = sum(len(log.episode.steps) for log in logs.episodes if log.problem.gold)
    return 3 * len(logs.episodes) + 3 * len(logs.groups) + clued
