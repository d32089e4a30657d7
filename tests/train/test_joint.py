"""The proposer's adapter and the solver's, on one base and in turn."""

import shutil

import pytest

from harness_jax.harness.trial import Call, Trial
from harness_jax.revise.candidate import Candidate
from harness_jax.train.episodes import best_caller
from tests.commands import harness_jax, journal, result_of, setting
from tests.train.test_grpo import adapter

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def command(grpo_command, files):
    (files / "parity.py").write_text(
        "def grade(answer, item):\n    return sum(answer.encode()) % 2"
    )
    fields = setting("joint=true", "steps=2", "lora_rank=4", "fixed_scoring=true")
    return [*grpo_command, f"--grader={files / 'parity.py'}:grade", *fields]


@pytest.fixture(scope="module")
def joint(command, tmp_path_factory):
    run = tmp_path_factory.mktemp("joint")
    return run, result_of(*command, f"--workdir={run}")


def test_both_learn_from_what_their_own_adapter_wrote(joint):
    run, result = joint
    assert result["solver"]["path"] == str(run / "solver")
    for folder in run, run / "solver":
        metrics = [update["metrics"] for update in journal(folder, "update")]
        assert len(metrics) == 2 and all(each["logprob_gap"] < 1e-4 for each in metrics)
        assert metrics[0]["grad_norm"] > 0 and metrics[1]["kl"] > 1e-6
    for group in journal(run / "solver", "episodes"):
        assert len({str(episode["turns"]) for episode in group["episodes"]}) > 1
    assert "The solver&#39;s GRPO" in (run / "solver" / "report.html").read_text()


def test_the_solver_plays_in_the_best_revision_that_it_can_learn_from():
    def revision(body, score):
        calls = (Call("model", "", ""),) * ("model(" in body)
        trial = Trial("q", "a", "b", score, "ok", calls=calls)
        source = f"def solve(model, question): return {body}"
        return Candidate("", "rewritten", True, source, trials=[trial])

    silent, warm = revision("'42'", 1.0), revision("model(question, temperature=0.7)", 0.9)
    good, poor = revision("model(question)", 0.5), revision("model('Hello')", 0.1)
    assert best_caller([silent, warm, poor, good], "the parent") == good.source
    assert best_caller([silent, warm], "the parent") == "the parent"


def test_the_solvers_run_is_a_model(joint, files):
    flags = "--prompt=Hello", "--temperature=0", "--max_tokens=2"
    models = joint[0] / "solver", files / "model"
    trained, base = (result_of("sample", f"--model={each}", *flags)["logprobs"] for each in models)
    assert trained != pytest.approx(base, abs=1e-4)


def test_a_run_that_died_between_their_turns_goes_on_with_the_solvers(command, joint, tmp_path):
    run = shutil.copytree(joint[0], tmp_path / "run")
    for lost in "adapter", "checkpoints/2":
        shutil.rmtree(run / "solver" / lost)
    for segment in sorted((run / "solver" / "journal" / "host0").iterdir())[3:]:
        segment.unlink()
    result_of(*command, f"--workdir={run}")
    assert len(journal(run, "update")) == 2
    assert adapter(run / "solver") == pytest.approx(adapter(joint[0] / "solver"), abs=1e-4)


def test_a_solver_on_another_base_is_refused(command, files, tmp_path):
    other = shutil.copytree(files / "model", tmp_path / "other")
    refused = harness_jax(*command, f"--workdir={tmp_path}/run", f"--solver={other}")
    assert refused.status == 2 and "`joint`" in refused.stderr and str(other) in refused.stderr
