"""Orders that wait for a payment and may be withdrawn, judged by when each event was published."""

import asyncio
import json
import math
from collections import defaultdict

from headrace import Asset, task, wait_for_event, workflow
from headrace_events import topics
from headrace_events.messages.public import AssetUpdate, RunStatus, TaskStatus
from tests.faults.simulation.scheduler import EPOCH, seconds

TIMEOUT, LOOKBACK = 2, 1
_CLOCK_SKEW = 0.05
_ORDERS = 4


def _by_order(asset):
    return Asset(asset).key_by("id.split('-')[0]")


@task
def reserve(): ...


@workflow(on=_by_order("placed"), cancel_on=_by_order("withdrawn"), max_concurrent_runs=3)
def checkout():
    paid = wait_for_event(_by_order("paid"), None, TIMEOUT, LOOKBACK, allow_failure=True)
    reserve() >> paid


async def shop(users, faults, random, busy_seconds):
    async def emit_at(second, asset, order):
        await asyncio.sleep(second)
        await users.emit(asset, f"order{order}-{asset}")

    events = []
    for order in range(_ORDERS):
        events.append((placed := random.uniform(2, busy_seconds), "placed", order))
        for asset, chance in (("paid", 0.8), ("withdrawn", 0.4)):
            if random.random() < chance:
                events.append((placed + random.uniform(-2, 4), asset, order))
    # Once the other faults are over, payments come in time but may be read after their timeouts.
    calm = 3 * busy_seconds
    for order in range(_ORDERS, _ORDERS + 3):
        events += [(calm, "placed", order), (calm + TIMEOUT - 0.3, "paid", order)]
    pause = faults.pause_a_trigger(calm + TIMEOUT - 0.5, seconds=3)
    await asyncio.gather(pause, *(emit_at(*each) for each in events))


class WaitPromises:
    def __init__(self, promises):
        self._promises = promises
        self._published = defaultdict(list)  # of a repeated event, any copy may be the one read
        self._keys = {}
        self._deadlines = {}

    def on_message(self, message):
        match message:
            case AssetUpdate(id=str(id)):
                self._published[id].append(seconds())
            case RunStatus(workflow="checkout"):
                self._keys[message.run_id] = message.key
                if "by the event" in (message.reason or ""):
                    self._on_cancelled(message.key)
            case TaskStatus(workflow="checkout", node="wait_for_event", state="waiting"):
                deadline = (message.time - EPOCH).total_seconds() + TIMEOUT
                self._deadlines.setdefault(message.run_id, deadline)
            case TaskStatus(workflow="checkout", node="wait_for_event") if message.attempts:
                self._on_wait_ended(message, self._keys[message.run_id])

    def _came(self, key, asset):
        """The earliest and the latest that it can have come."""
        times = self._published[f"{key}-{asset}"] or [math.inf]
        return min(times) - _CLOCK_SKEW, max(times) + _CLOCK_SKEW

    def _on_cancelled(self, key):
        self._promises.seen["runs cancelled by an event"] += 1
        may_be_later = self._came(key, "placed")[0] <= self._came(key, "withdrawn")[1] < math.inf
        self._promises.require(may_be_later, "no earlier event cancels a run", key)

    def _on_wait_ended(self, status, key):
        require, deadline = self._promises.require, self._deadlines[status.run_id]
        placed, paid, withdrawn = (self._came(key, it) for it in ("placed", "paid", "withdrawn"))
        self._promises.seen[f"waits for an event that ended as {status.state}"] += 1
        if status.state == "cancelled":
            return
        if status.state == "success":
            may_count = placed[0] - LOOKBACK <= paid[1] and paid[0] <= deadline
            is_its_own = json.loads(status.values)["id"] == f"{key}-paid"
            require(may_count and is_its_own, "only an event that came in time ends a wait", key)
        else:
            must_count = placed[1] - LOOKBACK <= paid[0] and paid[1] <= deadline
            require(not must_count, "no wait misses an event that came in time", key)
        end = paid[0] if status.state == "success" else deadline
        require(not placed[1] < withdrawn[0] < withdrawn[1] < end, "no cancel is missed", key)

    def check_nothing_is_left(self, states):
        for partition, state in states.items():
            if partition.topic == topics.PLANNER_STATE.name:
                left = [key for key in state if key.startswith(("listener/", "unfinished/"))]
                self._promises.require(not left, "an ended run listens to nothing", left)
