"""ROFT: the policy explains its own attempts, and learns those explanations and nothing else.

attempt -> prompt -> K retrospections -> filters -> their likelihood -> adapter

The loss is L = -(1/T) sum log pi(y_j | h, y_<j), over the T target tokens of the whole batch.
"""

import asyncio
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self, TypeVar, get_args

from jax.sharding import Mesh

from harness_jax.agents.environment import Problem
from harness_jax.chat import Completion, Message, Sampling, stable_hash
from harness_jax.episode import Ending, Episode, Step, Turn, Verdict
from harness_jax.errors import BadRequestError, InputError
from harness_jax.learner.batches import Target
from harness_jax.learner.update import Learner
from harness_jax.models.decoder import Params
from harness_jax.models.tokenizer import Tokenizer
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import SAMPLING
from harness_jax.sampler.local import LocalModel
from harness_jax.settings import LearnerSettings, RoftSettings, Settings
from harness_jax.train.rollouts import RolloutGroup, RolloutSource
from harness_jax.train.targets import Algorithm
from harness_jax.train.trainer import Metrics, Trainer

Cuttable = TypeVar("Cuttable", str, list[int])

INSTRUCTION = """\
You are an engineer, and the record below is of your own attempt at a task. Write one short \
paragraph about it, in plain prose without lists. Pick one assumption or decision that made a \
difference. Say what in the record speaks for it or against it, and if it was wrong, what you \
should have done. End with the concrete signs by which you will know another case in which this \
lesson holds. An attempt that passed may still contain bad decisions, and one that failed may \
contain good ones. If the record is too thin to tell, say so, and name what you would try next. \
Do not restate the task, and do not announce your text as a reflection."""
MARKER = "\n[...]\n"
_ENDINGS: dict[Ending, str] = {
    "done": "You finished, or the environment ended the attempt.",
    "turns": "You ran out of turns.",
    "context": "You ran out of room in your context.",
}


