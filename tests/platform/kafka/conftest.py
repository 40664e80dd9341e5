import pytest

from tests.platform.kafka.managed_broker import ManagedBroker, running_issuer


@pytest.fixture(scope="session")
def broker(needs_kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("managed")
    with running_issuer(folder) as issuer, ManagedBroker(folder, issuer) as broker:
        yield broker
