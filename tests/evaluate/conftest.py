import pytest

from tests.evaluate.scripted import Sums


@pytest.fixture
def sums(tmp_path):
    return Sums(tmp_path / "sums.jsonl")


@pytest.fixture
def quick(unforked, monkeypatch):
    """Leaves out what takes longer than the evaluations themselves."""
    monkeypatch.setattr("harness_jax.report.plots.plots", lambda summaries: {})
