import pytest

from tests.adapt.unforked import no_forks
from tests.evaluate.scripted import Sums


@pytest.fixture
def sums(tmp_path):
    return Sums(tmp_path / "sums.jsonl")


@pytest.fixture
def real_sandbox():
    """A test that asks for this has its trials forked and confined."""


@pytest.fixture
def quick(request, monkeypatch):
    """Leaves out what takes longer than the evaluations themselves."""
    monkeypatch.setattr("harness_jax.report.plots.plots", lambda summaries: {})
    if "real_sandbox" not in request.fixturenames:
        no_forks(monkeypatch)
