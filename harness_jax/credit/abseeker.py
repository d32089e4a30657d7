"""ABSeeker (arXiv 2608.05102): a judge scores steps against clues that lead to the gold answer."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from harness_jax.advantages import (
    Array,
    Numbers,
    Rows,
    discounted,
    group_advantages,
    sigmoid,
    z_across,
)
from harness_jax.chat import stable_hash
from harness_jax.concurrency import map_concurrently
from harness_jax.credit.base import Credit, CreditGroup, Credits, by_turn, succeeded
from harness_jax.credit.signals import (
    TEXT,
    JsonJudge,
    JudgePrompt,
    list_of,
    number_up_to,
    object_of,
    read_indices,
    read_list,
    steps_for_judge,
)

_VALUES = {
    "found": 0.8,
    "ruled_out": 0.4,
    "dismissed": -0.8,
    "ignored": -0.2,  # In the released form alone.
    "right_answer": 1.0,
    "wrong_answer": -1.0,
}
_MOST_ITEMS = 12  # Clues, or candidates that one step rules out.

_Events = dict[str, frozenset[object]]  # The clues or candidates of each kind of event in a step.


def step_score(events: Mapping[str, int]) -> float:
    """r = clip(1 + the values of a step's events, 0, 2), from the count of each."""
    return float(np.clip(1 + sum(_VALUES[name] * count for name, count in events.items()), 0, 2))


def abseeker(scores: Rows, discount: float) -> list[Array]:
    """The paper's form: A_it = sum_{k >= t} gamma^(k - t) z(r_ik), with z over all steps."""
    return [discounted(z, discount) for z in z_across(scores)]


def abseeker_released(rewards: Numbers, scores: Rows, discount: float) -> list[Array]:
    """The released code's form: the same sum, of (s z(r_i1), ..., s z(r_i,T-1), A_i).

        s = min(10, max(0.3, mean |A|) / (mean |z| + 1e-6))

    Args:
        scores: Of all steps but each episode's last.
    """
    outcomes, steps = group_advantages(rewards), z_across(scores)
    sizes = np.abs(np.concatenate(steps))
    scale = min(10, max(0.3, np.abs(outcomes).mean()) / (sizes.sum() / max(len(sizes), 1) + 1e-6))
    return [
        discounted(np.append(scale * z, a), discount) for a, z in zip(outcomes, steps, strict=True)
    ]


def sft_weights(scores: Numbers) -> Array:
    """w(r) = 2 sigmoid(2 (r - 1)), a step's weight in a likelihood loss."""
    return 2 * sigmoid(2 * (np.asarray(scores, float) - 1))


_CLUES = JudgePrompt(
    "clues",
    "You are given a `question` and its right `answer`. Work back from the answer, and list the "
    "clues that connect the two: the entities, facts and relations that someone must find in order "
    "to reach it. Each should be one thing that a single step could establish. Leave out what the "
    "question states outright.",
    '{"clues": [{"name": "...", "type": "entity, fact or relation", "description": "..."}]}',
)
_STEP = JudgePrompt(
    "step",
    "An agent is working on a `question`. You know the `answer` and the true `clues`, and it does "
    "not. Judge its one `step`, for which `earlier_steps` are only context. A clue is `found` if "
    "this step's observation states it, and no earlier one did. It is `dismissed` if the agent "
    "calls it wrong, and `ignored` if it was in view and the agent passed over it. A candidate is "
    "`ruled_out` if it is not the answer and the agent says so. Most steps do none of these, and "
    "all their lists are empty. Do not judge a final answer.",
    '{"said": "a short quotation from the reply of `step`", '
    '"saw": "a short quotation from the observation of `step`", "found": [clue numbers], '
    '"dismissed": [clue numbers], "ignored": [clue numbers], "ruled_out": [names]}',
)


async def by_abseeker(group: CreditGroup) -> Credits:
    """Has the judge work back from the answer to clues, and then name each step's events."""
    problem, episodes, context = group.problem, group.episodes, group.context
    assert context.judge
    judge = JsonJudge(context.judge, context.judge_sampling, context)
    form, discount = group.settings.abseeker.form, group.settings.abseeker.discount
    released = form == "released"  # It has the reward in the place of the last step's score.
    case: dict[str, Any] = {"question": problem.instruction, "answer": problem.gold}
    clues = await _find_clues(case, judge)
    case["clues"] = [{"number": n, **clue} for n, clue in enumerate(clues, 1)]
    some = list_of(number_up_to(len(clues)), len(clues))
    names = list_of(TEXT, _MOST_ITEMS)
    schema = object_of(
        said=TEXT, saw=TEXT, found=some, dismissed=some, ignored=some, ruled_out=names
    )

    async def examine(place: tuple[int, int]) -> _Events | None:
        i, t = place
        shown = steps_for_judge(episodes[i].steps[: t + 1], group.settings.excerpt_chars)
        for each in shown:
            del each["number"]  # A small judge takes it for a clue's.
        *earlier, step = shown
        return await judge.ask(
            _STEP,
            case | {"earlier_steps": earlier, "step": step},
            lambda reply: _read_events(reply, len(clues), problem.gold, released),
            (context.key, place),
            schema,
        )

    steps = [(i, t) for i, each in enumerate(episodes) for t in range(len(each.steps) - released)]
    examined = await map_concurrently(len(steps), examine, steps)
    if steps and all(events is None for events in examined):
        raise judge.unavailable("score for any step")
    scores: list[list[float]] = [[] for _ in episodes]
    known: list[set[object]] = [set() for _ in episodes]
    for (i, t), events in zip(steps, examined, strict=True):
        counts = {name: len(items) for name, items in (events or {}).items()}
        if events:  # A small judge goes on reporting a clue at each later step.
            counts["found"] = len(events["found"] - known[i])
            known[i] |= events["found"]
        answer = "right_answer" if succeeded(episodes[i]) else "wrong_answer"
        scores[i].append(step_score({**counts, answer: t == len(episodes[i].steps) - 1}))
    if form == "sft":
        return [[Credit(0.0, float(weight)) for weight in sft_weights(row)] for row in scores]
    if released:
        return by_turn(abseeker_released(group.rewards, scores, discount))
    return by_turn(abseeker(scores, discount))


async def _find_clues(case: dict[str, Any], judge: JsonJudge) -> list[dict[str, str]]:
    """The question's clues. Only the question seeds the request, so a resumed run gets the same."""
    key, known = stable_hash(case), judge.context.clues
    if key not in known:
        clue = object_of(name=TEXT, type=TEXT, description=TEXT)
        schema = object_of(clues=list_of(clue, _MOST_ITEMS, least=1))
        if not (clues := await judge.ask(_CLUES, case, _read_clues, key, schema)):
            raise judge.unavailable("clues")
        known.setdefault(key, clues)
    return known[key]


def _read_clues(reply: Any) -> list[dict[str, str]]:
    given = [{"name": c} if isinstance(c, str) else c for c in read_list(reply, "clues")]
    clues = [
        {name: str(clue.get(name) or "") for name in ("name", "type", "description")}
        for clue in given
        if isinstance(clue, dict) and (clue.get("name") or clue.get("description"))
    ]
    if not clues:
        raise ValueError("names no clue")
    return clues


def _read_events(reply: Any, clues: int, gold: str, released: bool) -> _Events:
    events: _Events = {"found": read_indices(read_list(reply, "found"), clues)}
    for name in ("dismissed", "ignored") if released else ("dismissed",):
        events[name] = read_indices(reply.get(name), clues)
    candidates = read_list(reply, "ruled_out") if reply.get("ruled_out") else []
    named = frozenset(str(each).casefold() for each in candidates if each)
    return events | {"ruled_out": named - {gold.casefold()}}
