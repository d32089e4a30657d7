import pytest

from tests.adapt.adapting import adapt_command


@pytest.fixture
def command(tmp_path):
    return adapt_command(tmp_path)
