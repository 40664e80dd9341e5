"""Users' own topics: writing a record to one."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Raw

from headrace.authoring.triggers import Topic
from headrace.client.audit import action
from headrace.client.http.routes import Sent
from headrace.client.verb_decorator import VerbGroup, verb
from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.bus import open_user_topic
from headrace_model import limits
from headrace_model.errors import DefinitionError, Forbidden, UsageError
from headrace_model.values import to_json

RecordKey = Annotated[str, Meta(max_length=limits.KEY_LENGTH)]


def _name_of(topic: Topic | str) -> str:
    if isinstance(topic, Topic) and topic.servers:
        raise UsageError(f"{topic.name} is on other servers. Write to it with a Kafka producer.")
    try:
        return (topic if isinstance(topic, Topic) else Topic(topic)).name
    except DefinitionError as error:
        raise UsageError(str(error)) from None


def _as_json(data: Any) -> bytes:
    return to_json(data, "The record", limits.EVENT_DATA_BYTES)


class TopicVerbs(VerbGroup):
    @verb("POST", "/records", role="operator", body="NewRecord")
    async def produce(
        self,
        topic: Annotated[Topic | str, Sent(str, _name_of)],
        data: Annotated[Any, Sent(Any, lambda data: Raw(_as_json(data)))],
        *,
        key: RecordKey | None = None,
    ) -> list[str]:
        """Write a record to a topic of yours, as JSON, and give the workflows that read it.

        Null data is a tombstone.
        """
        name = _name_of(topic)
        value = None if data is None else _as_json(data)
        installation, history = await self._bus.connect()
        await history.catch_up(topics.DEPLOYMENTS)
        readers = dict(_readers(history.limited_to(None), name))
        if (project := history.only_project) is not None and set(readers.values()) != {project}:
            raise Forbidden(
                f"A token of {project!r} can write only to a topic that its workflows read, and "
                f"those of no other project. That is not so for {name}."
            )
        async with open_user_topic(installation.bus, name, installation.settings) as opened:
            await opened.produce([(_key_bytes(key), value)])
        await installation.publish(action("produce", name, None, key))
        return sorted(readers)


def _key_bytes(key: str | None) -> bytes | None:
    if key is None:
        return None
    if not isinstance(key, str) or len(key) > limits.KEY_LENGTH:
        raise UsageError(f"A record's key must be text of up to {limits.KEY_LENGTH:,} characters.")
    try:
        return key.encode()
    except UnicodeEncodeError:
        raise UsageError("A record's key must be valid Unicode text.") from None


def _readers(history: History, name: str) -> Iterator[tuple[str, str]]:
    """Each workflow and its project. `servers` may be another address of this very cluster."""
    for workflow, deployed in history.deployed(mentioning=name).items():
        if any(each.name == name for each in deployed.definition.trigger.topics):
            yield workflow, deployed.project
