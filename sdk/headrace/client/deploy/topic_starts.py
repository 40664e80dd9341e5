"""Finds where each newly deployed `Topic` starts, so that no service need be running."""

import asyncio
from collections.abc import Collection, Iterable, Mapping

from headrace_events import topics
from headrace_events.bus import open_user_topic
from headrace_events.config.secret_store import SecretStore
from headrace_events.installation.catalog import Definition, Deployed, TopicStart
from headrace_events.installation.installation import Installation
from headrace_events.records import Extent
from headrace_model.errors import HeadraceError
from headrace_model.triggers import Topic

_LONGEST_SECONDS = 10


def require_user_topics(definitions: Iterable[Definition], namespace: str) -> None:
    for definition in definitions:
        for topic in definition.trigger.topics:
            topics.require_user_topic(topic.name, None if topic.servers else namespace)


async def find_starts(
    installation: Installation, definitions: Iterable[Definition], deployed: Mapping[str, Deployed]
) -> tuple[dict[str, dict[str, TopicStart]], list[str]]:
    """By workflow and source, and a warning for each topic that cannot be reached from here."""
    new = [
        (each.name, topic)
        for each in definitions
        for topic in each.trigger.topics
        if each.name not in deployed or str(topic) not in deployed[each.name].since
    ]
    places = list(dict.fromkeys(_place(topic) for _, topic in new))
    looks = await asyncio.gather(*(_look_at(installation, each) for each in places))
    found = dict(zip(places, looks, strict=True))
    starts: dict[str, dict[str, TopicStart]] = {}
    warnings = []
    for workflow, topic in new:
        if isinstance(extent := found[_place(topic)], Extent):
            offsets = extent.ends if topic.start == "latest" else extent.starts
            starts.setdefault(workflow, {})[str(topic)] = TopicStart(extent.id, offsets)
        elif topic.start == "latest":
            warnings.append(
                f"{workflow} will start {topic} by its records' timestamps, as this deploy "
                f"cannot see where it ends. {extent}"
            )
    return starts, warnings


async def find_replaced(
    installation: Installation, deployed: Mapping[str, Deployed], known: Collection[str]
) -> list[str]:
    """A warning for each trigger whose topic on the bus is not the one that it was deployed on.

    A local topic has no id to tell by, so the names of those that are `known` not to be are given.
    """
    warnings = []
    for workflow, each in deployed.items():
        for topic in (it for it in each.definition.trigger.topics if not it.servers):
            start = each.since[str(topic)].topic_start
            is_replaced = topic.name in known
            if start and start.topic_id:
                extent = await _look_at(installation, _place(topic))
                is_replaced |= isinstance(extent, Extent) and extent.id != start.topic_id
            if is_replaced:
                warnings.append(
                    f"{workflow} has not read the topic {topic.name} that is here, and may read "
                    "it from its start. To begin at its end, deploy the workflow without that "
                    "trigger and then with it, before you start the services."
                )
    return list(dict.fromkeys(warnings))


def _place(topic: Topic) -> Topic:
    return Topic(topic.name, servers=topic.servers, secret=topic.secret)


async def _look_at(installation: Installation, topic: Topic) -> Extent | str:
    """A topic that does not exist is empty. Text is why it cannot be told."""
    bus, settings = installation.bus, installation.settings
    try:
        async with (
            asyncio.timeout(_LONGEST_SECONDS),
            open_user_topic(bus, topic.name, settings, topic.servers, topic.secret) as opened,
        ):
            return await opened.extent() or Extent(None, {}, {})
    except TimeoutError:
        return f"Kafka gave no answer in {_LONGEST_SECONDS} s."
    except HeadraceError as error:
        return SecretStore(settings).mask_message(str(error))
