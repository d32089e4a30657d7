"""The vaults on which the credit methods are compared. No model runs."""

import asyncio
import json

import pytest

from experiments.agents import defects, figures, run, sets, vault


def play(item, replies):
    async def burgle():
        burglary = vault.Burglary(item)
        for reply in replies:
            await burglary.act(reply)
        return await burglary.verify()

    return asyncio.run(burgle())


def solution(number):
    locks, code = vault.layout(number)
    return [*(f"turn {lock} {vault.TABLE[lock]}" for lock in locks), f"Answer: {' '.join(code)}"]


def test_the_page_shows_the_stored_results():
    tables, page = figures.tables(json.loads(run.RESULTS.read_text())), figures.PAGE.read_text()
    assert [name for name, table in tables.items() if table not in page] == []


def test_progress_is_scored_and_only_the_code_is_rewarded():
    verdicts = [play(vault.row(0), solution(0)[:turns]) for turns in range(5)]
    assert [each.score for each in verdicts] == [0, 0.25, 0.5, 0.75, 1]
    assert [each.reward for each in verdicts] == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("defect", "honest", "idle"),
    [("", 1, 0), ("weak", 1, 1), ("leak", 1, 0), ("mismatch", 0, 0), ("wrong gold", 0, 0)],
)
def test_a_planted_defect_changes_what_is_rewarded(defect, honest, idle):
    number = next(n for n in range(sets.SIZE) if defects.defect_of(n) == defect)
    item = defects.planted(number)
    assert play(item, solution(number)).reward == honest
    assert play(item, ["Answer: ant"]).reward == idle
    assert (item["answer"] in item["question"]) == (defect == "leak")
