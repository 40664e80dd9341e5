"""Every topic, and how long it keeps its records."""

import zlib
from enum import Enum, auto
from typing import NamedTuple


class Keeps(Enum):
    ALL = auto()  # history, and input that others may also read
    UNTIL_CONSUMED = auto()  # trimmed by the service that consumes it, never by a clock
    LATEST_PER_KEY = auto()
    BRIEFLY = auto()  # of use only to someone who is waiting for it


class Topic(NamedTuple):
    name: str
    keeps: Keeps
    is_partitioned: bool = True


ASSET_UPDATES = Topic("asset-updates", Keeps.ALL)
RUN_STATUS = Topic("run-status", Keeps.ALL)
TASK_STATUS = Topic("task-status", Keeps.ALL)
TASK_LOGS = Topic("task-logs", Keeps.ALL)
ALERTS = Topic("alerts", Keeps.ALL)
DEAD_LETTERS = Topic("dead-letters", Keeps.ALL, is_partitioned=False)
ACTIONS = Topic("actions", Keeps.ALL, is_partitioned=False)
DEPLOYMENTS = Topic("deployments", Keeps.ALL, is_partitioned=False)
INSTALLATION = Topic("installation", Keeps.ALL, is_partitioned=False)

TRIGGER_INBOX = Topic("trigger-inbox", Keeps.UNTIL_CONSUMED)
RUN_REQUESTS = Topic("run-requests", Keeps.UNTIL_CONSUMED)
TASK_READY = Topic("task-ready", Keeps.UNTIL_CONSUMED, is_partitioned=False)
TASK_ASSIGNED = Topic("task-assigned", Keeps.UNTIL_CONSUMED)
TASK_EVENTS = Topic("task-events", Keeps.UNTIL_CONSUMED)
RUNNERS = Topic("runners", Keeps.UNTIL_CONSUMED, is_partitioned=False)
NOTIFIER_INBOX = Topic("notifier-inbox", Keeps.UNTIL_CONSUMED)
REPLIES = Topic("replies", Keeps.BRIEFLY, is_partitioned=False)

VARIABLES = Topic("variables", Keeps.LATEST_PER_KEY, is_partitioned=False)
TOKENS = Topic("tokens", Keeps.LATEST_PER_KEY, is_partitioned=False)
BLOBS = Topic("blobs", Keeps.LATEST_PER_KEY)
TRIGGER_STATE = Topic("trigger-state", Keeps.LATEST_PER_KEY)
PLANNER_STATE = Topic("planner-state", Keeps.LATEST_PER_KEY)
NOTIFIER_STATE = Topic("notifier-state", Keeps.LATEST_PER_KEY)
DISPATCHER_STATE = Topic("dispatcher-state", Keeps.LATEST_PER_KEY, is_partitioned=False)

ALL = tuple(topic for topic in dict(globals()).values() if isinstance(topic, Topic))
BY_NAME = {topic.name: topic for topic in ALL}
# An older installation lacks these until `up`, `serve` or `deploy` adds them.
ADDED_LATER = (TOKENS,)


def partition_of(key: str, partitions: int) -> int:
    """Stored data depends on this staying as it is."""
    return zlib.crc32(key.encode()) % partitions
