import os
import secrets
import shutil
import signal

import pytest

from tests.support.kafka import Broker
from tests.support.paths import CHECKOUT
from tests.support.servers import skip_for_lack_of
from tests.support.site import Site

# Fixtures that start a server or a slow program. The one Kafka broker that tests share is not here.
INTEGRATION_FIXTURES = {"browser", "postgres", "real_dbt", "s3_server", "sftp"}
INTEGRATION_FOLDERS = ("acceptance", "integration", "stored")
TESTS = CHECKOUT / "tests"
MAIN_JOB = TESTS / "acceptance" / "test_main_job.py"  # which `make test` runs, on both buses


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def serves_kafka(item):
    """Services take seconds to start there."""
    if "any_site" in item.fixturenames:
        return item.callspec.params["bus_address"] == "kafka"
    return "kafka_site" in item.fixturenames


def pytest_collection_modifyitems(items):
    for item in items:
        in_folder = any(item.path.is_relative_to(TESTS / it) for it in INTEGRATION_FOLDERS)
        has_server = INTEGRATION_FIXTURES.intersection(item.fixturenames) or serves_kafka(item)
        if (in_folder or has_server) and item.path != MAIN_JOB:
            item.add_marker("integration")
    # The longest go first, or the last worker would finish them alone.
    items.sort(key=lambda item: not item.path.is_relative_to(TESTS / "faults"))


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch, tmp_path):
    ambient = ("HEADRACE_", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
    for name in [name for name in os.environ if name.startswith(ambient)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / ".cache"))


@pytest.fixture(scope="session")
def needs_kafka():
    if missing := [tool for tool in ("java", "mvn") if not shutil.which(tool)]:
        skip_for_lack_of(f"the Kafka tests need Java and Maven; not found: {', '.join(missing)}")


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


@pytest.fixture
def site(tmp_path, namespace):
    """A project folder and an embedded installation, driven through the command line."""
    with Site(tmp_path, str(tmp_path / ".bus"), namespace) as site:
        yield site


@pytest.fixture
def any_site(tmp_path, bus_address, namespace):
    """The same, on each bus in turn."""
    with Site(tmp_path, bus_address, namespace) as site:
        if bus_address.startswith("kafka"):
            site.env["HEADRACE_PARTITIONS"] = "2"  # each costs a service two more clients
        yield site


@pytest.fixture
def kafka_site(tmp_path, kafka, namespace):
    with Site(tmp_path, kafka.address, namespace) as site:
        yield site
