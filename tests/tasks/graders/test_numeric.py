from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.graders.scoring import SEEDED, score
from tests.tasks.rows import load

MINUS = ("-", "\u2212", "\u2013", "\uff0d")
GROUPS = ("", ",", "{,}", r"\,", r",\!", " ", "\u2009", "\u202f", "'")
CURRENCIES = ("", "$", r"\$", "€", "₩", "₹")
FRAMES = (
    "{}",
    "In 3 days she has {}.",
    r"$\boxed{{{}}}$ after 2 weeks",
    "**Answer:** {} for all 4 of them",
    "That makes **{}** over 6 days.",
    r"\({} \text{{ km}}^2\)",
    "{} m² (3 rooms of 2 kinds)",
    "结果为{}元",
    "3 steps\n#### {}",
    '{{"answer": {}, "confidence": 0.9}}',
)


@SEEDED
@given(
    st.integers(-(10**10), 10**10).filter(lambda n: abs(n) > 9),
    st.sampled_from(["", ".25"]),
    *map(st.sampled_from, (MINUS, GROUPS, CURRENCIES, FRAMES)),
)
def test_a_number_is_read_whole_with_its_sign(whole, cents, minus, group, currency, frame):
    written = minus * (whole < 0) + currency + f"{abs(whole):,}".replace(",", group) + cents
    answer, gold = frame.format(written), f"{whole}{cents}"
    pieces = {f"{-whole}{cents}", f"{abs(whole) % 1000}{cents}", "2", "3", "25"} - {gold}
    assert score("numeric", gold, answer) == 1
    assert not any(score("numeric", piece, answer) for piece in pieces)


@SEEDED
@given(
    st.integers(1, 99),
    st.integers(2, 99),
    st.sampled_from(["{}/{}", r"\frac{{{}}}{{{}}}", r"\dfrac{{{}}}{{{}}}"]),
    st.integers(0, 9),
    st.sampled_from([1, -1]),
)
def test_a_fraction_has_its_value(over, under, form, units, sign):
    written = "-" * (sign < 0) + f"{units} " * bool(units) + form.format(over, under)
    value = sign * (units + Fraction(over, under))
    assert score("numeric", str(value), rf"So it is \({written}\).") == 1
    assert score("numeric", str(under), written) == (value == under)


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        (r"4 \cdot 10^{-3}", "0.004"),
        ("4\u00d710⁵", "400000"),
        ("2^{10}", "1024"),
        ("3½", "3.5"),
        ("12,50,000", "1250000"),
        ("\uff17\uff0e\uff15", "7.5"),
        ("2万5千円", "25000"),
        ("6千克", "6"),
        ("negative 8", "-8"),
        ("1.2 million", "1200000"),
        ("$1.2 million", "1.2"),
        ("Answer: 6 + 8 = 14", "14"),
        ("The answer is 16. Wait, I misread: it is 14.", "14"),
        ("14, not 20", "14"),
        ("Answer: 14 - i.e. twice as many", "14"),
        ("14 kg of CO2", "14"),
        ("0.25", r"\frac{1}{4}"),
        ("$1.2M", "1200000"),
        ("5K", "5000"),
        ("5 M\u0130LL\u0130ON", "5"),
        ("1/4 or 0.25", "0.25"),
        ("0.25 or 25%", "25"),
        ("9.8 m s-2", "9.8"),
        ("It is 14 [2].", "14"),
        ("**14**\n\nExplanation: it is twice 7.", "14"),
        ("**Final answer:**\n\nShe earns **$14** in 2 days.", "14"),
        ("\\boxed{14}\nShe sells 7 instead of 9, so she actually keeps 2.", "14"),
    ],
)
def test_other_notations(answer, gold):
    assert score("numeric", gold, answer) == 1


@pytest.mark.parametrize(
    "answer",
    [
        *(r"\sqrt{7}", "7√7", r"7\pi", r"\frac{\pi}{7}", r"\frac{7}{x}", "x^7", "7^x", "7 + 7"),
        *("7:07", "7,7", "7.7.7", ">7", "±7", "not 7", "7/0", "7^{7^{7^7}}", "7e777777"),
        *("6 or 7", "6-7", "between 6 and 7", "40 +/- 7", r"\boxed{7, 8}", r"\boxed{(6, 7)}"),
        *(r"\boxed{7x+1}", r"\boxed{7 - \sqrt{3}}", r"\boxed{7 + i}", r"\boxed{7\ln 3}"),
    ],
)
def test_a_piece_of_a_formula_is_not_the_number(answer):
    assert score("numeric", "7", answer) == 0


@pytest.mark.parametrize("grader", ["", "numeric"])
def test_workings_that_end_in_a_number_as_in_gsm8k(grade, grader):
    golds = ["3 * 4 = <<3*4=12>>12 pens.\n#### 12", "It doubles 600.\n#### 1,200", "So.\n#### -3"]
    task = load([{"question": gold[:5], "answer": gold} for gold in golds], grader=grader)
    answers = ("She has 12.", "1200", "-3", "3")
    scores = [[grade(task, q, answer).score for answer in answers] for q in task.questions(3, 0)]
    assert scores == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]
