"""A local time that the clocks repeat must have its offset, where it decides what runs."""

from datetime import UTC, datetime
from functools import partial

import pytest

from headrace import Cron, UsageError, sleep, workflow
from headrace_model.times import parse_span
from tests.support.in_process import client_of

# Havana's clocks go back from 01:00 to midnight.
DAY, REPEATED = "2025-11-02", "2025-11-02T00:30"
FIRST, SECOND = "2025-11-02T00:30:00-04:00", "2025-11-02T00:30:00-05:00"


@workflow(on=Cron("0 6 1 7 *", "America/Havana"), start="2100-01-01")
def yearly():
    sleep("1ms")


@pytest.fixture
def client(tmp_path, monkeypatch):
    with client_of((yearly,), tmp_path, monkeypatch) as client:
        yield client


def test_a_repeated_time_is_refused_with_both_ways_to_write_it(client):
    for call in (
        partial(client.start, "yearly", at=REPEATED),
        partial(client.runs_between, "yearly", REPEATED, DAY),
        partial(client.runs_between, "yearly", DAY, REPEATED),
        partial(client.cancel_runs, "yearly", since=REPEATED),
        partial(client.repair_runs, "yearly", until=REPEATED),
        partial(client.repair_runs, "yearly", date=REPEATED),
    ):
        with pytest.raises(UsageError, match=f"occurs twice .* as {FIRST} or {SECOND}"):
            call()
    assert client.runs("yearly", until=REPEATED) == []


def test_a_date_or_a_time_with_an_offset_is_taken(client):
    midnight, second = (client.start("yearly", at=at, wait=True) for at in (DAY, SECOND))
    assert midnight.logical_time == datetime(2025, 11, 2, 4, tzinfo=UTC)
    assert client.runs_between("yearly", DAY, FIRST) == [midnight.id]
    assert client.runs_between("yearly", DAY, SECOND) == [midnight.id, second.id]


def test_a_date_as_an_end_includes_its_last_hour_where_that_is_repeated():
    _, end = parse_span(None, "2025-04-05", "America/Santiago")  # midnight goes back to 23:00
    assert end == datetime(2025, 4, 6, 3, 59, 59, 999999, tzinfo=UTC)
