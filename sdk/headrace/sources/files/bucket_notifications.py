"""Which of a bucket's notifications are a reason to list a watched folder now."""

from urllib.parse import unquote_plus

import msgspec
from msgspec import Struct

from headrace.sources.files.patterns import Pattern
from headrace_model.triggers import Files


class _Bucket(Struct):
    name: str


class _Object(Struct):
    key: str  # URL-encoded


class _Place(Struct):
    bucket: _Bucket
    object: _Object


class _Record(Struct, rename="camel"):
    event_name: str
    s3: _Place


class _Notification(Struct, rename="pascal"):
    records: list[_Record]


_decode = msgspec.json.Decoder(_Notification).decode


class NotificationFilter:
    def __init__(self, source: Files) -> None:
        self._folder = source.folder.partition("://")[2] + "/"
        self._pattern = Pattern(source)

    def is_news(self, value: bytes | None) -> bool:
        """Whether it tells of a new file or marker. What is no notification tells of none."""
        try:
            records = _decode(value or b"").records
        except (ValueError, RecursionError, msgspec.DecodeError):
            return False
        return any("ObjectCreated" in it.event_name and self._is_watched(it.s3) for it in records)

    def _is_watched(self, place: _Place) -> bool:
        path = f"{place.bucket.name}/{unquote_plus(place.object.key)}"
        if not path.startswith(self._folder):
            return False
        names = tuple(path.removeprefix(self._folder).split("/"))
        return self._pattern.is_marker(names[-1]) or self._pattern.matches(names)