def make_prompt(problem: Problem, episode: Episode, settings: RoftSettings) -> list[Message]:
    """The request for a retrospection. It shows no reward, and only the verifier's own output."""
    verdict = episode.verdict
    sections = {
        "Task": cut(problem.instruction, settings.task_chars),
        "Steps": trajectory(episode.steps, settings),
        "What you submitted": cut(verdict.artefact if verdict else "", settings.artefact_chars),
        "Verdict": _result(verdict),
        "Why it ended": _ENDINGS[episode.ending],
        "Test output": cut(_output(verdict), settings.output_chars),
    }
    if not settings.verdict:
        del sections["Verdict"], sections["Test output"]
    record = "\n\n".join(f"## {name}\n{text or '(none)'}" for name, text in sections.items())
    return [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": record}]


def cut(text: str, budget: int) -> str:
    """The text, with a marker in place of its middle if it has over `budget` characters."""
    return text if len(text) <= budget else MARKER.join(_ends(text, budget))


def trajectory(steps: Sequence[Step], settings: RoftSettings) -> str:
    """The steps as text. Each field is cut, then the whole. Headings and markers do not count."""
    whole, budget = "", settings.field_chars
    counted: list[int] = []  # The place in `whole` of each character that counts.
    for number, step in enumerate(steps, 1):
        fields = {"Thought": _thought(step), "Action": step.action, "Result": step.observation}
        for name, text in fields.items():
            if not text:
                continue
            parts = _ends(text, budget) if len(text) > budget else (text,)
            for lead, part in zip((f"\n{name} {number}: ", MARKER), parts, strict=False):
                whole += lead + part
                counted += range(len(whole) - len(part), len(whole))
    if len(counted) > settings.trajectory_chars:
        head, tail = _ends(counted, settings.trajectory_chars)
        whole = whole[: max(head, default=-1) + 1] + MARKER + whole[tail[0] :]
    return whole.removeprefix("\n")


def _ends(items: Cuttable, budget: int) -> tuple[Cuttable, Cuttable]:
    """The start and the end, which get two thirds and one third of the budget."""
    head = 2 * budget // 3
    return items[:head], items[head - budget :]


def _thought(step: Step) -> str:
    """A step's reasoning, and all of its reply but the action."""
    said = step.reply.rpartition(step.action)[::2] if step.action else [step.reply]
    return "\n".join(part.strip() for part in (step.thought, *said) if part.strip())


def _result(verdict: Verdict | None) -> str:
    if verdict is None:
        return "unknown"
    if verdict.score >= 1:
        return "passed"
    return f"failed, with a score of {verdict.score:.3g} out of 1" if verdict.score else "failed"


def _output(verdict: Verdict | None) -> str:
    if verdict is None:
        return ""
    checks = [f"{name}: {'passed' if held else 'failed'}" for name, held in verdict.checks.items()]
    return "\n".join([*checks, verdict.output]).strip()


Cause = Literal["length", "empty", "too_long", "failed"]
"""Why one is dropped: it reached `max_tokens`, was empty, exceeded `max_length` or was refused."""
_IDLE_OPENING = re.compile(r"\s*(<think>\s*</think>\s*)?")


@dataclass(frozen=True)
class Retrospection:
    """The policy's explanation of one of its attempts."""

    text: str  # Or why its prompt was refused.
    prompt_ids: tuple[int, ...] = ()
    target_ids: tuple[int, ...] = ()  # What is learnt. One that was dropped has none.
    completion_tokens: int = 0  # As sampled.
    dropped: Cause | Literal[""] = ""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Undoes `dataclasses.asdict`."""
        ids = {name: tuple(fields[name]) for name in ("prompt_ids", "target_ids")}
        return cls(**{**fields, **ids})


async def retrospect(
    policy: LocalModel, problem: Problem, episode: Episode, key: int, settings: Settings
) -> list[Retrospection]:
    """Samples one episode's retrospections, whether it passed or failed."""
    roft, thinking = settings.roft, settings.proposer_sampling.thinking
    prompt = make_prompt(problem, episode, roft)

    async def sample(number: int) -> Retrospection:
        seed = stable_hash(key, "retrospection", number)
        sampling = Sampling(roft.temperature, roft.max_tokens, thinking=thinking, key=seed)
        try:
            with SAMPLING:
                completion = await policy.complete(prompt, sampling)
        except BadRequestError as error:
            return Retrospection(str(error), dropped="failed")
        return filtered(completion, policy.tokenizer, roft.max_length)

    return await asyncio.gather(*map(sample, range(roft.retrospections)))


def filtered(completion: Completion, tokenizer: Tokenizer, max_length: int) -> Retrospection:
    """A sampled reply as a retrospection. It may be dropped for its length, never its quality."""
    assert completion.turn
    if tokenizer.end_of_turn is None:
        raise InputError("The proposer's tokenizer names no eos_token, so a reply could not end.")
    text, prompt_ids = completion.text.strip(), completion.turn.prompt_ids
    body = _stripped(completion.turn.token_ids[:-1], tokenizer)  # The last is what stopped it.
    target_ids = (*body, tokenizer.end_of_turn, *tokenizer.encode("\n"))
    dropped: Cause
    if completion.finish_reason == "length":
        dropped = "length"
    elif not text:
        dropped = "empty"
    elif len(prompt_ids) + len(target_ids) > max_length:
        dropped = "too_long"
    else:
        return Retrospection(text, prompt_ids, target_ids, completion.completion_tokens)
    return Retrospection(text, prompt_ids, (), completion.completion_tokens, dropped)


def _stripped(ids: tuple[int, ...], tokenizer: Tokenizer) -> tuple[int, ...]:
    """The ids without an empty thought at the start, or blanks and stop markers at either end.

    Only whole tokens go, so what is left is ids that were sampled.
    """
    opening = _IDLE_OPENING.match(tokenizer.decode(ids))
    assert opening
    ends = range(1, len(ids) + 1)
    idle = itertools.takewhile(lambda end: len(tokenizer.decode(ids[:end])) <= opening.end(), ends)
    ids = ids[max(idle, default=0) :]
    while ids and not tokenizer.decode(ids[-1:]).strip():
        ids = ids[:-1]
    return ids


def to_targets(retrospections: Iterable[Retrospection], settings: RoftSettings) -> list[Target]:
    """The kept retrospections as SFT targets. The scale weights the loss, so precedes clipping."""
    return [
        Target(Turn(each.prompt_ids, each.target_ids), likelihood=settings.gradient_scale)
        for each in retrospections
        if not each.dropped
    ]


def make_learner(params: Params, mesh: Mesh, settings: LearnerSettings) -> Learner:
    """ROFT's learner, which averages over tokens at temperature 1, however they were sampled."""
    return Learner(params, mesh, replace(settings, average="token"), temperature=1.0)


def batch_metrics(retrospections: Sequence[Retrospection], settings: RoftSettings) -> Metrics:
    """The metrics of one update's retrospections. If none was kept, the median is 0."""
    lengths = [len(each.target_ids) for each in retrospections if not each.dropped]
    causes = [each.dropped for each in retrospections]
    short = sum(length <= settings.short_tokens for length in lengths)
    return {
        "roft/targets": len(lengths),
        "roft/median_tokens": statistics.median(lengths or [0]),
        "roft/short_share": short / max(len(lengths), 1),
        **{f"roft/dropped_{cause}": causes.count(cause) for cause in get_args(Cause)},
    }


def collapse_reason(history: Sequence[Metrics], settings: RoftSettings) -> str:
    """Why training must stop, if the last updates' retrospections collapsed. Otherwise empty."""
    count = settings.guard_batches
    symptoms = [_symptom(batch, settings) for batch in history[-count:]]
    if len(symptoms) != count or not count or not all(symptoms):
        return ""
    return (
        f"ROFT stopped, since the retrospections collapsed in the last {count} of {len(history)} "
        f"updates. {symptoms[-1]}\nTo go on regardless, run it again with roft.guard_batches=0."
    )


def _symptom(batch: Metrics, settings: RoftSettings) -> str:
    median, short = batch["roft/median_tokens"], batch["roft/short_share"]
    if not batch["roft/targets"]:
        return (
            f"None was kept: {batch['roft/dropped_length']:g} reached roft.max_tokens, "
            f"{batch['roft/dropped_empty']:g} were empty, {batch['roft/dropped_too_long']:g} "
            f"exceeded roft.max_length, and {batch['roft/dropped_failed']:g} had a prompt that "
            "the model refused, as it does one that is too long for sampler.cache_tokens."
        )
    if median < settings.guard_median:
        return (
            f"The median has {median:g} tokens, and roft.guard_median is {settings.guard_median}."
        )
    if short > settings.guard_short_share:
        return (
            f"{short:.0%} have at most {settings.short_tokens} tokens, and "
            f"roft.guard_short_share is {settings.guard_short_share:g}."
        )
    return ""


class Roft(Algorithm[list[Retrospection]]):
    """ROFT as an algorithm of the RL loop. A group's credit is its episodes' retrospections."""

    phase = "retrospecting"

    def __init__(self, trainer: Trainer, rollouts: RolloutSource[Any], policy: LocalModel) -> None:
        super().__init__(trainer, rollouts)
        self._policy = policy

    async def compute_credit(
        self, problem: Problem, group: RolloutGroup, spent: Counter[str]
    ) -> list[Retrospection]:
        settings = self.settings
        key = stable_hash(settings.seed + settings.proposer_seed, "retrospection", group.id.number)
        sampling = (
            retrospect(self._policy, problem, episode, stable_hash(key, member), settings)
            for member, episode in enumerate(group.episodes)
            if episode.reward is not None
        )
        sampled = [each for several in await asyncio.gather(*sampling) for each in several]
        spent.update(
            retrospections=len(sampled),
            retrospection_tokens=sum(each.completion_tokens for each in sampled),
            retrospection_prompt_tokens=sum(len(each.prompt_ids) for each in sampled),
        )
        return sampled

    def make_targets(self, group: RolloutGroup, credit: list[Retrospection]) -> list[Target]:
        return to_targets(credit, self.settings.roft)

    def credit_to_json(self, credit: list[Retrospection]) -> Record:
        return {"retrospections": [*map(asdict, credit)]}

    def credit_from_json(self, fields: Record) -> list[Retrospection]:
        return [*map(Retrospection.from_json, fields["retrospections"])]

    def metrics(self, credits: Sequence[list[Retrospection]]) -> Metrics:
        return batch_metrics([each for credit in credits for each in credit], self.settings.roft)

    def stop_reason(self, history: Sequence[Metrics]) -> str:
        return collapse_reason(history, self.settings.roft)
