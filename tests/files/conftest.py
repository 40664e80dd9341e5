import pytest

from tests.files.watching import Watch


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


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
