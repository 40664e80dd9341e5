"""The CPU time that the trigger service spends on joins and roll-ups, as its state grows.

Set YEARS=3 for three years of hours in each of the 100 segments, which takes many minutes.
"""

import gc
import os
import time
from datetime import UTC, datetime, timedelta

import msgspec

from benchmarks.keys import NOW, Service
from headrace import Asset, empty, workflow
from headrace_events.installation.catalog import Definition
from headrace_events.messages.operations import AskTrigger
from headrace_events.messages.payloads import NULL, Blob, Payload
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.runs import Release, RunRequest
from headrace_events.messages.storage import Deployment
from headrace_events.messages.trigger_inbox import AssetArrived
from headrace_trigger.core.triggers import TimerEvent, Triggers

A, B, C = Asset("a"), Asset("b"), Asset("c")
SEGMENTS, DAYS = 100, round(float(os.environ.get("YEARS", "0.1")) * 365)


def deployed(on):
    spec = workflow(lambda: empty(), name="flow", on=on).build(".", "joins.py").spec
    definition = Definition("flow", Release("v", NULL, Blob("", "", 0, 0, 0)), spec.trigger)
    service = Service(lambda step: Triggers(step, 0, 1), TimerEvent)
    packed = Payload(msgspec.json.encode([definition]).decode())
    service.send(Deployment("id", NOW, "project", True, "/src", packed, (0,)))
    return service


def update(service, asset, id, partition=None):
    messages = service.send(AssetArrived(AssetUpdate(asset, id, partition), NOW, 0, 0))
    return [each for each in messages if isinstance(each, RunRequest)]


def seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def roll_up():
    service = deployed(Asset("a", period="hour").complete("day"))

    def day(number):
        start = datetime(2023, 1, 1, tzinfo=UTC) + timedelta(number)
        hours = (f"{start:%F}T{hour:02}/{it}" for hour in range(24) for it in range(SEGMENTS))
        assert sum(len(update(service, "a", each, each)) for each in hours) == SEGMENTS

    costs = [seconds(lambda n=n: day(n)) / 24 / SEGMENTS * 1e6 for n in range(DAYS)]
    first, last = sorted(costs[:3])[1], sorted(costs[-3:])[1]
    return (
        f"an hour of a roll-up in {SEGMENTS} segments costs {first:.0f} µs at first, "
        f"and {last:.0f} after {DAYS:,} days",
        last < 1.5 * first,
    )


def join(count):
    """Seconds for an update that releases nothing, for `why`, and for each run of a release."""
    service = deployed(A & B & C)
    for number in range(count):
        update(service, "a", str(number), f"p{number}")
    idle = seconds(lambda: [update(service, "b", str(number)) for number in range(count)]) / count
    service.commit()
    why = seconds(lambda: service.send(*[AskTrigger("1", "flow", "me")] * 20)) / 20
    return idle, why, seconds(lambda: update(service, "c", "1")) / count


def measure():
    gc.set_threshold(20_000)  # as the services run
    yield roll_up()
    few, many = join(300), join(3000)
    subjects = ("an update with no partition", "the trigger's state", "releasing a partition")
    for subject, one, other in zip(subjects, few, many, strict=True):
        yield (
            f"{subject} costs {one * 1e3:.2f} ms while 300 partitions wait, "
            f"and {other * 1e3:.2f} while 3,000 do",
            other < 2 * one,
        )
