"""A polled source of each format, and its numbered changes, the same on any day.

To record what 0.1.0's watchers report of changes 1 and 2, run this with a Python that has 0.1.0
and its extra `iceberg`:

    PYTHON -m tests.stored.polled > tests/stored/0.1.0/cursors.json
"""

import asyncio
import json
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from headrace import TableUpdate
from headrace.extending import Source
from tests.stored.watched import WRITTEN_AT, commit_to_table

DEPLOYED_AT = datetime.fromtimestamp(WRITTEN_AT + 0.5, UTC)  # between changes 0 and 1
PLUGIN = Path(__file__).parents[2] / "examples/plugin"


def commit_to_iceberg(folder, number):
    times = {id: 1000 * (WRITTEN_AT + id - 100) for id in range(100, 101 + number)}
    log = [{"snapshot-id": id, "timestamp-ms": time} for id, time in times.items()]
    append = {"manifest-list": "", "summary": {"operation": "append", "added-records": "1"}}
    metadata = {
        "format-version": 1,
        "location": "/orders",
        "last-column-id": 0,
        "schema": {"type": "struct", "fields": []},
        "partition-spec": [],
        "table-uuid": "9c12d441-03fe-4693-9a96-a0705ddf69c1",
        "last-updated-ms": max(times.values()),
        "current-snapshot-id": max(times),
        "snapshots": [each | append for each in log],
        "snapshot-log": log,
    }
    (folder / "metadata").mkdir(exist_ok=True)
    (folder / ".draft").write_text(json.dumps(metadata))
    (folder / ".draft").rename(folder / "metadata" / f"v{number}.metadata.json")


def insert_row(folder, number):
    with closing(sqlite3.connect(folder / "shop.db")) as database, database:
        database.execute("create table if not exists orders (id)")
        database.execute("insert into orders values (?)", (number,))


def append_entry(folder, number):
    with (folder / "orders.jsonl").open("a") as file:
        file.write(f'{{"n": {number}}}\n' if number else "")


CHANGES = {
    "delta": commit_to_table,
    "iceberg": commit_to_iceberg,
    "sql": insert_row,
    "plugin": append_entry,
}


def trigger_on(format, folder):
    if format == "plugin":
        return Source("journal", "orders", {"path": str(folder / "orders.jsonl")}, poll="50ms")
    if format == "sql":
        return TableUpdate(folder / "shop.db", query="select max(id) from orders", poll="50ms")
    return TableUpdate(folder / "lake" if format == "delta" else folder, poll="50ms")


def install_plugin(folder):
    """Returns the folders to put on the path."""
    (metadata := folder / "headrace_journal-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: headrace_journal\nVersion: 1.0\n")
    entry_points = "[headrace.sources]\njournal = headrace_journal.source\n"
    (metadata / "entry_points.txt").write_text(entry_points)
    return [str(folder), str(PLUGIN)]


async def record(format, folder):
    from headrace_events.secret_store import SecretStore
    from headrace_events.settings import Settings
    from headrace_trigger.sources.plugins.watcher import watch_plugin
    from headrace_trigger.sources.tables import watch_table

    reports, polls = [], asyncio.Queue()

    class Link:
        workflow = source = ""
        since = datetime.now(UTC) if format == "sql" else DEPLOYED_AT
        secrets = SecretStore(Settings())

        def stored(self, table, key):
            return (
                table.decode(json.dumps({"position": reports[-1]["position"]})) if reports else None
            )

        async def publish(self, it):
            reports.append({"previous": it.previous, "position": it.position, "data": it.data})

        async def looked(self):
            polls.put_nowait(None)

    CHANGES[format](folder, 0)
    watch = watch_plugin if format == "plugin" else watch_table
    watching = asyncio.create_task(watch(trigger_on(format, folder).formula.leaf, Link()))
    watching.add_done_callback(lambda task: task.cancelled() or sys.exit(repr(task.exception())))
    await polls.get()
    for number in (1, 2):
        CHANGES[format](folder, number)
        while sum(bool(report["data"]) for report in reports) < number:
            await polls.get()
    watching.cancel()
    await asyncio.wait([watching])
    return reports


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.path += install_plugin(Path(scratch))
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        recorded = {format: asyncio.run(record(format, Path(scratch))) for format in CHANGES}
    print(json.dumps(recorded, indent=1))
