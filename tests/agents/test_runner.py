"""The player, in an environment that adds up the numbers that it is told."""

import asyncio
import contextlib
import json

import pytest

from harness_jax.agents import Observation, Problem, Verdict
from harness_jax.agents.runner import EpisodeRunner
from harness_jax.chat import Completion, Sampling
from harness_jax.episode import Episode, Turn
from harness_jax.errors import BadRequestError, InputError, UnavailableError
from tests.harness.scripted import Script

PROBLEM = Problem("ten", "Reach 10.", system="Say numbers.", gold="secret", skills="secret")


class Adding:
    def __init__(self, reward=None):
        self.reward, self.verified, self.closed = reward, 0, 0

    @contextlib.asynccontextmanager
    async def open(self, problem):
        self.total = 0
        try:
            yield self
        finally:
            self.closed += 1

    async def act(self, reply):
        if reply == "outage":
            raise UnavailableError("down")
        self.total += int(reply)
        return Observation(str(self.total or ""), reply, done=self.total == 10)

    async def verify(self):
        self.verified += 1
        return Verdict(self.total / 10, reward=self.reward)


class Cramped(Script):
    async def complete(self, messages, sampling):
        if len(messages) > 4:
            raise BadRequestError("too long")
        return await super().complete(messages, sampling)


def play(policy, environment=None, turns=3, verify_turns=False, key=0, after=()):
    runner = EpisodeRunner(environment or Adding(), policy, Sampling(), turns, verify_turns)
    return asyncio.run(runner.rollout(PROBLEM, key, after))


def test_the_policy_reads_the_conversation_and_nothing_privileged():
    policy = Script("4", "6")
    episode = play(policy)
    assert (episode.ending, episode.reward, episode.passed) == ("done", 1, True)
    assert [(m["role"], m["content"]) for m in policy.calls[-1][0]] == [
        *(("system", "Say numbers."), ("user", "Reach 10."), ("assistant", "4"), ("user", "4"))
    ]


@pytest.mark.parametrize(("each", "scores"), [(False, [None, None, 0.3]), (True, [0.1, 0.2, 0.3])])
def test_running_out_of_turns_is_verified_no_more_often_than_asked(each, scores):
    environment = Adding()
    episode = play(Script("1"), environment, verify_turns=each)
    assert (episode.ending, environment.verified) == ("turns", 3 if each else 1)
    assert [step.verdict and step.verdict.score for step in episode.steps] == scores


def test_a_shaped_reward_of_zero_replaces_the_score():
    assert play(Script("10"), Adding(reward=0.0)).reward == 0


def test_an_empty_observation_is_not_taken_for_the_start():
    states = [step.state for step in play(Script("0", "2", "1")).steps]
    assert (states[0], states[2], len(set(states))) == ("", "2", 3)


def test_every_turn_has_its_own_luck_which_the_key_decides():
    def keys(key):
        play(policy := Script("1"), key=key)
        return [sampling.key for _, sampling in policy.calls]

    assert keys(1) == keys(1) and len({*keys(1), *keys(2)}) == 6


def test_a_branch_replays_its_history_and_holds_only_its_own_steps():
    history = play(Script("3")).steps[:2]
    (step,) = play(Script("4"), turns=1, after=history).steps
    assert (step.state, step.observation, step.verdict.score) == ("6", "10", 1)
    with pytest.raises(BadRequestError):
        play(Cramped("4"), after=history)


def test_a_full_context_ends_the_episode_with_a_verdict():
    episode = play(Cramped("2"))
    assert (episode.ending, len(episode.steps), episode.reward) == ("context", 2, 0.4)


def test_a_refused_first_prompt_is_wrong_input():
    class Refusing:
        async def complete(self, messages, sampling):
            raise BadRequestError("It has 9,000 tokens.")

    with pytest.raises(InputError, match=r"refuses ten\. It has 9,000"):
        play(Refusing())


def test_an_outage_is_no_score_and_closes_the_attempt():
    environment = Adding()
    with pytest.raises(UnavailableError):
        play(Script("1", "outage"), environment)
    assert (environment.closed, environment.verified) == (1, 0)


def test_an_episode_keeps_the_sampled_ids_and_survives_json():
    turn = Turn((1, 2), (3,), (-0.5,))
    episode = play(Script(Completion("5", "stop", 2, 1, "Half.", turn)))
    assert episode.turns == (turn, turn) and episode.steps[0].thought == "Half."
    assert Episode.from_json(json.loads(json.dumps(episode.to_json()))) == episode
