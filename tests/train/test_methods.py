"""Every credit method takes real updates through `train`. tests/credit has their arithmetic."""

import shutil

import numpy as np
import pytest

from harness_jax.credit.methods import METHODS
from tests.commands import harness_jax, journal, result_of, setting
from tests.credit.judges import case_of, judge
from tests.mock_endpoint import Response, no_back_off, serve
from tests.train.test_grpo import adapter

pytestmark = pytest.mark.slow

PAYS_FOR = {
    **dict.fromkeys(("trace", "pcsd", "turnsight", "agentopsd", "adrs"), "scoring_passes"),
    **dict.fromkeys(("abseeker", "draco"), "judge_calls"),
    "tcpo": "resampled_turns",
}


@pytest.fixture(scope="module")
def judging():
    with serve(lambda request: judge(request["messages"])) as server:
        yield server


@pytest.fixture(scope="module")
def train(agent_command, judging):
    def train(workdir, *fields):
        fields = setting(f"judge=m@{judging.url}", "credit.adrs.first_update=1", *fields)
        return result_of(*agent_command, f"--workdir={workdir}", *fields)

    return train


@pytest.fixture(scope="module")
def baseline(train, tmp_path_factory):
    train(run := tmp_path_factory.mktemp("grpo"))
    return run


def played(run):
    groups = sorted(journal(run, "episodes"), key=lambda group: group["index"])
    return [[step["reply"] for step in e["steps"]] for group in groups for e in group["episodes"]]


def gradient_norm(run):
    return journal(run, "update")[0]["metrics"]["grad_norm"]


@pytest.mark.parametrize("method", [name for name in METHODS if name != "grpo"])
def test_a_method_learns_otherwise_than_grpo_from_the_same_attempts(
    method, train, baseline, tmp_path
):
    ledger = train(tmp_path, f"credit.method={method}")["ledger"]
    assert played(tmp_path) == played(baseline)
    assert 0 < gradient_norm(tmp_path) != pytest.approx(gradient_norm(baseline), rel=1e-5)
    assert np.isfinite(adapter(tmp_path)).all() and (adapter(tmp_path) != adapter(baseline)).any()
    paid = {name for name in PAYS_FOR.values() if ledger.get(name)}
    assert paid == ({PAYS_FOR[method]} if method in PAYS_FOR else set())


@pytest.mark.parametrize(
    "field",
    ["abseeker.form=released", "abseeker.form=sft", "adrs.level=token", "adrs.level=anchor"],
)
def test_so_does_each_other_form_of_a_method(field, train, baseline, tmp_path):
    train(tmp_path, f"credit.method={field.partition('.')[0]}", f"credit.{field}")
    assert 0 < gradient_norm(tmp_path) != pytest.approx(gradient_norm(baseline), rel=1e-5)


@pytest.mark.parametrize("method", ["trace", "pcsd", "adrs", "vict"])
def test_a_method_without_weight_takes_grpos_update(method, train, baseline, tmp_path):
    train(tmp_path, f"credit.method={method}", f"credit.{method}.weight=0")
    assert gradient_norm(tmp_path) == pytest.approx(gradient_norm(baseline), rel=1e-5)


def test_the_repetition_penalty_reaches_the_learner(train, baseline, tmp_path):
    train(tmp_path, "credit.repetition.penalty=0.05")
    assert gradient_norm(tmp_path) != pytest.approx(gradient_norm(baseline), rel=1e-5)


def test_a_resume_keeps_its_judge_and_does_not_pay_it_again(
    agent_command, train, judging, tmp_path
):
    train(tmp_path, "credit.method=draco")
    before, asked = adapter(tmp_path), len(judging.requests)
    for lost in "adapter", "checkpoints/1":
        shutil.rmtree(tmp_path / lost)
    train(tmp_path, "credit.method=draco")
    assert not any(case_of(request["messages"]) for request in judging.requests[asked:])
    assert adapter(tmp_path) == pytest.approx(before, abs=1e-6)
    fields = setting("credit.method=draco", "credit.adrs.first_update=1", f"judge=n@{judging.url}")
    refused = harness_jax(*agent_command, f"--workdir={tmp_path}", *fields)
    assert refused.status == 2 and "judge was 'm'" in refused.stderr


def test_a_judge_that_is_out_is_never_a_score(agent_command, tmp_path, monkeypatch):
    no_back_off(monkeypatch)
    with serve(lambda request: Response(503)) as server:
        fields = setting("credit.method=draco", f"judge=m@{server.url}")
        failed = harness_jax(*agent_command, f"--workdir={tmp_path}", *fields)
    assert failed.status == 1 and "503" in failed.stderr
    assert not journal(tmp_path, "update") and not journal(tmp_path, "lesson")
