"""The clock of a real `up` jumps, by libfaketime. The machine's own clock is never set."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.servers import skip_for_lack_of

pytestmark = pytest.mark.integration

HOUR, TEN_YEARS = 3600, 3650 * 86400
FLOWS = """
@task
def note(name): mark(name)

@task(retries=1, retry_delay="2s")
def flaky():
    if context().attempt == 1:
        raise RuntimeError("once")

@workflow(on=Every("1s"), catchup={catchup!r}, max_concurrent_runs=10)
def ticking(): sleep("1ms")

@workflow(max_concurrent_runs=10, timeout="40m")
def long_nap(): sleep("30m")

@workflow(timeout="30m", max_concurrent_runs=10)
def short_nap(): sleep("1s") >> flaky()

@workflow(on=Asset("edits").debounce("20m"))
def quiet(): note("quiet")

@workflow(on=Asset("rows").batch(100, wait="2s"))
def batched(): note("batched")

@workflow
def rated(): note.options(pool=Pool("api", rate="1/s")).map(["a", "b"])
"""


class FakeClock:
    def __init__(self, folder):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        if library is None:
            skip_for_lack_of("libfaketime is not installed. Debian's package is faketime.")
        self._file = folder / "faketime"
        self.env = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",  # as when a real clock is set
        }
        self.set(0)

    def set(self, seconds):
        self._offset = timedelta(seconds=seconds)
        (new := self._file.with_suffix(".new")).write_text(f"{seconds:+d}\n")
        os.replace(new, self._file)

    def now(self):
        return datetime.now(UTC) + self._offset


@pytest.fixture
def clock(tmp_path):
    return FakeClock(tmp_path)


def wait_for_tick(site, clock):
    """Until a tick of about the clock's present time has run. None may have run twice."""
    since, ran = clock.now(), {}
    for status in site.client.watch("ticking", from_start=True):
        if status.state == "success":
            assert ran.setdefault(status.logical_time, status.run_id) == status.run_id
            if since < status.logical_time <= clock.now():
                break
    return ran


def check_new_timers(site):
    nap = site.client.start("long_nap")
    site.client.emit("edits")
    batches = site.marks().count("batched")
    site.client.emit("rows")
    for each in [site.client.start(name) for name in ("short_nap", "rated")]:
        assert site.client.wait(each).state == "success"
    site.ended("batched", batches + 1)
    assert site.client.show(nap).state == "running"
    assert "quiet" not in site.marks()
    return nap


@pytest.mark.parametrize("jump", [HOUR, -HOUR], ids=["forward", "back"])
def test_timers_and_schedules_outlast_a_jump_and_its_return(site, clock, jump):
    site.up(FLOWS.format(catchup="latest"), env=clock.env)
    naps = [check_new_timers(site)]
    for offset in (jump, 0):
        clock.set(offset)
        wait_for_tick(site, clock)
        naps.append(check_new_timers(site))

    assert {site.client.show(each).state for each in naps} == {"running"}
    assert any("clock" in each for each in site.client.status().problems)


def test_a_jump_is_noticed_though_no_service_was_running(site, clock):
    clock.set(HOUR)
    up = site.up(FLOWS.format(catchup="latest"), env=clock.env)
    site.cli("deploy", site.project, env=clock.env)
    nap = check_new_timers(site)
    for offset, way in ((0, "back"), (2 * HOUR, "forward")):
        up.kill()
        up.wait()
        clock.set(offset)
        up = site.up(env=clock.env)
        wait_for_tick(site, clock)
        assert f"jumped {way}" in up.log.read_text()
        assert f"jumped {way}" in site.cli("status", env=clock.env).stdout

    check_new_timers(site)
    assert site.client.show(nap).state == "running"


def test_ten_years_are_not_caught_up(site, clock):
    site.up(FLOWS.format(catchup="all"), env=clock.env)
    wait_for_tick(site, clock)
    clock.set(TEN_YEARS)
    assert len(wait_for_tick(site, clock)) < 200
    assert "clock jumped" in site.reaches("skipped").reason
    clock.set(0)
    wait_for_tick(site, clock)


def test_services_on_kafka_outlast_a_jump_and_its_return(kafka_site, clock):
    kafka_site.env["HEADRACE_PARTITIONS"] = "2"
    kafka_site.up(FLOWS.format(catchup="latest"), env=clock.env)
    for offset in (0, HOUR // 2, 0):
        clock.set(offset)
        wait_for_tick(kafka_site, clock)
    check_new_timers(kafka_site)
    alerts = (
        it for it in kafka_site.client.watch(from_start=True, triggers=True) if not it.workflow
    )
    assert ["forward" in next(alerts).reason, "back" in next(alerts).reason] == [True, True]


def test_kafka_refuses_a_clock_that_is_far_ahead_and_the_error_says_so(kafka_site, clock):
    kafka_site.define("@workflow\ndef flow(): empty()")
    kafka_site.cli("deploy", kafka_site.project)
    clock.set(3 * HOUR)
    refused = kafka_site.cli("emit", "orders", status=3, env=clock.env)
    assert "Check this machine's clock" in refused.stderr
