"""Each period's last run saw the last version of all its parts, whatever happens on the way.

The real trigger and planner cores play hours to days to a trailing window. Updates come in any
order, again and late, runs end in any order, and either service loses its memory between any two
of its steps. The deploy itself may come after some of the updates.
"""

import json
import random
from collections import Counter, deque

import msgspec
import pytest

from headrace import Asset, empty, workflow
from headrace_events.installation.catalog import Definition
from headrace_events.messages.operations import SetPaused
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.runs import RunRequest
from headrace_events.messages.storage import Deployment
from headrace_events.processor.step import Origin
from headrace_events.records import Partition
from headrace_model.partitions import normalise
from headrace_planner.core import key_queues
from headrace_trigger.core.by_partition import earlier_updates, join_runs
from headrace_trigger.core.by_partition.pending_store import PendingStore
from headrace_trigger.core.by_partition.roll_ups import RollUp
from tests.support.cores import only
from tests.support.planning import Planning, build
from tests.support.triggering import Triggering

CLICKS = Asset("clicks", "hour", "Europe/Paris")
RATES, TOTALS = Asset("rates", "week", "Europe/Paris"), Asset("totals", "day", "Europe/Paris")
DAYS = ("2026-10-24", "2026-10-25")  # the second has 25 hours
HOURS = {day: [*map(str, normalise(day, TOTALS.calendar).parts(CLICKS.calendar))] for day in DAYS}
WEEK = "2026-W43"
SEEDS = range(12)


