"""An environment in which even random bytes sometimes win, and which offers every signal.

A reply steps forward if its bytes have an odd sum. Two steps reach the door.
"""

import contextlib

from harness_jax.agents import Observation, Offers, Problem, Rule, Verdict


class Walk:
    place = 0

    async def act(self, reply):
        if not sum(reply.encode()) % 2:
            return Observation("Stuck.", error=True, state="1" * self.place)
        self.place += 1
        return Observation(["A lamp.", "A door."][self.place - 1], reply, self.place == 2)

    async def verify(self):
        checks = {"lamp": self.place >= 1, "door": self.place == 2}
        return Verdict(self.place / 2, checks, reward=float(self.place == 2))


class Corridor:
    offers = Offers(
        **dict.fromkeys(("gold", "skills", "scores", "checks", "replay"), True),
        positive=("lamp", "door"),
        negative=("Stuck",),
        rules=(
            Rule("sees the lamp", "evidence", lambda _, steps: "lamp" in steps[-1].observation),
            Rule("is stuck", "invalidity", lambda _, steps: steps[-1].error),
        ),
    )

    async def problem(self, index):
        return pose(index % 100)

    async def heldout(self, count):
        return [pose(100 + number) for number in range(count)]

    @contextlib.asynccontextmanager
    async def open(self, problem):
        yield Walk()


def pose(number):
    return Problem(
        f"<b>hall</b> {number}", f"Walk {number:03}.", gold="lamp door", skills="Be odd."
    )
