"""An environment of your own: `--environment=examples/guessing_game.py:GuessingGame`.

The policy finds a number by being told whether to go higher or lower. See docs/environments.md.
"""

import contextlib
import random
import re

from harness_jax.agents import Observation, Offers, Problem, Verdict

TRAINING = [number for number in range(1, 21) if number % 4]
HELD_OUT = [number for number in range(1, 21) if not number % 4]


class GuessingGame:
    offers = Offers(gold=True, replay=True, negative=("^Write one number",))

    async def problem(self, index):
        return pose(random.Random(index).choice(TRAINING))

    async def heldout(self, count):
        return [pose(secret) for secret in HELD_OUT[:count]]

    @contextlib.asynccontextmanager
    async def open(self, problem):
        yield Game(problem.item)


def pose(secret):
    instruction = "Guess my number, from 1 to 20."
    return Problem(f"secret {secret}", instruction, gold=str(secret), item=secret)


class Game:
    def __init__(self, secret):
        self.secret, self.guess = secret, None

    async def act(self, reply):
        if not (number := re.search(r"\d{1,9}", reply)):
            return Observation("Write one number.", error=True)
        self.guess = int(number[0])
        if self.guess == self.secret:
            return Observation("Right.", number[0], done=True)
        way = "Higher" if self.secret > self.guess else "Lower"
        return Observation(f"{way} than {self.guess}.", number[0])

    async def verify(self):
        return Verdict(float(self.guess == self.secret))
