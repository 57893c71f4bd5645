import pytest

from tests.harness.broker import running_broker
from tests.harness.concurrency import pytest_configure, pytest_pyfunc_call  # noqa: F401
from tests.harness.group import SETTINGS


@pytest.fixture(scope="module")
def broker():
    """One broker for each test file. Tests keep apart by using topics of their own."""
    with running_broker(SETTINGS) as broker:
        yield broker
