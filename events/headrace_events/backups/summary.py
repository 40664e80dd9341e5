"""What a backup or a restore tells its caller."""

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

# Called with the name of a stage, how much of it is done, and how much there is: 0 if unknown.
OnProgress = Callable[[str, int, int], None]


class Backup(Struct, frozen=True):
    """What a client's `backup` has written, or its `restore` has read."""

    file: str
    time: datetime  # the moment that it is a copy of
    size: int  # of the file, in bytes
    partitions: int
    warnings: list[str] = []
