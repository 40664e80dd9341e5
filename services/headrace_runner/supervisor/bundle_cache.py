"""The bundles that a runner has unpacked. A disk cleaner may delete them at any time."""

import asyncio
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from headrace.bundles.archive import has_requirement_files, unpack
from headrace_events.messages.payloads import Blob, Payload

_SECONDS_BETWEEN_CHECKS = 1


@dataclass
class Unpacked:
    folder: str
    has_requirements: bool
    files: list[Path]
    checked_at: float

    def is_intact(self) -> bool:
        if time.monotonic() - self.checked_at < _SECONDS_BETWEEN_CHECKS:
            return os.access(self.folder, os.F_OK)
        if whole := all(map(os.path.exists, self.files)):
            self.checked_at = time.monotonic()
        return whole


class BundleCache:
    def __init__(self, scratch: Path, fetch: Callable[[Payload], Awaitable[bytes]]) -> None:
        self._scratch = scratch
        self._fetch = fetch
        self._unpacked: dict[str, Unpacked] = {}
        self._unpacking = asyncio.Lock()

    async def unpacked(self, bundle: Blob) -> Unpacked:
        if not self._has(bundle):
            async with self._unpacking:
                if not self._has(bundle):
                    folder = self._scratch / bundle.digest
                    archive = await self._fetch(Payload(blob=bundle))
                    shutil.rmtree(folder, ignore_errors=True)
                    self._scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
                    unpack(archive, folder)
                    files = [folder, *folder.rglob("*")]
                    self._unpacked[bundle.digest] = Unpacked(
                        str(folder), has_requirement_files(folder), files, time.monotonic()
                    )
        return self._unpacked[bundle.digest]

    def keep_only(self, in_use: Collection[str | None]) -> None:
        for digest in self._unpacked.keys() - set(in_use):
            shutil.rmtree(self._unpacked.pop(digest).folder, ignore_errors=True)

    def _has(self, bundle: Blob) -> bool:
        return bundle.digest in self._unpacked and self._unpacked[bundle.digest].is_intact()
