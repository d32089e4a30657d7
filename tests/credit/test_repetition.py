from hypothesis import strategies as st

from harness_jax.credit.repetition import jaccard, repeats, repetition_penalty
from harness_jax.settings.credit import RepetitionSettings
from tests.credit.groups import assert_close, for_all, some

RIVER, UNCAPPED = RepetitionSettings(0.05), RepetitionSettings(0.05, cap=0)
TEXTS = st.sampled_from(["", "ls", "a b c d e f", "a b c d e", "a b c d"])
TURNS = some(st.tuples(TEXTS, TEXTS), most=10).map(lambda turns: [*zip(*turns, strict=True)])


def test_texts_are_sets_of_words_and_two_empty_ones_are_alike():
    assert jaccard("ls  -l\n/tmp ls", "ls -a /tmp") == 2 / 4
    assert (jaccard("", " \n"), jaccard("", "ls")) == (1, 0)


def test_plus_and_minus_one_become_0_95_and_minus_1_05():
    penalty = repetition_penalty(["ls", "ls"], ["a", "a"], RIVER)
    assert_close([1 + penalty, -1 + penalty], [[1, 0.95], [-1, -1.05]])


@for_all(TURNS)
def test_a_turn_is_penalised_if_one_earlier_turn_is_like_it_in_both_texts(turns):
    def alike(x, y):
        return x == y or {x, y} == {"a b c d e f", "a b c d e"}  # 5/6. The next is 4/5.

    did, saw = turns
    expected = [
        -0.05 * any(alike(did[t], did[u]) and alike(saw[t], saw[u]) for u in range(t))
        for t in range(len(did))
    ]
    assert_close(repetition_penalty(did, saw, UNCAPPED), expected)


def test_the_command_of_one_turn_and_the_observation_of_another_are_no_repeat():
    assert repeats(["ls", "pwd", "ls"], ["a", "b", "b"]) == [False] * 3


@for_all(TURNS)
def test_the_first_turn_is_never_penalised_and_a_penalty_of_zero_changes_nothing(turns):
    assert repetition_penalty(*turns, RIVER)[0] == 0
    assert not repetition_penalty(*turns, RepetitionSettings(0)).any()


@for_all(some(TEXTS))
def test_the_same_command_with_a_new_observation_is_not_penalised_nor_the_reverse(texts):
    fresh = [f"line{n}" for n in range(len(texts))]
    assert not repetition_penalty(texts, fresh, RIVER).any()
    assert not repetition_penalty(fresh, texts, RIVER).any()


@for_all(st.integers(1, 30))
def test_a_similarity_of_exactly_the_threshold_is_not_penalised(n):
    whole, most, more = (" ".join(map(str, range(size))) for size in (5 * n, 4 * n, 4 * n + 1))
    assert repeats([whole, most], ["", ""]) == repeats(["", ""], [whole, most]) == [False, False]
    assert repeats([whole, more], [whole, more]) == [False, True]


@for_all(st.integers(1, 20))
def test_the_cap_is_shared_equally(n):
    penalty = repetition_penalty(["ls"] * (n + 1), ["a"] * (n + 1), RIVER)
    assert_close(penalty, [0] + [-0.05 if n <= 3 else -0.15 / n] * n)


WORDY = st.lists(st.sampled_from("abcdefghijkl"), max_size=20).map(" ".join)


@for_all(some(st.tuples(WORDY, WORDY), most=40), st.sampled_from([0, 0.25, 0.5, 0.8, 1]))
def test_repeats_are_those_that_comparing_every_pair_finds(turns, similarity):
    expected = [
        any(min(jaccard(did, x), jaccard(saw, y)) > similarity for x, y in turns[:t])
        for t, (did, saw) in enumerate(turns)
    ]
    assert repeats(*zip(*turns, strict=True), similarity) == expected
