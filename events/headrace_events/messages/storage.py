"""What an installation keeps: its identity, its deployments and large data."""

from datetime import datetime

from headrace_events import topics
from headrace_events.messages.base import Message, keyed_by
from headrace_events.messages.payloads import Payload


class InstallationCreated(Message, frozen=True):
    """Written once all topics exist. Of several, the first counts."""

    topic = topics.INSTALLATION
    record_key = "installation"

    id: str
    format: int
    partitions: int


class RestoreBegun(Message, frozen=True):
    """Until an identity with this id follows, these topics hold only part of a backup."""

    topic = topics.INSTALLATION
    record_key = "installation"

    id: str
    topic_names: tuple[str, ...]


class Deployment(Message, frozen=True):
    """A project's workflows, to replace those it had. Every reader judges it by the same rule."""

    topic = topics.DEPLOYMENTS
    record_key = keyed_by("project")

    id: str
    time: datetime
    project: str
    project_is_named: bool
    source: str
    definitions: Payload
    asset_offsets: tuple[int, ...]
    commit: str | None = None


class BlobChunk(Message, frozen=True):
    """A piece of a code bundle or a large value."""

    topic = topics.BLOBS

    blob: str
    number: int
    data: bytes

    @property
    def record_key(self) -> str:
        return f"{self.blob}/{self.number}"
