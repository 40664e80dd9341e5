"""Opens the Kafka bus or the embedded one. No other code knows that there are two."""

import re
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from headrace_events import topics
from headrace_events.bus.interface import Bus, UserTopic
from headrace_events.config.secret_store import SecretStore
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


def open_user_topic(
    bus: Bus, name: str, settings: Settings, servers: str | None = None, secret: str | None = None
) -> AbstractAsyncContextManager[UserTopic]:
    """A topic on the bus, or on other Kafka `servers`, which get no login but that in `secret`."""
    login = SecretStore(settings).get(secret) if secret else None
    if servers is None:
        topics.require_user_topic(name, settings.namespace)
        return bus.user_topic(name, login)
    from headrace_events.bus.kafka.user_topic import KafkaUserTopic

    return KafkaUserTopic.on_servers(name, servers, login, settings)
