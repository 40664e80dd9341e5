import pytest

from tests.services.notifier.lineage.receiving import Receiver


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver
