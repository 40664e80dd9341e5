"""The one place that knows there are two buses."""

import re
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from headrace_events.bus.seam import Bus
from headrace_model.errors import UsageError


def open_bus(address: str, namespace: str, *, create: bool) -> AbstractAsyncContextManager[Bus]:
    """Connect to `kafka://host:port[,host:port]`, or to the embedded bus in a folder."""
    scheme, is_url, servers = address.partition("://")
    if re.fullmatch(r"[\w.-]+:\d+(,[\w.-]+:\d+)*", address):
        raise UsageError(f"The bus {address!r} looks like Kafka. Write kafka://{address}.")
    if not is_url:
        from headrace_events.bus.embedded.bus import EmbeddedBus

        return EmbeddedBus.open(Path(address).expanduser().absolute(), namespace, create=create)
    if scheme != "kafka":
        raise UsageError(f"The bus {address!r} must be a folder or kafka://host:port[,host:port].")
    from headrace_events.bus.kafka.bus import KafkaBus

    return KafkaBus.open(servers, namespace)
