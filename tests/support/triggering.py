"""The trigger service's core, with the test playing everything around it."""

import json
from datetime import timedelta

import msgspec

from headrace import Cron, empty, workflow
from headrace_events.installation.catalog import Definition
from headrace_events.messages.payloads import NULL
from headrace_events.messages.public import AssetUpdate, RunStatus
from headrace_events.messages.runs import Release, RunRequest
from headrace_events.messages.storage import Deployment
from headrace_events.processor.step import Origin
from headrace_events.records import Partition
from headrace_model.project_rules import relations_of
from headrace_model.states import RunState
from headrace_trigger.core.triggers import TimerEvent, Triggers
from tests.support.cores import Driver, only
from tests.support.planning import BUNDLE, build


class Triggering:
    def __init__(self, on=None, **options):
        self.driver = Driver(lambda step: Triggers(step, 0, 1), TimerEvent)
        self.messages = []
        self.offset = 0
        if on is not None:
            self.deploy(on, **options)

    def deployment(self, on, name="flow", project="project", body=lambda: empty(), **options):
        spec = build(workflow(body, name=name, on=on, **options))
        definition = Definition(name, Release("v", NULL, BUNDLE), spec.trigger, relations_of(spec))
        packed = self.driver.pack(msgspec.json.encode([definition]))
        return Deployment("id", self.driver.now, project, True, "/src", packed, (self.offset,))

    def deploy(self, *args, **kwargs):
        return self.send(self.deployment(*args, **kwargs))

    def send(self, event, origin=None):
        return self._note(self.driver.send(event, origin))

    def update(self, asset, id=None, partition=None, offset=None):
        origin = Origin(Partition("asset-updates", 0), self.offset if offset is None else offset)
        self.offset += 1
        return self.send(AssetUpdate(asset, id, partition), origin)

    def run_status(self, state, run_id="run", workflow="flow", partition=None):
        now = self.driver.now
        status = RunStatus(f"{run_id}/{state}", now, workflow, run_id, RunState(state), "v", now)
        if self.driver.machine.core.ignores(status.topic.name, workflow.encode()):
            return []
        return self.send(msgspec.structs.replace(status, partition=partition))

    def advance(self, seconds):
        return self._note(self.driver.advance(seconds))

    def down_for(self, seconds):
        self.driver.now += timedelta(seconds=seconds)
        self.driver.restore()
        return self.advance(0)

    def _note(self, messages):
        self.messages += messages
        return only(RunRequest, messages)

    def taken(self, requests):
        """For each run, the ids of its events: `tick` for a tick, in brackets if only cited."""

        def name(event):
            text = "tick" if event["kind"] == "cron" else event["id"]
            return f"({text})" if event.get("context") else text

        return [list(map(name, json.loads(self.driver.unpack(run.events)))) for run in requests]


HOUR, DAY = 3600, 86400
HOURLY = Cron("0 * * * *")


def hours(runs):
    """Negative for one that is only recorded as skipped."""
    return [run.logical_time.hour * (-1 if run.skip_because else 1) for run in runs]
