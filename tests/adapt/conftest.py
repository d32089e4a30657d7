import pytest

from tests.adapt.adapting import adapt_command


@pytest.fixture
def command(tmp_path):
    return adapt_command(tmp_path)


@pytest.fixture(autouse=True)
def _unforked(unforked):
    """These tests are of the search, and not of the sandbox."""
