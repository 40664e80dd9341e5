"""Version 10 of Kafka's metadata request, which aiokafka lacks. It gives a topic's id."""

from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
)

_TEXT = CompactString("utf-8")
_UUID = Schema(("high", Int64), ("low", Int64))


def _flexible(**fields: Any) -> Any:
    return Schema(*fields.items(), tagged_fields=())


_PARTITION = _flexible(
    error_code=Int16,
    partition=Int32,
    leader=Int32,
    leader_epoch=Int32,
    replicas=CompactArray(Int32),
    isr=CompactArray(Int32),
    offline_replicas=CompactArray(Int32),
)
_TOPIC = _flexible(
    error_code=Int16,
    topic=_TEXT,
    id=_UUID,
    is_internal=Boolean,
    partitions=CompactArray(_PARTITION),
    authorized_operations=Int32,
)


class _Response(Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    SCHEMA = _flexible(
        throttle_time_ms=Int32,
        brokers=CompactArray(_flexible(node_id=Int32, host=_TEXT, port=Int32, rack=_TEXT)),
        cluster_id=_TEXT,
        controller_id=Int32,
        topics=CompactArray(_TOPIC),
        authorized_operations=Int32,
    )


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    RESPONSE_TYPE = _Response
    SCHEMA = _flexible(
        topics=CompactArray(_flexible(id=_UUID, name=_TEXT)),
        allow_auto_topic_creation=Boolean,
        include_cluster_authorized_operations=Boolean,
        include_topic_authorized_operations=Boolean,
    )


class TopicMetadataRequest(Request[MetadataRequest_v4 | _Request]):  # type: ignore[misc]
    """Brokers before Kafka 2.8 are asked in version 4, whose answer has no id and no epochs."""

    API_KEY = 3

    def __init__(self, name: str, *, may_create: bool) -> None:
        self._name = name
        self._may_create = may_create

    def build(self, version: Any) -> Any:
        if version is _Request:
            return _Request([((0, 0), self._name)], self._may_create, False, False)
        return version([self._name], self._may_create)


def id_of(topic: dict[str, Any]) -> str | None:
    halves = topic.get("id", {}).values()
    return b"".join(map(Int64.encode, halves)).hex() if any(halves) else None
