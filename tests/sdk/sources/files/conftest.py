import json

import pytest

from tests.support.file_watching import Watch
from tests.support.object_stores import (
    SftpServer,
    s3_server,  # noqa: F401
)


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def sftp(tmp_path, monkeypatch):
    """A server whose login is the secret `store`, for a user who knows no hosts."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with SftpServer(tmp_path) as server:
        monkeypatch.setenv("HEADRACE_SECRET_STORE", json.dumps(server.options))
        yield server


@pytest.fixture
async def watch():
    """Starts watchers, and stops them when the test ends."""
    started = []

    def start(*arguments, **options):
        started.append(Watch(*arguments, **options).start())
        return started[-1]

    yield start
    for each in started:
        await each.stop()
