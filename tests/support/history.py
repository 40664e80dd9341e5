"""Messages for history to fold, as the services would write them. Times are seconds."""

from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from headrace.history.local_copy import History
from headrace_events.installation.catalog import Definition
from headrace_events.installation.installation import Installation
from headrace_events.messages.operations import Action
from headrace_events.messages.payloads import Blob, Payload
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.runs import Release
from headrace_events.messages.storage import Deployment
from headrace_model.states import RunState, TaskState
from headrace_model.triggers import Trigger


@dataclass
class Publisher:
    """Publishes messages, and has history catch up on them."""

    installation: Installation
    history: History

    async def __call__(self, *messages):
        await self.installation.publish(*messages)
        await self.history.catch_up(*dict.fromkeys(each.topic for each in messages))


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def run(id, state, time, workflow="daily", version="v1", logical=0, **more):
    return RunStatus("id", at(time), workflow, id, RunState(state), version, at(logical), **more)


def task(name, state, time, attempts=1, run_id="r1", node=None, **more):
    head = ("id", at(time), "daily", run_id, name, TaskState(state))
    return TaskStatus(*head, node or name, (), "v1", attempts, **more)


def action(id, verb, subject, workflow=None, by="ann", time=1, detail=None):
    return Action(id, at(time), by, verb, subject, workflow, detail)


def deployment(project, time, commit=None, spec="{}", **versions):
    """`versions` gives each workflow's. Its id is the project and the time."""
    bundle = Blob("bundle", "digest", 0, 0, 0)
    definitions = [
        Definition(name, Release(version, Payload(spec), bundle), Trigger())
        for name, version in versions.items()
    ]
    payload = Payload(msgspec.json.encode(definitions).decode())
    return Deployment(f"{project} {time}", at(time), project, True, project, payload, (), commit)
