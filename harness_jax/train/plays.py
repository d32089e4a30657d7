"""An environment as a source of groups."""

import functools
from dataclasses import asdict, replace

from harness_jax.agents.environment import Problem
from harness_jax.agents.player import Player
from harness_jax.chat import address
from harness_jax.episode import Episode
from harness_jax.errors import UnavailableError
from harness_jax.harness.sharing import Shared
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.train.attempts import Attempts
from harness_jax.train.heldout import Outcome, Questions
from harness_jax.train.retrying import retried
from harness_jax.train.source import Place


class Plays(Attempts):
    def __init__(self, player: Player, folder: RunFolder, settings: Settings) -> None:
        super().__init__(folder, settings)
        self._player, self._seed = player, settings.seed + settings.proposer_seed
        self._problems = Shared[Problem](settings.contexts * (settings.resample + 1))

    async def problem_at(self, place: Place) -> Problem:
        """Making one may take trials, so a host makes only those that it plays, and once."""

        async def make() -> Problem:
            faults: list[str] = []
            problem = await retried(lambda: self._player.environment.problem(place.number), faults)
            if problem is None:
                raise UnavailableError(f"The environment could not set a problem: {faults[-1]}")
            return problem

        return await self._problems.get(place.number, make)

    async def play(self, problem: Problem, place: Place, member: int) -> Episode:
        return await self._player.play(problem, address(self._seed, "play", place.number, member))

    async def remarks(self, place: Place) -> Record:
        """Without a verdict on the start, `inspect` could not say what a first step did."""

        async def verify() -> Record:
            async with self._player.environment.open(await self.problem_at(place)) as attempt:
                return {"start_verdict": asdict(await attempt.verify())}

        return (self._settings.agent.verify_turns and await retried(verify, [])) or {}

    async def heldout(self, count: int) -> Questions:
        player = replace(self._player, verify_turns=False)

        async def attempt(number: int, problem: Problem) -> Outcome:
            episode = await player.play(problem, address(self._settings.seed, "heldout", number))
            return Outcome(episode, episode.passed)

        problems = enumerate(await player.environment.heldout(count))
        return [(each.name, functools.partial(attempt, n, each)) for n, each in problems]
