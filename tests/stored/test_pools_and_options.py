"""0.1.0 stored a task's pool, and each of the runner's options, in a field of its own."""

import io
from datetime import timedelta

import fastavro
import msgspec
import pytest

from headrace_dispatcher.core.state import TASKS, QueuedTask
from headrace_events.codec import encoding
from headrace_events.messages.attempts import TaskReady
from headrace_events.records import Delivery, Partition
from headrace_model.policy import Limit, Policy
from tests.support import schemas

READY = {
    "attempt": {"workflow": "w", "run_id": "r", "node": "t", "indexes": [], "dispatch": 1},
    "task": "t",
    "number": 1,
    "bundle": {"id": "b", "digest": "d", "size": 1, "partition": 0, "offset": 0},
    "work": {"json": "{}"},
    "queue": "default",
    "pool": "db",
    "pool_slots": 2,
    "timeout": 1.5,
    "isolated": True,
    "limits": [{"name": "api", "slots": 3}],
}
POOL, OTHER = Limit("db", 2), Limit("api", 3)


def check(ready, limits):
    policy = msgspec.json.decode(ready.policy, type=Policy)
    assert (type(ready), ready.limits) == (TaskReady, limits)
    assert (policy.timeout, policy.isolated) == (timedelta(seconds=1.5), True)


@pytest.mark.parametrize(("version", "limits"), [(1, (POOL,)), (2, (POOL, OTHER))])
def test_an_unconsumed_record_keeps_its_pool_and_options(version, limits):
    schema, body = schemas.load()[f"task-ready.v{version}.avsc"], io.BytesIO()
    fastavro.schemaless_writer(body, schema, READY)
    value = schemas.header(schema) + body.getvalue()
    check(encoding.decode(Delivery(Partition("task-ready", 0), 0, None, value, ())), limits)


def test_a_queued_task_keeps_them_when_it_is_read_and_stored_again():
    task = TASKS.decode(msgspec.json.encode({"ready": READY, "arrival": 1}))
    check(task.ready, (POOL, OTHER))
    assert TASKS.decode(msgspec.json.encode(task)) == task


def test_0_1_0_cannot_read_a_task_that_is_queued_now_and_so_cannot_drop_its_options():
    row_in_0_1_0 = msgspec.defstruct("Waiting", [("ready", dict), ("arrival", int)])
    row = msgspec.json.encode(QueuedTask(1, msgspec.convert(READY, TaskReady)))
    with pytest.raises(msgspec.ValidationError, match="missing required field `ready`"):
        msgspec.json.decode(row, type=row_in_0_1_0)
    assert msgspec.json.encode(TASKS.decode(row)) == row


def test_the_pool_of_a_spec_becomes_its_first_limit():
    stored = {"pool": {"name": "db", "slots": 2}, "limits": READY["limits"]}
    assert msgspec.convert(stored, Policy) == Policy(limits=(POOL, OTHER))
