"""Data of any size inside a message of bounded size."""

import hashlib

from msgspec import Struct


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


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
