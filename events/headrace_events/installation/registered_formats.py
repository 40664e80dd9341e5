"""Headrace's own public messages in Confluent's framing, where that needs the schema registry.

Reading them never does (see codec/encoding.py), so history can be read from any machine.
"""

from msgspec.structs import asdict

from headrace_events.codec import encoding
from headrace_events.codec.registered_schemas import SchemaId
from headrace_events.codec.schema_registry import SchemaRegistry
from headrace_events.codec.user_records import SchemaNeeded
from headrace_events.config.settings import Settings
from headrace_events.messages.base import Message
from headrace_events.messages.public import AssetUpdate
from headrace_events.records import Delivery
from headrace_model.errors import BadValue


class RegisteredFormats:
    def __init__(self, settings: Settings) -> None:
        self.ids: dict[type[Message], int] = {}
        self._settings = settings
        self._registry = SchemaRegistry(settings)

    async def register(self) -> None:
        """Call before writing a status. Raises Unreachable."""
        if self._settings.status_format == "confluent":
            for topic, kind in encoding.PUBLIC_TYPES.items():
                if kind not in self.ids:
                    subject = f"{self._settings.namespace}.{topic}-value"
                    self.ids[kind] = await self._registry.register(subject, encoding.text_of(kind))

    async def check(self, delivery: Delivery, update: AssetUpdate) -> None:
        """An update was read by our schema. Raises BadValue unless its own gives the same."""
        framed = encoding.framed_avro(delivery)
        if framed is None or framed[0] == self.ids.get(AssetUpdate):
            return
        written = await self._read(*framed)
        ours = asdict(update)
        del ours["cause"]  # it comes from a header
        if written != ours:
            raise BadValue(
                f"The record's schema, {framed[0]}, has other fields than AssetUpdate, or another "
                "order. Use the AssetUpdate schema as is, or JSON."
            )

    async def _read(self, id: SchemaId, body: bytes) -> object:
        schemas = self._registry.at_hand()
        if id not in schemas and (id, True) not in schemas:
            # A stray record must not hold up the other triggers, and its letter can be replayed.
            await self._registry.fetch(SchemaNeeded(id, is_optional=True))
        return (schemas.get(id) or schemas[id, True])(body)
