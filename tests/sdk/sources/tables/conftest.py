import json
from datetime import UTC, datetime

import pytest

from headrace import TableUpdate
from headrace.execution.polling import Poll, find_source
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_trigger.watchers.batches import take_batch
from tests.sdk.sources.tables.writers import Delta, Iceberg
from tests.support.postgres import Postgres


class Deployed:
    """A trigger polled by hand. Like a restarted watcher, it keeps only the cursor's text."""

    def __init__(self, trigger, since):
        (self.source,) = trigger.formula.leaves()
        self.since = since
        self.reader = None
        self._cursor = None

    def poll(self):
        """The data of the event that fires, if one does."""
        source, is_first = self.source, self._cursor is None
        secret = source.secret and SecretStore(Settings()).get(source.secret)
        asked = Poll(json.loads(source.config), self._cursor, self.since, secret, None, self._reuse)
        batch = take_batch(find_source(source.kind).poll(asked), self._cursor)
        self._cursor = batch.cursor
        return self.poll() if is_first else next((data for data, _ in batch.events), None)

    def _reuse(self, connect):
        self.reader = self.reader or connect()
        return self.reader


@pytest.fixture
def deploy():
    deployed = []

    def deploy(*location, since=None, **options):
        deployed.append(Deployed(TableUpdate(*location, **options), since or datetime.now(UTC)))
        # Commits are timed to the millisecond, and the next must not share the deploy's.
        while (datetime.now(UTC) - deployed[-1].since).total_seconds() < 0.001:
            pass
        return deployed[-1]

    yield deploy
    for each in deployed:
        if each.reader:
            each.reader.close()


@pytest.fixture
def delta(tmp_path):
    return Delta(tmp_path / "orders")


@pytest.fixture
def iceberg(tmp_path):
    iceberg = Iceberg(tmp_path)
    yield iceberg
    iceberg.catalog.close()


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    """An empty database, whose URL is the secret `db`."""
    monkeypatch.setenv("HEADRACE_SECRET_DB", postgres_server.url)
    postgres_server.execute("drop table if exists orders")
    return postgres_server
