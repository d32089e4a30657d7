"""DRACO (arXiv 2609.04094): a rubric gives the reward, and the steps it cites get the credit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from harness_jax.advantages import Array, Numbers, Rows, group_advantages
from harness_jax.concurrency import map_concurrently
from harness_jax.credit.base import LEFT_OUT, CreditGroup, Credits, by_turn
from harness_jax.credit.signals import (
    TEXT,
    JsonJudge,
    JudgePrompt,
    Schema,
    list_of,
    number_up_to,
    object_of,
    read_indices,
    read_list,
    steps_for_judge,
)
from harness_jax.episode import Episode


@dataclass(frozen=True)
class Ruling:
    """A judge's verdict on one criterion that applies to an episode."""

    passed: bool
    steps: frozenset[int] = frozenset()  # Those that it cites.


def draco(rulings: Sequence[Mapping[int, Ruling]], tokens: Rows) -> list[Array]:
    """A_i = z(R_i), with R_i = (passes - fails) / (passes + fails), spread over the steps.

    Criteria that no episode fails are dropped. A step weighs Q if A_i >= 0, and otherwise 1 - Q.
    If an episode's rulings are unanimous, or cite nothing, each of its steps gets A_i.

    Args:
        rulings: For each episode, by criterion.
        tokens: The length of each step.
    """
    failed = {name for each in rulings for name, ruling in each.items() if not ruling.passed}
    kept = [[ruling for name, ruling in each.items() if name in failed] for each in rulings]
    rewards = [sum(2 * r.passed - 1 for r in each) / max(len(each), 1) for each in kept]
    advantages = []
    for a, each, lengths in zip(group_advantages(rewards), kept, tokens, strict=True):
        weights = np.zeros(len(lengths))
        if len({ruling.passed for ruling in each}) > 1 and any(ruling.steps for ruling in each):
            q = quality(each, len(lengths))
            weights = q if a >= 0 else 1 - q
        advantages.append(spread(a, weights, lengths))
    return advantages


def quality(rulings: Sequence[Ruling], steps: int) -> Array:
    """Q, the share of passes among the rulings that cite a step. An uncited step gets the mean."""
    citing = [[r.passed for r in rulings if step in r.steps] for step in range(steps)]
    shares = np.array([np.mean(passes) if passes else np.nan for passes in citing])
    return np.where(np.isnan(shares), np.nanmean(shares), shares)


def spread(advantage: float, weights: Numbers, tokens: Numbers) -> Array:
    """a_t = A_i N w_t / (n_t sum w) on each of step t's n_t tokens, or A_i if sum w = 0."""
    w, n = np.asarray(weights, float), np.asarray(tokens, float)
    return advantage * n.sum() * w / (n * w.sum()) if w.any() else np.full(len(n), advantage)


_CRITERIA = JudgePrompt(
    "criteria",
    "Write a rubric for an agent's work on a `task`, with no more criteria than `most`. Each is "
    "one sentence on one thing that good work does, and can be marked as passed or failed from "
    "the agent's steps alone. If you are shown the `steps` of an attempt, it may be a bad one. Do "
    "not describe it: say what any attempt must do, or must avoid, to get the task right.",
    '{"criteria": ["..."]}',
)
_MERGE = JudgePrompt(
    "merge",
    "Merge these `criteria` for a `task` into one rubric, with no more of them than `most`. Remove "
    "duplicates, and rewrite those that overlap, so that no mistake would fail two. Keep those "
    "that matter most to the task.",
    '{"criteria": ["..."]}',
)
_VERDICTS = JudgePrompt(
    "verdicts",
    "Mark an agent's `steps` on a `task` against every one of the `criteria`, as PASS, FAIL, or NA "
    "if it does not apply. Go by what the agent did and saw, and not by what it claims. Cite by "
    "number the steps that decide each verdict.",
    '{"verdicts": [{"criterion": number, "reason": "what it asks, and what was observed, in a few '
    'words", "verdict": "PASS, FAIL or NA", "steps": [numbers]}]}',
)
_SELF_VOTES = 3
_PASSED = {"PASS": True, "PASSED": True, "FAIL": False, "FAILED": False}
_INAPPLICABLE = ("NA", "NOTAPPLICABLE")


