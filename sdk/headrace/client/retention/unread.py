"""How far the notifier has read. It may be down for long, and must then still find its input."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from headrace.client.audit import request_fields
from headrace.client.bus.rpc import QUICK_SECONDS, NoReply, ask_every_partition
from headrace_events import topics
from headrace_events.codec import encoding
from headrace_events.installation.installation import Installation
from headrace_events.messages.notifier_inbox import LINEAGE_STATE, AskNotifier, LineageState
from headrace_events.messages.public import Alert, RunStatus, TaskStatus
from headrace_events.positions import CHECKPOINT_KEY, Checkpoint
from headrace_events.records import Partition, Positions

_STATUS_TOPICS = (topics.RUN_STATUS, topics.TASK_STATUS, topics.ALERTS)


class Unread(NamedTuple):
    starts: Positions
    since: datetime | None  # the time of the oldest status or alert among them


async def by_notifier(installation: Installation, *, has_subscribers: bool) -> Unread:
    needs_statuses = has_subscribers or await _reports_lineage(installation)
    if needs_statuses:
        with suppress(NoReply):  # it stores its positions with the answer
            await ask_every_partition(installation, AskNotifier(*request_fields()), QUICK_SECONDS)
    starts: Positions = {}
    for changelog in installation.partitions(topics.NOTIFIER_STATE):
        stored = await installation.bus.committed(changelog, CHECKPOINT_KEY)
        read = {it: at.offset for it, at in Checkpoint.decode(stored, changelog.number).inputs}
        # One that has never run can start from the deployments that are kept.
        if at := read.get(deployments := Partition(topics.DEPLOYMENTS.name, 0)):
            starts[deployments] = min(at, starts.get(deployments, at))
        for topic in _STATUS_TOPICS if needs_statuses else ():
            partition = Partition(topic.name, changelog.number)
            starts[partition] = read.get(partition, 0)
    times = [
        await _first_time(installation, partition, start)
        for partition, start in starts.items()
        if partition.topic != topics.DEPLOYMENTS.name
    ]
    return Unread(starts, min(filter(None, times), default=None))


async def _reports_lineage(installation: Installation) -> bool:
    if installation.settings.openlineage_url:
        return True
    for changelog in installation.partitions(topics.NOTIFIER_STATE):
        stored = await installation.bus.committed(changelog, f"{LINEAGE_STATE}/")
        if stored and msgspec.json.decode(stored, type=LineageState).is_on:
            return True
    return False


async def _first_time(
    installation: Installation, partition: Partition, start: int
) -> datetime | None:
    ends = await installation.bus.ends([partition])
    async with installation.bus.read({partition: start}) as reader:
        async for batch in reader.until(ends):
            for _, message in encoding.decode_public(batch):
                if isinstance(message, RunStatus | TaskStatus | Alert):
                    return message.time
    return None
