"""Real processes on three real brokers, while both are killed, stopped and wiped.

Sleeps here are how long a fault lasts. What is awaited is always an event.
"""

import random
import time
from contextlib import ExitStack

import pytest

from tests.chaos.brokers import Brokers
from tests.chaos.fleet import STATEFUL, Fleet
from tests.chaos.workload import (
    TASKS_PER_UPDATE,
    WORKFLOWS,
    Audit,
    Feeder,
    require_no_process_left,
)
from tests.support.kafka import consumer_of
from tests.support.site import Site

TAKEOVER_SECONDS = 15


class Chaos:
    def __init__(self, stack, folder, namespace, lease, copies, seconds_apart):
        self.lease = lease
        self.brokers = stack.enter_context(Brokers(folder / "kafka"))
        self.site = site = stack.enter_context(Site(folder, self.brokers.address, namespace))
        site.define(WORKFLOWS)
        site.cli("deploy", site.project)
        self._changelogs = [f"{namespace}.{name}-state" for name in STATEFUL[:3]]
        self.brokers.compact_eagerly(self._changelogs)
        self.fleet = Fleet(site, {"HEADRACE_LEASE": f"{lease}s"}, copies)
        public = f"{namespace}.run-status", f"{namespace}.task-status"
        self._statuses = stack.enter_context(consumer_of(self.brokers, *public))
        self._audit = Audit()
        self._feeder = Feeder(site.client, seconds_apart)
        self._feeder.start()
        self._began = time.monotonic()
        self.flowing("started")

    def flowing(self, after):
        """Waits for an update published from now on to go all the way through."""
        began, id = time.monotonic(), f"update-{len(self._feeder.accepted) + 1}"
        self._read_until(lambda: not self._audit.outstanding([id]).get("updates with no run"))
        (run,) = (r["run_id"] for r in self._audit.runs.values() if r["events"][0]["id"] == id)
        self._read_until(lambda: self._audit.runs[run]["state"] not in ("queued", "running"))
        seconds = time.monotonic() - began
        print(f"{began - self._began:5.0f} s: {after}; a new run ended {seconds:.1f} s later")
        return seconds

    def _read_until(self, holds, patience=180):
        deadline = time.monotonic() + patience
        while not holds():
            assert time.monotonic() < deadline, self._audit.outstanding(self._feeder.accepted)
            self._audit.take_from(self._statuses)

    def heal_brokers(self, after):
        self.brokers.wait_until_whole()
        self.flowing(after)

    def conclude(self, least_tasks):
        accepted = self._feeder.finish(at_least=least_tasks // TASKS_PER_UPDATE + 10)
        self._read_until(lambda: not self._audit.outstanding(accepted), patience=600)
        assert self._audit.verify(accepted, self.site.marks(), self.fleet.is_excused) >= least_tasks
        assert self.site.client.dead_letters() == []
        assert [runner.id for runner in self.site.client.runners() if runner.busy] == []
        assert all(map(self.brokers.has_compacted, self._changelogs[1:]))
        self.fleet.shut_down()
        require_no_process_left(self.site)


@pytest.fixture
def chaos_of(needs_kafka, tmp_path, namespace):
    with ExitStack() as stack:
        yield lambda **shape: Chaos(stack, tmp_path, namespace, **shape)


@pytest.mark.timeout(500)
def test_a_short_spell_of_chaos(chaos_of):
    copies = {"trigger": 1, "planner": 2, "dispatcher": 1, "runner": 2}
    chaos = chaos_of(lease=20, copies=copies, seconds_apart=2)
    brokers, fleet = chaos.brokers, chaos.fleet
    with fleet.stopped("planner"), brokers.killed(0), fleet.killed("dispatcher", wipe=True):
        pass
    with fleet.killed("runner", wipe=True), brokers.stopped(0, 1, 2):
        time.sleep(chaos.lease + 1)
    chaos.conclude(least_tasks=300)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_ten_thousand_tasks_through_every_fault(chaos_of):
    copies = dict.fromkeys((*STATEFUL, "runner"), 2) | {"notifier": 1}
    chaos = chaos_of(lease=30, copies=copies, seconds_apart=2)
    brokers, fleet, pick = chaos.brokers, chaos.fleet, random.Random(1)
    takeovers = {}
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

    chaos.conclude(least_tasks=10_000)
    assert max(takeovers.values()) < TAKEOVER_SECONDS
