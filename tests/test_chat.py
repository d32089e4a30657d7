import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_jax.chat import THINKING_TAGS, split_reasoning

MENTIONS = [
    "The solver leaves </think> in its answers.",
    "It drops <think>...</think> first.",
    "It drops <think>any text</think>",
    "<think> tags reach the grader.",
    "<think>...</think> reaches the grader.",
    "Done.\n</think> is cut away.",
    "Done. </think> is cut away.",
    "Cut at the tag (</think>), as before.",
    "Cut at </think>.\nThen vote.",
    "Risk: a reply may end in </think>\n\nThen vote.",
    "Tags: <think>/</think>",
    "It drops **</think>** too.",
    "2. </think> handling:\nCut there.",
    "Risk: no closing-</think> tag",
    "Cut at `</think>` or `x</thought>y` or '[/THINK]'.",
    'text = reply.split("</think>")[-1]',
    "text = re.sub(r'.*</think>', '', reply)",
    '{"note": "Over.</think>Out."}',
    "It wrote:\n```\nHm.\n</think>\n\n7\n```\nSo cut there.",
    "It wrote:\n```text\n<think>\nHm.\n</think>\n```",
    "It wrote:\n\n    Hm.\n    </think>\n\n> </think>\n",
    '<<<<<<< SEARCH\nA = """\n=======\nA = """\n</think>\n>>>>>>> REPLACE',
]
THOUGHTS = [
    "Six times seven.",
    "It's odd, isn't it?",
    'They ask for "red"',
    "I need a ```python block.",
    "Say:\n```python\nx = 1\n```",
    "I could cut at `</think>`, or so.",
]
ANSWERS = ["42", '"red"', "It's red.", "```python\nx = 2\n```", "```\nx\n```", *MENTIONS]


@pytest.mark.parametrize("reply", MENTIONS)
def test_a_mention_of_the_tags_is_text(reply):
    assert split_reasoning(reply) == ("", reply)


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(THOUGHTS),
    st.sampled_from(ANSWERS),
    st.sampled_from(list(THINKING_TAGS.items())),
    st.booleans(),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_thought_and_an_answer_come_apart_again(thought, answer, tags, opens, gap):
    reply = f"{tags[0] * opens}{gap}{thought}{gap}{tags[1]}{gap}{gap}{answer}"
    assert split_reasoning(reply) == (thought, answer)


@pytest.mark.parametrize(
    ("reply", "reasoning", "answer"),
    [
        ("It's odd.</think>It's 7", "It's odd.", "It's 7"),
        ("Odd. </think> seven", "Odd.", "seven"),
        ("</think>\n\n    x = 7", "", "    x = 7"),
        ("<think> odd </think> so it is 7", "odd", "so it is 7"),
        ("[THINK]Odd[/THINK]7", "Odd", "7"),
        (" <thought>Odd, or", "Odd, or", ""),
        ("<think>Cut at `</think>`, or", "Cut at `</think>`, or", ""),
        ("<think>\n```\nx\n</think>\n```\ny\n```", "```\nx", "```\ny\n```"),
        ("<think>A</think><thinking>B</thinking>7", "A\n\nB", "7"),
        ("Well.\n<thinking>\nOdd.\n</thinking>\n\n7", "Odd.", "Well.\n7"),
        ("<think>Odd.</think>7\n</think>", "Odd.", "7"),
        ("Odd.\n</think>\n", "Odd.", ""),
    ],
)
def test_thinking_is_found_however_it_is_laid_out(reply, reasoning, answer):
    assert split_reasoning(reply) == (reasoning, answer)


def test_a_thought_that_the_prompt_opened_lasts_until_its_closing_tag():
    assert split_reasoning("Odd, or", opened=True) == ("Odd, or", "")
    assert split_reasoning("odd </think> it is 7", opened=True) == ("odd", "it is 7")


PIECES = [*THINKING_TAGS, *THINKING_TAGS.values(), "\n", " ", "a", ".", "`", "```", '"']


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.booleans())
def test_splitting_twice_is_splitting_once(reply, opened):
    _, answer = split_reasoning(reply, opened=opened)
    assert split_reasoning(answer) == ("", answer)
