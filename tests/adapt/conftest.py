import pytest

from tests.adapt.adapting import adapt_command
from tests.adapt.unforked import no_forks


@pytest.fixture
def command(tmp_path):
    return adapt_command(tmp_path)


@pytest.fixture
def real_sandbox():
    """A test that asks for this has its trials forked and confined."""


@pytest.fixture(autouse=True)
def _unforked(request, monkeypatch):
    if "real_sandbox" not in request.fixturenames:
        no_forks(monkeypatch)
