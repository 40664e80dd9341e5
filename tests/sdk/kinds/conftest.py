import pytest

from tests.sdk.kinds.container_engine import Engine
from tests.support.object_stores import s3_server  # noqa: F401
from tests.support.postgres import Postgres
from tests.support.web_server import WebServer


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def web():
    with WebServer() as server:
        yield server


@pytest.fixture
def engine(tmp_path):
    return Engine(tmp_path / "engine")
