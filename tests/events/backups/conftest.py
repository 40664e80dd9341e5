import secrets

import pytest

from headrace_events.config.settings import Settings


@pytest.fixture
def new_bus(request, tmp_path):
    """Gives the settings of another empty bus of that kind."""

    def make(kind="embedded", **more):
        name = f"t{secrets.token_hex(4)}"
        address = request.getfixturevalue("kafka").address if kind == "kafka" else tmp_path / name
        return Settings(bus=str(address), namespace=name, cache_dir=str(tmp_path / "cache"), **more)

    return make


@pytest.fixture
def file(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups" / "monday"
