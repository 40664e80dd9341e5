"""What jobs ask of the trigger service and the planner."""

import os
from datetime import UTC, datetime, timedelta

import fsspec
import pytest

from headrace.sources.files.settling import Stamp, WholeFolderSettling
from headrace_events.installation.catalog import Definition
from headrace_events.messages.attempts import AttemptStarted
from headrace_events.processor.step import Step
from headrace_model.formula import only
from headrace_model.triggers import NewFiles, Trigger
from headrace_trigger.core.files import REMEMBER_ONLY, on_remember_only
from headrace_trigger.watchers.files import NewFilesHost
from tests.sdk.databricks.tasks import script
from tests.support.file_watching import NO_RELEASE, Watch, drop
from tests.support.planning import Planning, failure


class WatchOfNewFiles(Watch):
    def __init__(self, place, **options):
        super().__init__(place)
        self.files = NewFiles(str(place), "**/*", timedelta(milliseconds=50), **options)
        self.source, self.since = str(self.files), datetime.now(UTC)
        self._definition = Definition(self.workflow, NO_RELEASE, Trigger(only(self.files)))

    async def publish(self, message):
        if not message.source.endswith(REMEMBER_ONLY):
            return await super().publish(message)
        step = Step(self._memory, datetime.now(UTC))
        on_remember_only(step, self.workflow, self.files, message)
        return self._memory.commit(step)


async def test_only_new_names_fire(tmp_path):
    drop(tmp_path, "old")
    watching, copied = WatchOfNewFiles(tmp_path), tmp_path / "since/deploy"
    drop(tmp_path, "since/deploy")
    os.utime(copied, (0, 0))  # as `cp -p` leaves it
    while copied.stat().st_ctime <= watching.since.timestamp() + 0.001:  # a coarse clock
        os.utime(copied, (0, 0))
    assert await watching.start().next_run() == ["since/deploy"]

    drop(tmp_path, "old", "since/deploy", "first", text="overwritten")
    assert await watching.next_run() == ["first"]

    (tmp_path / "old").unlink()
    drop(tmp_path, "second")
    assert await watching.next_run() == ["second"]
    drop(tmp_path, "old", text="back")
    assert await watching.next_run() == ["old"]

    await watching.stop()
    drop(tmp_path, "moved in")
    os.utime(tmp_path / "moved in", (0, 0))
    assert await watching.start().next_run() == ["moved in"]
    await watching.stop()


async def test_at_a_url_too(tmp_path):
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.pipe(f"{url}/old", b"1")
    watching = WatchOfNewFiles(url, poll=timedelta(milliseconds=50))
    assert await watching.start().next_error() is None
    store.pipe({f"{url}/old": b"overwritten", f"{url}/new": b"1"})
    assert await watching.next_run() == ["new"]
    await watching.stop()


def test_the_wait_starts_again_with_each_file_and_lasts_the_least_interval():
    settling, stamp = WholeFolderSettling(60, lambda *_: False), Stamp(1, 1, "")
    settling.observe("a", stamp, 0)
    settling.observe("b", stamp, 50)
    assert (settling.take_batch(109), list(settling.take_batch(110))) == ({}, ["a", "b"])
    settling.not_before = 500
    settling.observe("c", stamp, 120)
    assert (settling.take_batch(499), list(settling.take_batch(500))) == ({}, ["c"])


@pytest.mark.parametrize(("wait", "expected"), [(0, [62, 123]), (120, [])])
def test_a_folder_that_never_rests_fires_unless_the_job_waits_for_a_rest(folder, wait, expected):
    arrival = {"url": str(folder.path / "inbox"), "wait_after_last_change_seconds": wait}
    folder.job(script("t"), trigger={"file_arrival": arrival})
    (source,) = folder.workflow().trigger.sources
    settling, fired_at = NewFilesHost(source, WatchOfNewFiles(source.folder)).settling, []
    for second in range(180):
        settling.observe(f"{second}.csv", Stamp(1, 1, ""), second)
        fired_at += [second] if settling.take_batch(second) else []
    assert fired_at == expected


@pytest.mark.parametrize(("lasted", "wait"), [(20, 40), (90, 0)])
def test_the_wait_for_a_retry_counts_from_the_attempts_start(folder, lasted, wait):
    folder.job(script("t", max_retries=-1, min_retry_interval_millis=60_000))
    planning = Planning(folder.workflow()).start()
    planning.advance(1000)  # in the queue
    planning.send(AttemptStarted(planning.out["r", "t"].attempt, planning.driver.now, "runner"))
    planning.advance(lasted)
    failed_at = planning.driver.now
    planning.end("t", failure())
    (retry_at,) = (each.retry_at for each in planning.messages if getattr(each, "retry_at", None))
    assert retry_at - failed_at == timedelta(seconds=wait)
