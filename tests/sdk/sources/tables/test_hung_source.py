import asyncio
import subprocess
import sys
from datetime import UTC, datetime

import psycopg

from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_events.system.aio import cancel_and_wait
from headrace_model.triggers import Table
from headrace_trigger.core.cursors import Cursor
from headrace_trigger.watchers import blocking_calls
from headrace_trigger.watchers.polling import watch_polled

ABANDONS_HUNG_CALLS = """
import asyncio, threading
from headrace_events.system.threads import in_own_thread

async def main():
    hung = [in_own_thread(threading.Event().wait) for _ in range(100)]
    print(await asyncio.to_thread(str, "pool is free"), await in_own_thread(lambda: len(hung)))

asyncio.run(main())
"""


class LoneContext:
    workflow, source = "report", "table db"

    def __init__(self):
        self.since = datetime.now(UTC)
        self.secrets = SecretStore(Settings())
        self.errors = asyncio.Queue()
        self._cursor = None

    def stored(self, table, key):
        return self._cursor

    async def publish(self, advanced):
        self._cursor = Cursor(advanced.position)

    async def report_health(self, error=None):
        self.errors.put_nowait(error)

    async def report_caught_up(self, until):
        pass


def test_hung_calls_hold_up_neither_other_calls_nor_the_exit():
    command = [sys.executable, "-c", ABANDONS_HUNG_CALLS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "pool is free 100\n", "")


async def test_a_locked_table_is_an_error_until_it_answers(postgres, monkeypatch):
    monkeypatch.setattr(blocking_calls, "SLOW_SECONDS", 0.05)
    postgres.execute("create table orders (id int)")
    context = LoneContext()
    with psycopg.connect(postgres.url) as migration:
        migration.execute("lock table orders")
        table = Table(secret="db", query="select max(id) from orders")
        watching = asyncio.create_task(watch_polled(table, context))
        assert "has not answered" in await context.errors.get()
    while await context.errors.get() is not None:
        pass
    assert not watching.done()
    await cancel_and_wait(watching)
