import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.graders.scoring import SEEDED, score

SAME = [("2.5", "2.50"), ("3", "3.0"), ("null", '""'), ('"Ink"', '"ink "'), ("true", '"TRUE"')]
DIFFERENT = [('"07"', "7"), ("null", '{"x": 1}'), ('"F#"', '"F"'), ('"12 345"', '"12345"')]
DIFFERENT += [('"1/2"', '"2/4"')]
NESTS = ("[@]", '{"k": @}', '[{"k": @}]', "[0, @]")


@SEEDED
@given(st.sampled_from(SAME + DIFFERENT), st.lists(st.sampled_from(NESTS), max_size=4))
def test_values_match_by_the_same_rules_at_any_depth(pair, nests):
    gold, answer = pair
    for nest in [*nests, '{"top": @}']:
        gold = nest.replace("@", gold)
        answer = nest.replace("{", '{"unasked": 1, ').replace("@", answer)
    assert score("json", gold, answer) == (pair in SAME)


def test_no_part_of_a_cut_off_object_is_graded():
    whole = json.dumps({"to": "x}", "cc": {"to": ""}, "all": [{"to": ""}, {"to": ""}]}, indent=1)
    assert not any(score("json", '{"to": ""}', whole[:end]) for end in range(len(whole)))


@pytest.mark.parametrize(
    ("gold", "answer", "expected"),
    [
        ({"to": ""}, '{"to": "x", "cc": {"to": ""},}', 0),
        ({"to": ""}, "{'to': 'x', 'cc': {\"to\": \"\"}}", 0),
        ({"to": ""}, '{"error": "busy"}', 0),
        ({"to": {"name": ""}}, '{"to": "Ann"}', 0),
        ({"to": 1}, '{"to": 2\nSorry, again: {"to": 1}', 1),
        ({"to": 1}, 'As {"to": ...} asks: {"to": 1}. Compare {"cc": 2}.', 1),
        ({"to": '[{"n": 1.5}]'}, '{"to": [{"n": 1.50}]}', 1),
    ],
)
def test_the_last_whole_object_with_the_fields_is_graded(gold, answer, expected):
    assert score("json", json.dumps(gold), answer) == expected


def test_two_texts_of_one_field_are_not_equal_as_numbers():
    old, new = '{"version": "3.1"}', '{"version": "3.10"}'
    assert (score("json", new, old, [old]), score("json", new, new, [old])) == (0, 1)
