import pytest

from headrace.history.local_copy import History
from headrace_events.config.loading import load_settings
from headrace_events.installation.installation import connect
from tests.support.history import Publisher


@pytest.fixture
async def installation(tmp_path):
    """On an embedded bus, with no service running."""
    async with connect(load_settings(None, bus=str(tmp_path / ".bus")), create=True) as it:
        yield it


@pytest.fixture
async def history(installation):
    async with History.open(installation) as it:
        yield it


@pytest.fixture
def publish(installation, history):
    return Publisher(installation, history)
