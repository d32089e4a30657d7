"""A task family of your own: making change with odd coins. Use it as `--task=examples/task.py`."""

import random

DESCRIPTION = "Pay an amount with the fewest coins. The answer is the coins, like 7 + 7 + 1."


def questions(seed, n):
    """The same seed must give the same items. A harness sees only an item's `question`."""
    rng = random.Random(seed)
    for _ in range(n):
        coins, amount = [1, *sorted(rng.sample(range(2, 30), 3))], rng.randrange(30, 100)
        best = fewest(coins, amount)
        yield {
            "question": f"Coins are worth {coins}. Pay {amount} with as few as possible, "
            "and reply with their sum written out, like 7 + 7 + 1.",
            "answer": " + ".join(map(str, best)),  # Shown to the proposer beside a failure.
            "coins": coins,
            "best": best,
        }


def grade(answer, item):
    """A score in [0, 1], with feedback for the proposer. This runs in the sandbox."""
    worth = {str(coin): coin for coin in item["coins"]}
    paid = [worth.get(part.strip()) for part in answer.split("+")]
    if None in paid:
        return 0, "Reply with only the given coins, joined by +."
    if sum(paid) != sum(item["best"]):
        return 0, f"Those coins add up to {sum(paid)}."
    if len(paid) > len(item["best"]):
        return 0.5, f"That takes {len(paid)} coins, and {len(item['best'])} are enough."
    return 1


def fewest(coins, amount):
    ways = [[]]  # The best way to pay each amount so far.
    for total in range(1, amount + 1):
        ways.append(min(([coin, *ways[total - coin]] for coin in coins if coin <= total), key=len))
    return ways[amount]
