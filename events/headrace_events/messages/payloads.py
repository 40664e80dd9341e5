"""Data of any size inside a message of bounded size."""

import hashlib
import re

from msgspec import Struct, json


class Blob(Struct, frozen=True):
    """A reference to bytes stored as chunks on the blobs topic."""

    id: str
    digest: str
    size: int
    partition: int
    offset: int  # of the first chunk, so that a reader need not search


class Payload(Struct, frozen=True, omit_defaults=True):
    """JSON, either as text or by reference."""

    json: str | None = None
    blob: Blob | None = None

    @property
    def size(self) -> int:
        return self.blob.size if self.blob else len(self.json or "")


NULL = Payload("null")
# The start of a Blob as JSON, which may itself be text in other JSON.
_REFERENCE = re.compile(rb'\{\\*"id\\*":\\*"(\w+)\\*",\\*"digest')


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def run_of(blob_id: str) -> str | None:
    """The run that a table's blob was stored for."""
    return blob_id.partition("_")[2] or None


def blob_ids(row: object) -> set[str]:
    """Of every blob that a message or a row of state refers to, in whatever field."""
    return {id.decode() for id in _REFERENCE.findall(json.encode(row))}
