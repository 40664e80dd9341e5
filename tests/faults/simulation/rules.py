"""Clicks that are filtered, batched and debounced, and parcels that are joined by key."""

import asyncio
import json
import re
from collections import Counter
from datetime import datetime
from functools import cache

from headrace import Asset, task, workflow
from headrace_events import topics
from headrace_events.messages.public import AssetUpdate, DeadLetter
from headrace_events.messages.runs import RunRequest
from tests.support.planning import build

WORKFLOWS = ("tally", "digest", "ship")
SIZE, WAIT, QUIET = 3, 1.5, 0.8
_READERS = {"clicked": ["tally", "digest"], "boxed": ["ship"], "labelled": ["ship"]}
_CLOCK_SKEW = 0.05
_KEY = "id.split('-')[1]"


@task
def handle(): ...


@cache
def specs(edition=""):
    """An edition changes the text of every rule, and not what it does."""
    clicks = Asset("clicked").where("'bot' not in id").key_by(_KEY + edition)
    boxed, labelled = (Asset(name).key_by(_KEY + edition) for name in ("boxed", "labelled"))
    triggers = (clicks.batch(SIZE, WAIT), clicks.debounce(QUIET), boxed & labelled)
    return [
        build(workflow(lambda: handle(), name=name, on=on))
        for name, on in zip(WORKFLOWS, triggers, strict=True)
    ]


async def browse(users, random, busy_seconds, promises):
    async def emit_at(second, asset, id):
        await asyncio.sleep(second)
        await users.emit(asset, id)

    async def edit_rules_at(second):
        await asyncio.sleep(second)
        promises.rules.were_edited = True
        users.specs = [each for each in users.specs if each.name not in WORKFLOWS]
        users.specs += specs(" | trim")
        await users.deploy()

    events = [("clicked", f"click{n}-{random.choice(['a', 'a', 'b', 'bot'])}") for n in range(14)]
    events += [(asset, f"{asset}-{key}") for asset in ("boxed", "labelled") for key in "xyz"]
    events.append(("clicked", "keyless"))
    await asyncio.gather(
        *(emit_at(random.uniform(0, busy_seconds), *each) for each in events),
        *([edit_rules_at(random.uniform(0, busy_seconds))] if random.random() < 0.4 else []),
    )


class RulePromises:
    def __init__(self, promises):
        self.were_edited = False
        self._promises = promises
        self._owed = set()  # (workflow, event id)
        self._accounted = Counter()
        self._times = {}  # of the events in each key's latest run

    def on_message(self, message):
        match message:
            case AssetUpdate(asset, id):
                self._owed |= {(workflow, id) for workflow in _READERS.get(asset, ())}
            case DeadLetter(reason=reason) if self.expects(message):
                self._account(*re.findall(r"'(\w+)'", reason)[:2])
            case RunRequest(workflow) if workflow in WORKFLOWS:
                self._on_request(message, json.loads(message.events.json))

    def expects(self, letter):
        return "the event 'keyless'" in letter.reason

    def _account(self, workflow, id):
        self._accounted[workflow, id] += 1
        is_once = self._accounted[workflow, id] == 1 and "bot" not in id
        self._promises.require(is_once, "each event is accounted for once", (workflow, id))

    def _on_request(self, request, events):
        require, workflow, ids = self._promises.require, request.workflow, [e["id"] for e in events]
        self._promises.seen[f"runs of {workflow} with several events"] += len(ids) > 1
        for id in ids:
            self._account(workflow, id)
        require({id.split("-")[1] for id in ids} == {request.key}, "a run has one key", ids)
        if workflow == "ship":
            return require(len(ids) == 2, "a join waits for both sides", ids)
        times = [datetime.fromisoformat(each["time"]).timestamp() for each in events]
        before, self._times[workflow, request.key] = self._times.get((workflow, request.key)), times
        if workflow == "tally":
            is_within = len(ids) <= SIZE and max(times) - times[0] < WAIT
            require(is_within, "a batch keeps to its size and its wait", ids)
            open_until = before[0] + WAIT if before and len(before) < SIZE else 0
        else:
            open_until = max(before) + QUIET if before else 0
        is_apart = self.were_edited or times[0] > open_until - _CLOCK_SKEW
        return require(is_apart, "no batch closes before its events are read", ids)

    def outstanding(self):
        return sorted(
            each for each in self._owed if "bot" not in each[1] and not self._accounted[each]
        )

    def check_state(self, states):
        require, passed_over = self._promises.require, 0
        for partition, state in states.items():
            if partition.topic == topics.TRIGGER_STATE.name:
                left = [key for key in state if key.startswith(("group", "rule-change"))]
                require(not left, "a quiet key leaves nothing behind", left)
                counts = (row for key, row in state.items() if key.startswith("rule-counts/"))
                passed_over += sum(json.loads(row)["passed_over"] for row in counts)
        is_right = self.were_edited or passed_over == sum("bot" in id for _, id in self._owed)
        require(is_right, "each event is accounted for once", f"{passed_over} were passed over")
