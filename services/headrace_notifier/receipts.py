"""Which URLs and mail addresses have a message already, so that a retry leaves them out."""

import hashlib

from headrace_notifier.core.notification import Notification

_DIGEST_BYTES = 7  # fits the signed 64-bit number that is stored


class Receipts:
    """A URL may hold a password, so only slow, salted digests are stored. Making one blocks."""

    def __init__(self, notification: Notification, earlier: tuple[int, ...] = ()) -> None:
        self._salt = f"{notification.workflow} {notification.time.timestamp()}".encode()
        self._earlier = earlier
        self._new: set[str] = set()

    def had_earlier(self, destination: str) -> bool:
        return bool(self._earlier) and self._digest(destination) in self._earlier

    def add(self, destination: str) -> None:
        self._new.add(destination)

    def digests(self) -> tuple[int, ...]:
        new = self._new.copy()  # a try that was abandoned may still add to it
        return tuple(sorted({*self._earlier, *map(self._digest, new)}))

    def _digest(self, destination: str) -> int:
        text = destination.encode()
        digest = hashlib.scrypt(text, salt=self._salt, n=2**14, r=8, p=1, dklen=_DIGEST_BYTES)
        return int.from_bytes(digest)
