import re
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.graders.scoring import SEEDED, score

# Each settles on {0}, and may mention {1} and {2}.
SETTLED = (
    "{0}",
    "({0}).",
    "**Final answer:** {0}",
    "The answer is {0} given the dates.",
    "The answer is {0}, and {1} is wrong.",
    "Answer: {0}\n\nThat answer is taken from the second line.",
    "Answer: {0}\nAn obvious choice is {1}, which overlooks the date.",
    "The answer is {1}. Wait, I misread it. The answer is {0}.",
    "So the answer is:\n\\[\n\\boxed{{\\text{{{0}}}}}\n\\]",
    "Answer:\n```text\n{0}\n```",
    '{{"why":"{1} is close, as is {2}","answer":"{0}"}}',
    '{{"pick":"{0}"}}',
    "{1} looks good at first.\n<answer>{0}</answer>",
    "{1} and {2} both came to mind.\n\n{0}",
    "{0}\n\nThe others, {1} and {2}, came later.",
    "{0}, because {1} came later.",
    "{0} rather than {1}",
    "It's not {1}, it's {0}.",
    "Neither {1} nor {2} works. That leaves {0}.",
    "Option {1} is too early. Option {0} is correct.",
    "I would go with {0}, I think.",
    "While {1} is tempting, {0} fits.",
    "{1} looks close, but {0} is correct.",
    "Since {1} and {2} came later, {0} must be the answer.",
    "正确答案是{0}\uff0c不是{1}。",
    "正解は{0}でしょう",
    "정답은 {0}예요",
    "คำตอบคือ{0}ครับ",
)
UNSETTLED = (
    "{0} or {1}",
    "{0}/{1}",
    "{0}, {1} and {2}",
    "Answer: {0} (or maybe {1})",
    "The answer is {0}, but it could also be {1}.",
    "Both {0} and {1} are correct.",
    "\\boxed{{{0}}}, \\boxed{{{1}}}",
    '{{"answer": ["{0}", "{1}"]}}',
    "Pick the answer:\n{0}) one\n{1}) two",
    "Not {0}.",
    "The answer is certainly not **{0}**.",
    "It can't be {0}.",
    "I don't think the answer is {0}.",
    "{0} is incorrect.",
    "{0} can be ruled out.",
    "{0} is tempting but wrong.",
    "I doubt it is {0}.",
    "The answer is NOT: {0}",
    "Neither {0} nor {1}.",
    "Answer: anything but {0}",
    "The answer is {0}. No, the answer is not {0}.",
    "答案不是{0}",
    "{0}ではありません",
    "정답은 {0}가 아닙니다",
)
LABELS = ("late fee", "C++", "C", "<=30", ">30", "B+", "B-", "-1", "1", "发票", "Q&A", "lost_card")
letters = st.permutations(string.ascii_uppercase[:10]).map(lambda some: some[:3])


def winners(answer, choices):
    return [gold for gold in choices if score("choice", gold, answer, choices)]


@pytest.mark.parametrize("choices", ["ABC", "BIA", "IAD", LABELS, LABELS[3:], LABELS[::-1]])
def test_the_wording_around_a_choice_does_not_matter(choices):
    found = {form: winners(form.format(*choices), choices[:3]) for form in SETTLED}
    assert found == dict.fromkeys(SETTLED, [choices[0]])  # noqa: RUF024


@pytest.mark.parametrize("choices", ["ABC", "BIA", ("late fee", "发票", "lost_card")])
def test_a_negation_or_a_hedge_is_no_choice(choices):
    assert [form for form in UNSETTLED if winners(form.format(*choices), choices)] == []


@SEEDED
@given(
    st.lists(
        st.sampled_from(
            [*SETTLED, *UNSETTLED, "{0} dog", "{1} think", "{2} fits", "vitamin {1}", "or", "not"]
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([" ", ". ", ", ", "\n"]),
    letters,
    letters,
)
def test_swapping_letters_in_a_reply_and_its_gold_never_changes_a_score(parts, gap, one, other):
    form = re.sub(r"\bI (?:would|think|misread|don't)", "we", gap.join(parts))
    scores = [[score("choice", gold, form.format(*c)) for gold in c] for c in (one, other)]
    assert scores[0] == scores[1] and sum(scores[0]) <= 1


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        ("Answer: C (40 °F)", "C"),
        ("C - Hepatitis B", "C"),
        ("The answer is C (Washington, D.C.)", "C"),
        ("Answer: D. Both A and B", "D"),
        ("Answer: 12 hours (B)", "B"),
        ("A fits best.", "A"),
        ("A closer look, and I am sure it is \uff24", "D"),
        ("answer: d", "D"),
        ("The answer is a prime.", ""),
        ("I need more facts.", ""),
    ],
)
def test_a_letter_that_is_a_word_or_a_part_of_an_option_is_no_choice(answer, named):
    assert winners(answer, "ABCDFI") == list(named)


@pytest.mark.parametrize(
    ("labels", "answer", "named"),
    [
        (("yes", "no"), "I have no clue.", None),
        (("yes", "no"), "Yes, there is no other way.", "yes"),
        (("yes", "no"), "No, it does not.", "no"),
        (("yes", "no"), "Yes and no.", None),
        (("fraud", "safe"), "This does not look like fraud.", None),
        (("fraud", "safe"), "non-fraud", None),
        (("fraud", "safe"), "The link that does not open is fraud.", "fraud"),
        (("card", "card lost", "card lost abroad"), "Intent: CARD_LOST", "card lost"),
        (("lost_card", "fee"), r"It is lost\_card.", "lost_card"),
        (("fraud", "safe"), "This is far from safe.", None),
        (("good", "bad"), "The review is bad, despite a good start.", "bad"),
        (("text", "call"), r"\text{call}", "call"),
        (("F", "Go"), "It is F#.", None),
        (("A", "A+", "A-"), "It is a clear A\u2212.", "A-"),
        (("<=30", ">30"), "Age: ≤ 30", "<=30"),
        (("30", "40"), "It is >30.", None),
        (("1", "5"), "About 1.5", None),
        (("满意", "不满意"), "客户不满意", "不满意"),
        (("का", "को"), "यह काम है", None),
        (("İade", "Fatura"), "Kategori: İade", "İade"),
        (("E. coli", "E. faecium"), "It is E. faecium.", "E. faecium"),
        (("B. Oslo", "C. Bern"), "(B)", "B. Oslo"),
    ],
)
def test_a_label_is_named_only_as_a_whole(labels, answer, named):
    assert winners(answer, labels) == [named] * bool(named)


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        ("They want a copy of their P-60 sent.", "p60"),
        ("It asks about refunds in general.", "refund"),
        ('This bears on a refund, and has the "P60" intent.', "p60"),
        ("It concerns a refund. My intents are: delivery, p60, refund, warranty.", "refund"),
        ('The intent you asked for is "p60" here. See "refund," and "warranty."', "p60"),
        ("My intents are: delivery, p60, refund, warranty.", None),
        ("As an AI, I cannot look up your refund.", None),
        ("I'm unable to track it. The intent is delivery.", "delivery"),
    ],
)
def test_a_small_models_prose(answer, named):
    labels = ["delivery", "p60", "refund", "warranty"]
    assert [gold for gold in labels if score("choice", gold, answer, labels)] == [named] * bool(
        named
    )
