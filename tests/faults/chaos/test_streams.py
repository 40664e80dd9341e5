"""A topic on three real brokers is read while services and brokers are killed."""

import json
import logging
import time
from collections import Counter
from itertools import islice

import pytest

from tests.faults.chaos.brokers import Brokers
from tests.faults.chaos.fleet import Fleet
from tests.faults.chaos.seen_records import NOTING_TASK, SeenRecords, numbered_records
from tests.support.site import Site
from tests.support.user_topics import KafkaTopic

RECORDS_PER_KEY, RECORDS_PER_SINGLE_KEY = 100, 10
PATIENCE_SECONDS = 300
WORKFLOWS = """
    @workflow(on=Topic("bulk").key_by("data.key").batch(50, wait="1d"))
    def in_batches():
        note()

    @workflow(on=Topic("single").key_by("data.key"))
    def one_by_one():
        note()
"""


class Stream:
    """Each fault strikes just after a part is sent, so that it meets records on their way."""

    def __init__(self, brokers, keys, parts, seen):
        self._topics = [KafkaTopic(brokers, name).create(6) for name in ("bulk", "single")]
        self._shapes = (keys, RECORDS_PER_KEY), (keys // 50, RECORDS_PER_SINGLE_KEY)
        self._records = [
            numbered_records(topic.name, *shape)
            for topic, shape in zip(self._topics, self._shapes, strict=True)
        ]
        self._producer = self._topics[0].producer(**{"queue.buffering.max.messages": 0})
        self._parts, self._seen = parts, seen
        self.sent = Counter()

    def send_part(self):
        failures = []
        for topic, records, (keys, each) in zip(
            self._topics, self._records, self._shapes, strict=True
        ):
            for key, value in islice(records, -(-keys * each // self._parts)):
                self._producer.produce(
                    topic.name, value, key, on_delivery=lambda error, _: failures.append(error)
                )
                self.sent[key] += 1
        assert self._producer.flush(PATIENCE_SECONDS) == 0
        assert not any(failures)

    def await_seen(self, records):
        seen, since = self._seen.catch_up(), time.monotonic()
        while seen < records:
            time.sleep(0.2)
            if self._seen.catch_up() > seen:
                seen, since = self._seen.records, time.monotonic()
            assert time.monotonic() - since < PATIENCE_SECONDS, f"stuck at {seen:,} records"


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("keys", [200, 10_000])
def test_each_record_is_seen_once_and_in_order(keys, needs_kafka, tmp_path, namespace, caplog):
    caplog.set_level(logging.CRITICAL, "aiokafka")  # or its retries would bury any failure
    with (
        Brokers(tmp_path / "kafka") as brokers,
        Site(tmp_path, brokers.address, namespace) as site,
    ):
        (tmp_path / "marks").touch()
        seen = SeenRecords(tmp_path / "marks")
        copies = {"trigger": 1, "planner": 1, "dispatcher": 1, "runner": 2}
        stream = Stream(brokers, keys, 8, seen)
        site.define(NOTING_TASK + WORKFLOWS)
        site.cli("deploy", site.project)
        fleet = Fleet(site, {"HEADRACE_LEASE": "30s", "HEADRACE_SLOTS": "8"}, copies)
        began = time.monotonic()

        def flow(after):
            stream.send_part()
            stream.await_seen(seen.catch_up() + 1)
            sent, seconds = stream.sent.total(), time.monotonic() - began
            print(f"{seconds:4.0f} s: {after}; {sent:,} sent, {seen.records:,} seen")

        def kill(name, *, wipe):
            with fleet.killed(name, wipe=wipe):
                pass
            flow(f"killed {'and wiped ' * wipe}a {name}")

        flow("started")
        kill("trigger", wipe=False)
        kill("planner", wipe=True)
        with brokers.killed(0):
            flow("killed a broker")
            kill("trigger", wipe=True)
        kill("runner", wipe=True)
        brokers.wait_until_whole()
        with brokers.killed(1):
            kill("dispatcher", wipe=True)
        kill("trigger", wipe=False)

        stream.await_seen(stream.sent.total())
        while not _is_idle(site.client):  # a record that was taken twice could still be on its way
            time.sleep(0.5)
        assert site.client.dead_letters() == []
        fleet.shut_down()
        seen.verify(stream.sent)
        print(f"{seen.records:,} records in {seen.runs:,} runs, and {seen.repeats} repeated tries")
        assert seen.records == keys * RECORDS_PER_KEY + keys // 50 * RECORDS_PER_SINGLE_KEY


def _is_idle(client):
    states = [each.live for each in client.workflows()]
    is_read = all(it and not it.pending and not it.topics[0].records for it in states)
    return is_read and not client.runs(states=("queued", "running"), limit=1)


def _audit(folder, lines):
    def line(key, run, *numbers, of=None):
        return json.dumps([key, run, [{"key": of or key, "number": n} for n in numbers]])

    (folder / "marks").write_text("".join(f"{line(*it[:-1], of=it[-1])}\n" for it in lines))
    SeenRecords(folder / "marks").verify({"a": 4, "b": 1})


A1, A2, B = ("a", "r1", 0, 1, None), ("a", "r2", 2, 3, None), ("b", "r3", 0, None)
WRONG = {
    "a run is lost": [A2, B],
    "the last run is lost": [A1, B],
    "a key is lost": [A1, A2],
    "a record is lost": [A1, ("a", "r2", 3, None), B],
    "two runs have the same records": [A1, A2, ("a", "r4", 2, 3, None), B],
    "runs are out of order": [A2, A1, B],
    "a batch is out of order": [A1, ("a", "r2", 3, 2, None), B],
    "a run is tried again after the next": [A1, A2, A1, B],
    "a record goes to another key": [A1, A2, ("b", "r3", 0, "a")],
}


def test_the_audit_allows_a_second_try(tmp_path):
    _audit(tmp_path, [A1, B, A1, A2])


@pytest.mark.parametrize("fault", WRONG)
def test_the_audit_fails_if(fault, tmp_path):
    with pytest.raises(AssertionError, match=r"should go on from|more or fewer"):
        _audit(tmp_path, WRONG[fault])
