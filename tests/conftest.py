import os
import secrets
import shutil

import pytest

from tests.support.kafka import Broker


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("HEADRACE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / ".cache"))


@pytest.fixture(scope="session")
def needs_kafka():
    if missing := [tool for tool in ("java", "mvn") if not shutil.which(tool)]:
        reason = f"the Kafka tests need Java and Maven; not found: {', '.join(missing)}"
        if os.environ.get("REQUIRE_KAFKA"):
            pytest.fail(reason)
        pytest.skip(reason)


@pytest.fixture(scope="session")
def kafka(needs_kafka, tmp_path_factory):
    """A real broker, shared by tests that each keep to a namespace of their own."""
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture
def namespace():
    return f"test-{secrets.token_hex(4)}"


@pytest.fixture(params=["embedded", "kafka"])
def bus_address(request, tmp_path):
    if request.param == "kafka":
        return request.getfixturevalue("kafka").address
    return str(tmp_path / ".bus")
