"""Requests to the services: each is published on a service's input, and answered on `replies`."""

from collections.abc import Mapping
from typing import Any

import msgspec

from headrace.client.audit import new_id
from headrace.client.bus import readers
from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_events.messages.operations import Reply, Request
from headrace_events.messages.payloads import NULL
from headrace_events.records import Partition, Record
from headrace_events.system.aio import monotonic
from headrace_model.errors import Unreachable, UsageError

# Longer than one copy of the planner takes to replace another.
ANSWER_SECONDS = 15
# How long to wait for an answer that the caller can do without.
QUICK_SECONDS = 3
_REPLIES = Partition(topics.REPLIES.name, 0)
_SERVICE_OF = {topic.name: service for service, read in topics.INPUTS.items() for topic in read}


class NoReply(Unreachable):
    """The request is stored, but no service answered it in time."""


async def ask(installation: Installation, request: Request, seconds: float | None = None) -> Any:
    """The answer of the service that owns the request's workflow."""
    records = {request.request: installation.record(request)}
    (answer,) = await _exchange(installation, records, seconds)
    return answer


async def ask_every_partition(
    installation: Installation, request: Request, seconds: float | None = None
) -> list[Any]:
    records = {}
    for partition in installation.partitions(request.topic):
        copy = msgspec.structs.replace(request, request=new_id())
        records[copy.request] = installation.record(copy)._replace(partition=partition)
    return await _exchange(installation, records, seconds)


async def _exchange(
    installation: Installation, requests: Mapping[str, Record], seconds: float | None
) -> list[Any]:
    bus, replies = installation.bus, dict[str, Reply]()
    seconds = seconds or ANSWER_SECONDS
    async with bus.read(await bus.ends([_REPLIES])) as reader:
        await bus.publish(list(requests.values()))
        deadline = monotonic() + seconds
        while replies.keys() != requests.keys():
            if (left := deadline - monotonic()) <= 0:
                topic = next(iter(requests.values())).partition.topic
                name = _SERVICE_OF[topic]
                raise NoReply(
                    f"The {name} service on {bus.address} gave no answer in {seconds} s. Start "
                    f"`headrace up`, or `headrace serve {name}`. Any change that was asked of it "
                    "is made once it runs."
                )
            for each in readers.decode_messages(await reader.read(left)):
                if isinstance(each, Reply) and each.request in requests:
                    replies[each.request] = each
    for reply in replies.values():
        if reply.refusal:
            raise UsageError(reply.refusal)
    payloads = [reply.answer or NULL for reply in replies.values()]
    return [msgspec.json.decode(await installation.blobs.unpack(each)) for each in payloads]
