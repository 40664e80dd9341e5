"""A backup that is taken under load, and restored on the other bus, passes the audit."""

import secrets
import threading
import time
from contextlib import contextmanager

import pytest

from headrace_events.bus.kafka import snapshot
from tests.faults.chaos.fleet import STATEFUL
from tests.faults.chaos.whole_history import audit_of
from tests.faults.chaos.workload import ITEMS, WORKFLOWS, Feeder, require_no_process_left
from tests.support.site import Site

ENV = {"HEADRACE_STATUS_FORMAT": "json", "HEADRACE_SLOTS": "8"}
QUICK = [pytest.mark.integration, pytest.mark.timeout(500)]
LONG = [pytest.mark.long, pytest.mark.timeout(1800)]


@contextmanager
def timeline(site, feeder):
    """Moments, each with how many tasks had begun and how many updates were accepted by then."""
    moments, stop = [], threading.Event()

    def note():
        while not stop.is_set():
            counts = len(site.marks()), len(feeder.accepted)
            moments.append((time.time(), *counts))
            stop.wait(0.02)

    thread = threading.Thread(target=note)
    thread.start()
    try:
        while not moments:
            time.sleep(0.01)
        yield moments
    finally:
        stop.set()
        thread.join()


def until_tasks_have_begun(site, count):
    for _ in site.client.watch(tasks=True):
        if len(site.marks()) >= count:
            return


@pytest.mark.parametrize(
    ("kinds", "tasks"),
    [
        pytest.param("embedded kafka", 150, marks=QUICK),
        pytest.param("kafka embedded", 150, marks=QUICK),
        pytest.param("embedded kafka", 5000, marks=LONG),
        pytest.param("kafka embedded", 5000, marks=LONG),
        pytest.param("kafka kafka", 5000, marks=LONG),
    ],
)
async def test_a_backup_under_load_goes_on_elsewhere(kinds, tasks, kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_TRIES_WITHOUT_FENCING", 0)  # the worst case for the services

    def site_on(kind, name):
        (folder := tmp_path / name).mkdir()
        bus = kafka.address if kind == "kafka" else str(folder / "bus")
        return Site(folder, bus, f"t{secrets.token_hex(4)}")

    first, second = kinds.split()
    with site_on(first, "original") as original, site_on(second, "restored") as restored:
        original.write("flows.py", WORKFLOWS)
        up = original.up(env=ENV | {"HEADRACE_PARTITIONS": "4"})
        feeder = Feeder(
            original.client, 0.1, has_room=lambda count: count * ITEMS < len(original.marks()) + 400
        )
        feeder.start()
        until_tasks_have_begun(original, tasks)
        with timeline(original, feeder) as moments:
            backup = original.client.backup(tmp_path / "backup")
        _, begun, accepted_then = max(it for it in moments if it[0] <= backup.time.timestamp())
        accepted = feeder.finish()

        # The backup has cost the original nothing.
        audit = await audit_of(original, accepted)
        audit.verify(accepted, original.marks(), is_excused=lambda error: False)
        runners = [each.id for each in original.client.runners()]
        up.terminate()
        assert up.wait() == 0
        in_the_original = original.marks()

        restored.cli("restore", backup.file)
        assert restored.client.runs(states=["running"])
        services = restored.serve(*STATEFUL, "runner", env=ENV | {"HEADRACE_LEASE": "20s"})
        # What came after the backup is sent again, and so is an id that it has seen.
        for id in (accepted[0], *accepted[accepted_then:]):
            restored.client.emit("work", id=id)
        audit = await audit_of(restored, accepted)

        def is_excused(error):
            return any(runner in error for runner in runners) or "items failed" in error

        since = original.marks()[len(in_the_original) :]
        later = known_to(audit, in_the_original[begun:], but_for=since)
        audit.verify(accepted, [*in_the_original[:begun], *later, *since], is_excused)
        assert since
        assert restored.client.dead_letters() == []
        assert restored.client.doctor() == []
        for process in reversed(services):
            process.terminate()
            assert process.wait() == 0
            assert "records lost" not in process.log.read_text()
        require_no_process_left(restored)


def known_to(audit, marks, but_for):
    """Of the attempts that began after the backup's moment, it has only those already assigned."""
    again = {mark.rpartition(" ")[0] for mark in but_for}
    return [
        mark
        for mark in marks
        for run, task, attempt, _ in [mark.split()]
        if f"{run} {task} {attempt}" not in again
        and int(attempt) <= audit.tasks.get((run, task), {"attempts": 0})["attempts"]
    ]
