import pytest

from harness_jax.agents.environment import Offers, Rule
from harness_jax.episode import Step
from harness_jax.errors import InputError
from harness_jax.signals.means import Means
from harness_jax.signals.rules import action_mask, feedback
from tests.credit.groups import assert_close, assert_rows, z
from tests.signals.scripted import OFFERS, advantages, climbed, credits, episode, ids, text_of


def test_patterns_give_a_sign_and_negative_ones_win():
    texts = ["You are higher.", "You are lower.", "higher, then lower", "Higher", ""]
    assert [feedback(text, OFFERS) for text in texts] == [1, -1, -1, 0, 0]


def test_efca_tells_equal_returns_apart_by_what_was_observed():
    group = [episode(1, "a>higher"), episode(1, "a>lower"), episode(1, "a>so")]
    assert_close([a for (a,) in advantages("efca", group, Means(OFFERS))], z([1.2, 0.8, 1]))


def test_efca_names_a_negative_reward():
    with pytest.raises(InputError, match="at least 0, and on climb an episode's reward is -1"):
        credits("efca", [episode(1, "a"), episode(-1, "a")], Means(OFFERS))


def test_trca_learns_from_a_group_of_failures():
    got = advantages("trca", climbed("up down", "wait wait"), Means(OFFERS))
    climb, *waits = z([1, 0, 0])  # Waiting leads back to the start, so three turns share it.
    assert_rows(got, [[climb, 0], waits])


def test_a_rule_sees_neither_the_future_nor_a_verdict():
    seen = []
    rule = Rule("spy", "evidence", lambda *arguments: seen.append(arguments))
    credits("trca", climbed("up up", "stop"), Means(Offers(rules=(rule,))))
    assert [[step.reply for step in steps] for _, steps in seen] == [["up"], ["up", "up"], ["stop"]]
    assert {(task, step.verdict) for task, steps in seen for step in steps} == {
        ("Reach the top.", None)
    }


def test_trca_trains_the_action_alone_unless_told_otherwise():
    group = [episode(1, Step("so: up", "up", "")), episode(0, "x")]
    means = Means(OFFERS, decode=text_of)
    assert credits("trca", group, means)[0][0].mask == [False] * 4 + [True] * 2
    assert credits("trca", group, means, actions_only=False)[0][0].mask is True


@pytest.mark.parametrize(
    ("tokens", "action", "mask"),
    [
        (b"I|'ll|\n|ls| -l|<end>", "ls -l", "000111"),
        (b"ls|?| Yes|:| ls|<end>", "ls", "000011"),  # The last mention, in a token with a space.
        (b"ls|\n|ls|\n|ls|<end>", "ls", "100000"),  # The first was executed.
        (b"lsof|?|\n|**|ls|**|\n|ls|<end>", "ls", "000010000"),
        (b"Run|(|ls|)| now|<end>", "ls", "001000"),
        (b"\xc3|\xa9| |\xc3|\xa9|t|.|<end>", "ét", "00011100"),  # Characters of two tokens.
        (b"no|thing|<end>", "", "111"),
        (b"no|thing|<end>", "absent", "111"),
    ],
)
def test_the_mask_covers_the_tokens_that_spell_the_action(tokens, action, mask):
    pieces = tokens.split(b"|")

    def decode(places):
        return b"".join(pieces[n] for n in places).decode(errors="replace").removesuffix("<end>")

    places = range(len(pieces))
    step = Step(decode(places), action, "")
    assert action_mask(places, step, decode) == [bit == "1" for bit in mask]


def test_an_action_that_was_only_thought_of_is_not_trained():
    step, text = Step("up", "up", "", thought="up"), "<think>\nup\n</think>\nup"
    assert action_mask(ids(text), step, text_of) == [False] * (len(text) - 2) + [True] * 2
