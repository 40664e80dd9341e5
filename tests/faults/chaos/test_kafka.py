"""Real processes on three real brokers, while both are killed, stopped and wiped.

Sleeps here are how long a fault lasts. What is awaited is always an event.
"""

import logging
import random
import time
from contextlib import ExitStack, suppress
from itertools import count

import pytest

from headrace_events.topics import partition_of
from headrace_model.errors import Unreachable
from tests.faults.chaos.brokers import Brokers
from tests.faults.chaos.fleet import STATEFUL, Fleet
from tests.faults.chaos.workload import (
    ITEMS,
    PROBES,
    WORKFLOWS,
    Audit,
    Feeder,
    require_no_process_left,
)
from tests.support.kafka import consumer_of
from tests.support.site import Site

TAKEOVER_SECONDS = 15


class Chaos:
    def __init__(self, stack, folder, namespace, lease, copies, slots, seconds_apart):
        self.lease = lease
        self.brokers = stack.enter_context(Brokers(folder / "kafka"))
        self.site = site = stack.enter_context(Site(folder, self.brokers.address, namespace))
        site.write("flows.py", WORKFLOWS)
        site.cli("deploy", site.project)
        self._changelogs = [f"{namespace}.{name}-state" for name in STATEFUL[:3]]
        self.brokers.compact_eagerly(self._changelogs)
        self.fleet = Fleet(
            site, {"HEADRACE_LEASE": f"{lease}s", "HEADRACE_SLOTS": str(slots)}, copies
        )
        public = f"{namespace}.run-status", f"{namespace}.task-status"
        self._statuses = stack.enter_context(consumer_of(self.brokers, *public))
        self._audit = Audit()
        self._probes = count()
        assert {partition_of(name, 4) for name in PROBES} == {0, 1, 2, 3}

        def has_room(accepted):
            """Work always waits, but not more than a slow machine could finish afterwards."""
            return accepted * ITEMS < len(site.marks()) + 1000

        self._feeder = Feeder(site.client, seconds_apart, has_room=has_room)
        self._feeder.start()
        self._began = time.monotonic()
        self.flowing("started")

    def flowing(self, after):
        """The seconds that a new update takes to run a workflow on every partition."""
        began, id = time.monotonic(), f"probe-{next(self._probes)}"
        while True:
            with suppress(Unreachable):
                self.site.client.emit("probe", id=id)
                break
        self._read_until(lambda: self._audit.has_answered(id))
        seconds = time.monotonic() - began
        print(f"{began - self._began:5.0f} s: {after}; work flowed {seconds:.1f} s later")
        return seconds

    def _read_until(self, holds, patience=180):
        deadline = time.monotonic() + patience
        while not holds():
            assert time.monotonic() < deadline, self._audit.outstanding(self._feeder.accepted)
            self._audit.take_from(self._statuses)

    def heal_brokers(self, after):
        self.brokers.wait_until_whole()
        self.flowing(after)

    def wait_for_compaction(self):
        while not all(map(self.brokers.has_compacted, self._changelogs)):
            self.flowing("not compacted yet")

    def notifier_answers(self):
        began = time.monotonic()
        while not self.site.client.status().services["notifier"]:
            pass
        return time.monotonic() - began

    def conclude(self):
        accepted = self._feeder.finish()
        self._read_until(lambda: not self._audit.outstanding(accepted), patience=600)
        self._audit.verify(accepted, self.site.marks(), self.fleet.is_excused)
        assert self.site.client.dead_letters() == []
        assert [runner.id for runner in self.site.client.runners() if runner.busy] == []
        self.fleet.shut_down()
        require_no_process_left(self.site)


@pytest.fixture
def chaos_of(needs_kafka, tmp_path, namespace, caplog):
    caplog.set_level(logging.CRITICAL, "aiokafka")  # or its retries would bury any failure
    with ExitStack() as stack:
        yield lambda **shape: Chaos(stack, tmp_path, namespace, **shape)


@pytest.mark.integration
@pytest.mark.timeout(500)
def test_a_short_spell_of_chaos(chaos_of):
    copies = {"trigger": 1, "planner": 2, "dispatcher": 1, "runner": 2}
    chaos = chaos_of(lease=20, copies=copies, slots=8, seconds_apart=15)
    brokers, fleet = chaos.brokers, chaos.fleet
    chaos.wait_for_compaction()
    with fleet.stopped("planner"), brokers.killed(0), fleet.killed("dispatcher", wipe=True):
        pass
    with fleet.killed("runner", wipe=True), brokers.stopped(0, 1, 2):
        time.sleep(chaos.lease + 1)
    chaos.conclude()


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_ten_thousand_tasks_through_every_fault(chaos_of):
    copies = dict.fromkeys((*STATEFUL, "runner"), 2)
    chaos = chaos_of(lease=30, copies=copies, slots=40, seconds_apart=1)
    brokers, fleet, pick = chaos.brokers, chaos.fleet, random.Random(1)
    chaos.wait_for_compaction()
    with fleet.killed("notifier", wipe=True):
        takeovers = {"notifier": chaos.notifier_answers()}
    for name in STATEFUL[:3]:
        with fleet.killed(name, wipe=True):
            takeovers[name] = chaos.flowing(f"killed and wiped a {name}")
        with fleet.stopped(name):
            chaos.flowing(f"stopped a {name}")
    with fleet.killed("runner", wipe=True):
        chaos.flowing("killed a runner")
    with fleet.stopped("runner"):
        time.sleep(chaos.lease + 5)
    chaos.flowing("a runner came back after its lease")

    for number in range(3):
        with brokers.killed(number):
            chaos.flowing(f"killed broker {number}")
            with fleet.killed(pick.choice(STATEFUL), wipe=pick.random() < 0.5):
                pass
        chaos.heal_brokers("it came back")
        with brokers.stopped(number):
            chaos.flowing(f"stopped broker {number}")
        chaos.heal_brokers("it came back")
    for fault in (brokers.stopped, brokers.killed):
        with fault(0, 1, 2):
            time.sleep(chaos.lease + 10)
        chaos.heal_brokers(f"the cluster was {fault.__name__} for longer than a lease")
    with ExitStack() as all_at_once:
        for name in STATEFUL[:3] * 2:
            all_at_once.enter_context(fleet.killed(name, wipe=True))
    chaos.flowing("every disk was lost at once")

    while len(chaos.site.marks()) < 10_000:
        with fleet.killed(name := pick.choice([*copies]), wipe=pick.random() < 0.5):
            chaos.flowing(f"killed a {name}")

    chaos.conclude()
    print(f"seconds from a kill until a copy had taken over: {takeovers}")
    assert max(takeovers.values()) < TAKEOVER_SECONDS