class Play:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.trigger = Triggering()
        flows = {
            "daily": (CLICKS.complete("day") & RATES, [TOTALS]),
            "trend": (TOTALS.trailing(2), []),
        }
        self.specs = [
            build(workflow(self.body(outlets), name=name, on=on, max_concurrent_runs=4))
            for name, (on, outlets) in flows.items()
        ]
        self.planner = Planning(*self.specs)
        self.planner.driver.blobs = self.trigger.driver.blobs = (
            self.planner.driver.blobs | self.trigger.driver.blobs
        )
        self.updates, self.requests = deque(), deque()  # the two topics between the services
        self.offset = self.deployed_at = 0
        self.last, self.seen, self.new = {}, set(), []
        self.events, self.last_run = {}, {}

    def body(self, outlets):
        return lambda: empty("work", outlets=outlets)

    def deploy(self):
        releases, driver = self.planner.releases, self.trigger.driver
        definitions = [Definition(it.name, releases[it.name], it.trigger) for it in self.specs]
        packed = driver.pack(msgspec.json.encode(definitions))
        self.note(driver.feed(Deployment("id", driver.now, "p", True, "/", packed, (self.offset,))))
        self.deployed_at = self.offset

    def publish(self, update):
        if (update.asset, update.id) not in self.seen:
            self.seen.add((update.asset, update.id))
            self.last[update.asset, update.partition] = update.id
            self.new.append((self.offset, update))
        self.updates.append((update, Origin(Partition("asset-updates", 0), self.offset)))
        self.offset += 1

    def note(self, messages):
        for request in only(RunRequest, messages or ()):
            self.events[request.run_id] = json.loads(self.trigger.driver.unpack(request.events))
            self.requests.append(request)

    def act(self):
        """One step of one service. False if nothing is left to do."""
        driver, planner, draw = self.trigger.driver, self.planner, self.chance.random()
        driver.now = planner.driver.now = driver.now + (driver.now.resolution * 1000)
        if draw < 0.02:
            driver.restore()
        elif draw < 0.04:
            planner.driver.restore()
        elif draw < 0.6 and self.updates:
            self.note(driver.feed(*self.updates.popleft()))
        elif draw < 0.7:
            self.note(driver.fire_one())
        elif draw < 0.95 and self.requests:
            planner.send(self.requests.popleft())
        elif draw >= 0.95 and planner.out:
            self.end_a_run()
        is_due = driver.next_due and driver.next_due <= driver.now
        return bool(self.updates or self.requests or planner.out or is_due)

    def end_a_run(self):
        run_id, task = self.chance.choice(list(self.planner.out))
        self.planner.messages.clear()
        self.planner.end(task, run_id=run_id)
        status = self.planner.runs[run_id]
        self.last_run[status.workflow, status.partition] = run_id
        for update in only(AssetUpdate, self.planner.messages):
            self.publish(msgspec.structs.replace(update, id=run_id))

    def pause(self, is_paused):
        request = SetPaused(str(self.offset), "daily", "me", paused=is_paused)
        self.note(self.trigger.driver.feed(request))

    def run(self):
        chance = self.chance
        parts = [("clicks", hour) for day in DAYS for hour in HOURS[day]] + [("rates", WEEK)]
        chance.shuffle(parts)
        for _ in range(8):  # corrections, most of them late
            parts.insert(len(parts) - int(chance.expovariate(0.1)) % 40, chance.choice(parts))
        parts.append(("rates", WEEK))  # so that no day is wholly from before the deploy
        parts += chance.sample(parts, 3)
        deploy_at, pause_at, sent = chance.choice([0, chance.randrange(45)]), 46, []
        for number, (asset, partition) in enumerate(parts):
            if number == deploy_at:
                self.deploy()
            if number in (pause_at, pause_at + 6) and deploy_at % 2:
                self.pause(number == pause_at)
            sent.append(AssetUpdate(asset, f"v{number}", partition))
            self.publish(sent[-1])
            if chance.random() < 0.1:
                self.publish(chance.choice(sent))
            for _ in range(chance.randrange(5)):
                self.act()
        while self.act():
            pass
        return self

    def check(self):
        needs = {
            ("daily", day): [*(("clicks", hour) for hour in HOURS[day]), ("rates", WEEK)]
            for day in DAYS
        }
        needs["trend", DAYS[1]] = [("totals", day) for day in DAYS]
        assert self.last_run.keys() == needs.keys()
        for period, parts in needs.items():
            saw = [
                (it["name"], it["partition"], it["id"]) for it in self.events[self.last_run[period]]
            ]
            # A side that is not rolled up gives a run all that is pending, the newest last.
            saw = [it for it in saw[:-1] if it[0] != "rates"] + saw[-1:]
            assert saw == [(*part, self.last[part]) for part in parts], period
        taken = (it for events in self.events.values() for it in events if not it.get("context"))
        accepted = (update.id for offset, update in self.new if offset >= self.deployed_at)
        assert Counter(event["id"] for event in taken) == Counter(accepted)


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(join_runs, "_RUNS_PER_STEP", 1)
    monkeypatch.setattr(earlier_updates, "_UPDATES_PER_STEP", 5)


@pytest.mark.parametrize(
    "seeds", [SEEDS, pytest.param(range(100, 300), marks=pytest.mark.long)], ids=["few", "many"]
)
def test_each_periods_last_run_saw_the_last_version_of_all_its_parts(seeds):
    for seed in seeds:
        print("seed", seed)
        Play(seed).run().check()


def keep_the_first_version(store, partition, source, payload, real=PendingStore.set_consumed):
    real(store, partition, source, store.consumed(partition, source) or payload)


def have_24_hours(roll_up, window, real=RollUp.take):
    return real(roll_up, window)[:24]


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (key_queues, "is_by_period", lambda *_: False),
        (PendingStore, "set_consumed", keep_the_first_version),
        (RollUp, "take", have_24_hours),
        (earlier_updates, "send_later", lambda *_: None),
        (join_runs, "carry_on_later", lambda step, _: None),
    ],
    ids=["runs overlap", "stale part", "24 hours", "no earlier parts", "work is dropped"],
)
def test_the_property_catches_a_planted_fault(monkeypatch, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError):  # noqa: PT012
        for seed in SEEDS:
            Play(seed).run().check()
