"""Opens the Kafka bus or the embedded one. No other code knows that there are two."""

import re
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from headrace_events.bus.interface import Bus
from headrace_events.config.settings import Settings
from headrace_model.errors import UsageError


def open_bus(
    address: str, namespace: str, *, create: bool, settings: Settings | None = None
) -> AbstractAsyncContextManager[Bus]:
    """Connect to `kafka://host:port[,host:port]`, or to the embedded bus in a folder.

    `settings` say how to sign in to Kafka, and how to replicate new topics.
    """
    scheme, is_url, servers = address.partition("://")
    if "@" in servers:
        raise UsageError(
            "The bus address must hold no user or password. Set kafka_username and kafka_password."
        )
    if re.fullmatch(r"[\w.-]+:\d+(,[\w.-]+:\d+)*", address):
        raise UsageError(f"The bus {address!r} looks like Kafka. Write kafka://{address}.")
    if not is_url:
        from headrace_events.bus.embedded.bus import EmbeddedBus

        return EmbeddedBus.open(Path(address).expanduser().absolute(), namespace, create=create)
    if scheme != "kafka":
        raise UsageError(f"The bus {address!r} must be a folder or kafka://host:port[,host:port].")
    from headrace_events.bus.kafka.bus import KafkaBus

    return KafkaBus.open(servers, namespace, settings or Settings())
