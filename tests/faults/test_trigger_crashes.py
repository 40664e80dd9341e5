"""However the trigger service is killed, each asset update and each file is in exactly one run."""

import asyncio
import random
import shutil
import threading
from collections import Counter, deque
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pytest

from headrace_events.codec import encoding
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.topics import RUN_REQUESTS

SEED = 7
EACH_KIND = 1000
REPEATS = 200
LANES = 4  # assets, and as many folders: enough workflows for every copy to own some
IN_FLIGHT = 200
BURST = 20
ALL_RUNS = 100_000
KILLS_BY_COPIES = {1: 8, 2: 4}  # a Kafka group takes six seconds to miss a member
WORKFLOWS = "".join(
    f"""
    @workflow(on=Asset("lane-{lane}"), max_concurrent_runs={EACH_KIND})
    def asset_{lane}():
        empty("nothing")

    @workflow(
        on=FileArrival("lane-{lane}", settle="20ms", max_files=10), max_concurrent_runs={EACH_KIND}
    )
    def file_{lane}():
        empty("nothing")
    """
    for lane in range(LANES)
)


class Item(NamedTuple):
    kind: str
    lane: int
    name: str


class Kill(NamedTuple):
    time: datetime
    unanswered: set[Item]  # sent before it, and not yet seen in a run


class Traffic:
    """Sends items, and follows the runs that take them."""

    def __init__(self, site):
        self.unanswered = set()
        self.answered = set()
        self._site = site
        self._runs = set()
        self._statuses = site.client.watch(from_start=True)

    def send(self, item):
        if item.kind == "asset":
            self._site.client.emit(f"lane-{item.lane}", id=item.name)
        else:
            (self._site.folder / f"lane-{item.lane}" / item.name).write_text(item.name)
        if item not in self.answered:
            self.unanswered.add(item)

    def await_more_runs(self):
        next(status for status in self._statuses if status.run_id not in self._runs)
        for run in self._site.client.runs(limit=ALL_RUNS):
            if run.id not in self._runs:
                self._runs.add(run.id)
                self.answered |= {item_of(run.workflow, event) for event in run.events}
        self.unanswered -= self.answered

    def await_all(self):
        while self.unanswered:
            self.await_more_runs()


class Copy:
    """A copy of the trigger service, with a disk that outlives its process."""

    def __init__(self, site, number):
        self._site = site
        self._cache = site.folder / f"trigger-cache-{number}"
        self.start()

    def start(self):
        (self._process,) = self._site.serve("trigger", env={"HEADRACE_CACHE_DIR": str(self._cache)})

    def kill(self):
        assert self._process.poll() is None, "it died by itself"
        self._process.kill()
        self._process.wait()

    def lose_disk(self):
        shutil.rmtree(self._cache)


@contextmanager
def request_times(site):
    """When the trigger service wrote each run's request. Read as they come, as they get trimmed."""
    times, is_over = {}, threading.Event()

    async def read():
        async with connect(Settings(bus=site.bus, namespace=site.namespace)) as installation:
            partitions = installation.partitions(RUN_REQUESTS)
            async with installation.bus.read(dict.fromkeys(partitions, 0)) as reader:
                while not (
                    is_over.is_set() and reader.reached(await installation.bus.ends(partitions))
                ):
                    for each in await reader.read(0.1):
                        for request in encoding.decode_all(each):
                            times[request.run_id] = datetime.fromtimestamp(each.appended_at, UTC)

    reading = threading.Thread(target=lambda: asyncio.run(read()), daemon=True)
    reading.start()
    try:
        yield times
    finally:
        is_over.set()
    reading.join()


def item_of(workflow, event):
    name = event.id if event.kind == "asset" else Path(event.name).name
    return Item(event.kind, int(workflow.rpartition("_")[2]), name)


def shuffled_workload(chance):
    items = [Item(kind, n % LANES, str(n)) for kind in ("asset", "file") for n in range(EACH_KIND)]
    items += chance.sample(items[:EACH_KIND], REPEATS)
    chance.shuffle(items)
    return items


def send_under_fire(workload, traffic, copies, chance):
    """Kill a copy once in each equal stretch of the work, at a random point of its progress."""
    unsent, kills = deque(workload), []
    count = KILLS_BY_COPIES[len(copies)]
    stretch = (2 * EACH_KIND - 2 * IN_FLIGHT) // count

    def send(how_many):
        for _ in range(min(how_many, len(unsent))):
            traffic.send(unsent.popleft())

    for number in range(count):
        point = number * stretch + chance.randrange(1, stretch)
        while len(traffic.answered) < point:
            send(IN_FLIGHT - len(traffic.unanswered))
            traffic.await_more_runs()
        victim = chance.choice(copies)
        send(BURST)
        victim.kill()
        kills.append(Kill(datetime.now(UTC), set(traffic.unanswered)))
        send(BURST)
        if number % 2:
            victim.lose_disk()
        victim.start()
    send(len(unsent))
    return kills


@pytest.mark.long
def test_each_update_and_each_file_is_in_exactly_one_run(any_site):
    site, chance = any_site, random.Random(SEED)
    for lane in range(LANES):
        (site.folder / f"lane-{lane}").mkdir()
    site.define(WORKFLOWS)
    site.cli("deploy", site.project)
    site.serve("planner")
    copies = [Copy(site, number) for number in range(2 if site.bus.startswith("kafka") else 1)]
    traffic, workload = Traffic(site), shuffled_workload(chance)

    with request_times(site) as requested_at:
        kills = send_under_fire(workload, traffic, copies, chance)
        traffic.await_all()
    # A lane keeps its order, so any double would come before the run of its last item.
    lasts = [Item(kind, lane, "last") for kind in ("asset", "file") for lane in range(LANES)]
    for item in lasts:
        traffic.send(item)
    traffic.await_all()

    runs = site.client.runs(limit=ALL_RUNS)
    taken = [(item_of(run.workflow, event), run.id) for run in runs for event in run.events]
    assert Counter(item for item, _ in taken) == Counter({*workload, *lasts})
    assert site.client.dead_letters() == []
    # By the trigger service's own record, so that a slow planner cannot fake this.
    taken_at = {item: requested_at[run_id] for item, run_id in taken if item not in lasts}
    outstanding = [
        Counter(item.kind for item in kill.unanswered if taken_at[item] > kill.time)
        for kill in kills
    ]
    print(f"Outstanding at each kill: {outstanding}")
    assert all(outstanding)
    assert sum(outstanding, Counter()).keys() == {"asset", "file"}
