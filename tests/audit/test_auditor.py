"""The order of verdicts, the keep rule, and outages."""

import asyncio
import itertools
from dataclasses import dataclass, field

import pytest

from harness_jax.audit import Finding, Label, OracleAttempt, Probed, audit
from harness_jax.errors import UnavailableError

ORDER = [
    "OTHER",
    "INSTR-ENV-MISMATCH",
    "ANSWER-LEAK",
    "VERIFIER-TOO-WEAK",
    "INSTR-VERIFIER-MISMATCH",
    "INSTR-AMBIGUOUS",
    "TASK-TRIVIAL",
    "CLEAN",
]


@dataclass
class Scripted:
    """Subject, judge and oracle in one. None stands for an outage."""

    names: list
    found: list = field(default_factory=list)
    rulings: dict = field(default_factory=dict)
    attempts: dict = field(default_factory=dict)
    judged: list = field(default_factory=list)
    tried: list = field(default_factory=list)

    async def probe(self):
        return Probed([Finding(Label(v), "probe", "seen", names) for v, names in self.found])

    async def case(self, name):
        return name

    async def judge(self, name):
        self.judged.append(name)
        return Label(unless_out(self.rulings.get(name, "CLEAN"))), "because"

    async def attempt(self, name, attempt):
        self.tried.append(name)
        return OracleAttempt(unless_out(self.attempts.get(name, (True, True))[attempt]))

    def audit(self):
        return asyncio.run(audit(self, self.judge, oracle=True))


def unless_out(value):
    if value is None:
        raise UnavailableError("It is down.")
    return value


def test_of_a_probes_verdict_and_the_judges_the_graver_holds():
    assert list(Label) == ORDER
    for probed, ruled in itertools.product(ORDER[:-1], ORDER):
        result = Scripted(["a"], [(probed, ("a",))], {"a": ruled}).audit()
        assert result.verdict == result.items[0].verdict == min(probed, ruled, key=ORDER.index)


@pytest.mark.parametrize("ruling", ["CLEAN", "TASK-TRIVIAL"])
@pytest.mark.parametrize("attempts", list(itertools.product([False, True], repeat=2)))
def test_an_item_is_kept_if_it_is_clean_and_one_of_two_attempts_passes(ruling, attempts):
    script = Scripted(["a"], rulings={"a": ruling}, attempts={"a": attempts})
    result = script.audit()
    assert result.items[0].kept == (ruling == "CLEAN" and any(attempts))
    assert result.verdict == ruling  # Being hard is no defect.
    assert len(script.tried) == (0 if ruling != "CLEAN" else 1 if attempts[0] else 2)


def test_a_finding_about_the_whole_task_holds_for_each_item():
    script = Scripted(["a", "b"], [("OTHER", ())])
    assert [(item.verdict, item.kept) for item in script.audit().items] == [("OTHER", False)] * 2
    assert script.judged == script.tried == []


def test_an_outage_is_no_verdict_and_keeps_nothing_unchecked():
    attempts = {"b": (None, False), "c": (None, True)}
    result = Scripted(list("abcd"), rulings={"a": None}, attempts=attempts).audit()
    assert [(item.verdict, item.oracle, item.kept, item.unchecked) for item in result.items] == [
        (None, None, False, "It is down."),
        ("CLEAN", None, False, "It is down."),
        ("CLEAN", True, True, ""),
        ("CLEAN", True, True, ""),
    ]
    assert (result.verdict, result.failure) == ("CLEAN", "")


def test_a_judge_that_stays_down_fails_the_audit_and_is_soon_left_alone():
    names = list(map(str, range(200)))
    script = Scripted(names, rulings=dict.fromkeys(names))
    result = script.audit()
    assert result.verdict is None
    assert all(part in result.failure for part in ("judge", "200 of 200", "It is down."))
    assert len(script.judged) < 30 and script.tried == []