async def by_draco(group: CreditGroup) -> Credits:
    """Has the judge write a rubric for the group, and mark each episode against it."""
    episodes, context, settings = group.episodes, group.context, group.settings
    own = settings.draco
    model = context.player.policy if own.self_judge and context.player else context.judge
    assert model
    judge = JsonJudge(model, replace(context.judge_sampling, temperature=own.temperature), context)
    attempts = [steps_for_judge(episode.steps, settings.excerpt_chars) for episode in episodes]
    rubric = await _rubric(group.problem.instruction, attempts, own.criteria, judge)
    criteria = [{"number": n, "text": text} for n, text in enumerate(rubric, 1)]

    async def vote(ballot: tuple[int, int]) -> dict[int, Ruling] | None:
        steps = attempts[ballot[0]]
        return await judge.ask(
            _VERDICTS,
            {"task": group.problem.instruction, "criteria": criteria, "steps": steps},
            lambda reply: _rulings(reply, len(rubric), len(steps)),
            (context.key, ballot),
            _verdicts_schema(len(rubric), len(steps)),
        )

    count = _SELF_VOTES if own.self_judge else 1
    ballots = [(i, n) for i in range(len(episodes)) for n in range(count)]
    cast = await map_concurrently(len(ballots), vote, ballots)
    rulings = {}
    for i in range(len(episodes)):
        votes = [each for each in cast[i * count : (i + 1) * count] if each is not None]
        if len(votes) == count:
            rulings[i] = combine_votes(votes)
    if not rulings:
        raise judge.unavailable("verdicts on any episode")
    advantages = draco(list(rulings.values()), [_lengths(episodes[i]) for i in rulings])
    credits = dict(zip(rulings, by_turn(advantages), strict=True))
    return [credits.get(i, [LEFT_OUT] * len(each.steps)) for i, each in enumerate(episodes)]


def combine_votes(votes: Sequence[Mapping[int, Ruling]]) -> dict[int, Ruling]:
    """One episode's rulings. A criterion fails if any vote fails it, and passes if all pass it."""
    rulings = {}
    for criterion in sorted({criterion for vote in votes for criterion in vote}):
        given = [vote[criterion] for vote in votes if criterion in vote]
        failed = [ruling for ruling in given if not ruling.passed]
        if failed or len(given) == len(votes):
            cited = frozenset(step for ruling in failed or given for step in ruling.steps)
            rulings[criterion] = Ruling(not failed, cited)
    return rulings


async def _rubric(task: str, attempts: Sequence[object], most: int, judge: JsonJudge) -> list[str]:
    """Criteria from the task alone and from each attempt, merged.

    Each draft's first criterion comes before any second one, since a small judge merges a list by
    keeping its start.
    """
    case = {"task": task, "most": most}
    cases = [case, *(case | {"steps": steps} for steps in attempts)]
    key, schema = judge.context.key, object_of(criteria=list_of(TEXT, most, least=1))

    async def propose(n: int) -> list[str] | None:
        return await judge.ask(_CRITERIA, cases[n], _criteria, (key, n), schema)

    drafts = await map_concurrently(len(cases), propose, range(len(cases)))
    by_rank = zip_longest(*(draft[:most] for draft in drafts if draft), fillvalue="")
    proposed = _distinct([text for rank in by_rank for text in rank])
    if not proposed:
        raise judge.unavailable("criteria")
    merged = await judge.ask(_MERGE, case | {"criteria": proposed}, _criteria, key, schema)
    return (merged or proposed)[:most]


def _criteria(reply: Any) -> list[str]:
    texts = [each.strip() for each in read_list(reply, "criteria") if isinstance(each, str)]
    if not any(texts):
        raise ValueError("has no criterion that is a string")
    return _distinct(texts)


def _distinct(texts: Sequence[str]) -> list[str]:
    return list({" ".join(text.casefold().split()): text for text in texts if text}.values())


def _verdicts_schema(criteria: int, steps: int) -> Schema:
    verdict = object_of(
        criterion=number_up_to(criteria),
        reason=TEXT,
        verdict={**TEXT, "enum": ["PASS", "FAIL", "NA"]},
        steps=list_of(number_up_to(steps), steps),
    )
    return object_of(verdicts=list_of(verdict, criteria, least=criteria))


def _rulings(reply: Any, criteria: int, steps: int) -> dict[int, Ruling]:
    """The rulings in a reply. Skipping a criterion would change the reward, so it is refused."""
    rulings, marked = {}, set()
    for each in read_list(reply, "verdicts"):
        if not isinstance(each, dict):
            continue
        word = "".join(filter(str.isalpha, str(each.get("verdict")))).upper()
        for criterion in read_indices(each.get("criterion"), criteria):
            if word in _PASSED:
                rulings[criterion] = Ruling(_PASSED[word], read_indices(each.get("steps"), steps))
            if word in _PASSED or word in _INAPPLICABLE:
                marked.add(criterion)
    if len(marked) < criteria:
        raise ValueError("does not mark every criterion as PASS, FAIL or NA")
    return rulings


def _lengths(episode: Episode) -> list[int]:
    """Each step's length in tokens, or in words for a transcript."""
    tokens = [len(turn.token_ids) for turn in episode.turns]
    return [max(n, 1) for n in tokens or [len(step.reply.split()) for step in episode.steps]]
