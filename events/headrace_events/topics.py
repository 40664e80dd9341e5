"""Every topic, and how long it keeps its records."""

import zlib
from enum import Enum, auto
from typing import NamedTuple

from headrace_model.errors import UsageError


class Retention(Enum):
    """The embedded bus stores these names."""

    ALL = auto()  # history, and input that others may also read
    UNTIL_CONSUMED = auto()  # trimmed by the service that consumes it, never by a clock
    LATEST_PER_KEY = auto()
    BRIEFLY = auto()  # useful only to a caller that is waiting for it
    A_DAY = auto()

    @property
    def expires(self) -> bool:
        return self in (Retention.BRIEFLY, Retention.A_DAY)


class Topic(NamedTuple):
    name: str
    retention: Retention
    is_partitioned: bool = True


ASSET_UPDATES = Topic("asset-updates", Retention.ALL)
RUN_STATUS = Topic("run-status", Retention.ALL)
TASK_STATUS = Topic("task-status", Retention.ALL)
TASK_LOGS = Topic("task-logs", Retention.ALL)
ALERTS = Topic("alerts", Retention.ALL)
DEAD_LETTERS = Topic("dead-letters", Retention.ALL, is_partitioned=False)
ACTIONS = Topic("actions", Retention.ALL, is_partitioned=False)
DEPLOYMENTS = Topic("deployments", Retention.ALL, is_partitioned=False)
INSTALLATION = Topic("installation", Retention.ALL, is_partitioned=False)

TRIGGER_INBOX = Topic("trigger-inbox", Retention.UNTIL_CONSUMED)
RUN_REQUESTS = Topic("run-requests", Retention.UNTIL_CONSUMED)
TASK_READY = Topic("task-ready", Retention.UNTIL_CONSUMED, is_partitioned=False)
TASK_ASSIGNED = Topic("task-assigned", Retention.UNTIL_CONSUMED)
TASK_EVENTS = Topic("task-events", Retention.UNTIL_CONSUMED)
RUNNERS = Topic("runners", Retention.UNTIL_CONSUMED, is_partitioned=False)
NOTIFIER_INBOX = Topic("notifier-inbox", Retention.UNTIL_CONSUMED)
REPLIES = Topic("replies", Retention.BRIEFLY, is_partitioned=False)
IDEMPOTENCY_KEYS = Topic("idempotency-keys", Retention.A_DAY, is_partitioned=False)

VARIABLES = Topic("variables", Retention.LATEST_PER_KEY, is_partitioned=False)
TOKENS = Topic("tokens", Retention.LATEST_PER_KEY, is_partitioned=False)
KEPT_HISTORY = Topic("kept-history", Retention.LATEST_PER_KEY, is_partitioned=False)
BLOBS = Topic("blobs", Retention.LATEST_PER_KEY)
TRIGGER_STATE = Topic("trigger-state", Retention.LATEST_PER_KEY)
PLANNER_STATE = Topic("planner-state", Retention.LATEST_PER_KEY)
NOTIFIER_STATE = Topic("notifier-state", Retention.LATEST_PER_KEY)
DISPATCHER_STATE = Topic("dispatcher-state", Retention.LATEST_PER_KEY, is_partitioned=False)

ALL = tuple(topic for topic in dict(globals()).values() if isinstance(topic, Topic))
# An earlier version made installations without these, so they are created when they are missing.
ADDED_LATER = (TOKENS, KEPT_HISTORY, IDEMPOTENCY_KEYS)
BY_NAME = {topic.name: topic for topic in ALL}
# The names of those that a service consumes and trims.
INTERNAL = frozenset(each.name for each in ALL if each.retention is Retention.UNTIL_CONSUMED)
CHANGELOGS = frozenset(name for name in BY_NAME if name.endswith("-state"))
# Before the name of a user's topic on the embedded bus. No topic of ours has a colon in its name,
# and neither has a namespace.
LOCAL = "local:"


def local(name: str) -> Topic:
    return Topic(LOCAL + name, Retention.ALL, is_partitioned=False)


def named(name: str) -> Topic:
    return local(name.removeprefix(LOCAL)) if name.startswith(LOCAL) else BY_NAME[name]


def namespace_of(name: str) -> str | None:
    """The namespace in which a Kafka topic of this name would be one of ours."""
    namespace, _, rest = name.rpartition(".")
    return namespace if namespace and rest in BY_NAME else None


def require_user_topic(name: str, namespace: str | None) -> None:
    if name.startswith("__"):
        raise UsageError(f"The topic {name} is one of Kafka's own. Name a topic of yours.")
    if namespace and namespace_of(name) == namespace:
        raise UsageError(
            f"The topic {name} is one of Headrace's own. Name a topic of yours. To act on what "
            "Headrace does, use `Asset`, `RunFinished` or `headrace emit`."
        )


# What each stateful service reads, besides deployments. Its changelog is NAME-state.
INPUTS = {
    "trigger": (ASSET_UPDATES, TRIGGER_INBOX, RUN_STATUS),
    "planner": (RUN_REQUESTS, TASK_EVENTS),
    "dispatcher": (TASK_READY, RUNNERS),
    "notifier": (RUN_STATUS, TASK_STATUS, ALERTS, NOTIFIER_INBOX),
}


def partition_of(key: str, partitions: int) -> int:
    """Stored data depends on this staying as it is."""
    return zlib.crc32(key.encode()) % partitions
