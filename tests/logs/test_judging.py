"""A judge's agreement with outcomes."""

import pytest

from harness_jax.logs.judging import agreement
from tests.logs.made_up_logs import log_of


def agreed(*pairs):
    return agreement([log_of(passed=passed, judged=judged) for judged, passed in pairs])


def test_kappa_of_a_hand_worked_table():
    """They agree on 35 of 50, and chance is 0.5 * 0.6 + 0.5 * 0.4."""
    table = {(True, True): 20, (True, False): 5, (False, True): 10, (False, False): 15}
    found = agreed(*(pair for pair, n in table.items() for _ in range(n)), (None, True))
    assert (found.false_passes, found.false_failures) == (5, 10)
    assert (found.share, found.kappa) == pytest.approx((0.7, 0.4))


def test_a_judge_that_passes_everything_has_no_skill():
    assert agreed(*[(True, True)] * 9, (True, False)).kappa == pytest.approx(0)
    assert agreed((True, True)).kappa is None
    assert agreed((True, None), (None, False)) is None
