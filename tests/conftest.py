import pytest

from tests.harness.broker import running_broker


@pytest.fixture(scope="module")
def broker():
    """One broker for each test file. Tests keep apart by using topics of their own."""
    with running_broker() as broker:
        yield broker
