"""Messages as earlier versions stored them, and their conversion to today's."""

from datetime import timedelta

import msgspec

from headrace_events.messages.attempts import TaskReady
from headrace_events.messages.base import MESSAGE_TYPES
from headrace_model.policy import Limit, Policy


class StoredTaskReady(TaskReady, frozen=True):
    """Up to 0.1.0, the pool and each of the runner's options had fields of their own."""

    pool: str | None = None
    pool_slots: int = 0
    timeout: float | None = None
    isolated: bool = False

    def converted(self) -> TaskReady:
        fields = {name: getattr(self, name) for name in TaskReady.__struct_fields__}
        if self.pool or self.timeout or self.isolated:
            policy = Policy(
                timeout=timedelta(seconds=self.timeout) if self.timeout else None,
                isolated=self.isolated,
                limits=self.limits,
                pool=Limit(self.pool, self.pool_slots) if self.pool else None,
            )
            fields |= {"limits": policy.limits, "policy": msgspec.json.encode(policy).decode()}
        return TaskReady(**fields)


del MESSAGE_TYPES[StoredTaskReady.__name__]  # it is only read, and has no schema of its own
# By schema file. Any other old schema is read into today's class as it is.
STORED_AS = dict.fromkeys(("task-ready.v1.avsc", "task-ready.v2.avsc"), StoredTaskReady)
