"""The only place that held-out questions reach, after every choice has been made."""

import asyncio
from collections.abc import Sequence

from harness_jax.adapt.findings import Pair
from harness_jax.adapt.reserve import seconds_left
from harness_jax.adapt.till import Cost, Till
from harness_jax.at_once import at_once
from harness_jax.chat import address
from harness_jax.harness.trial import refused_if_cut_off
from harness_jax.revise.reviser import Reviser
from harness_jax.runs.progress import progress
from harness_jax.tasks.task import Question, Start

_FIRST_PAIRS = 4  # Under a cap they go ahead, in case they cost far more than foreseen.


async def compare(
    reviser: Reviser,
    start: Start,
    final: str,
    questions: Sequence[Question],
    till: Till,
    cost: Cost,
) -> list[Pair]:
    """The pairs that ran before the budget ended, in order. All of them should cost `cost`."""
    pairs: dict[int, Pair] = {}

    async def run(place: int) -> None:
        asked = [questions[place]]
        (old,), (new,) = await at_once(
            2,
            lambda source: reviser.runner.trials(source, start.task, asked, address("heldout")),
            [start.harness, final],
        )
        if not till.refused or None not in (old.score, new.score):
            pairs[place] = refused_if_cut_off(old), refused_if_cut_off(new)
        bar.advance(2)

    till.reserve, till.refused = Cost(), ""
    waiting, each = list(range(len(questions))), Cost().plus(cost, 1 / len(questions))
    with progress("Held-out trials", total=2 * len(questions)) as bar:
        try:
            async with asyncio.timeout(seconds_left(till)):
                while waiting and not till.refused:
                    most = max(2 * len(pairs), _FIRST_PAIRS) if till.capped else len(waiting)
                    size = _safe_count(till.left, each, most)
                    await at_once(size, run, waiting[:size])
                    del waiting[:size]
        except TimeoutError:
            till.refused = "seconds"
    return [pair for _, pair in sorted(pairs.items())]


def _safe_count(left: Cost, each: Cost, most: int) -> int:
    """Half of what should fit, so that if the budget does run out, few pairs are left half done."""
    fits = [have / need for have, need in zip(left[:2], each[:2], strict=True) if need]
    return max(int(min([most, *(count / 2 for count in fits)])), 1)
