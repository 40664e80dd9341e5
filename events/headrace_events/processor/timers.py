"""Named timers, in order of their due times."""

import heapq
from datetime import datetime, timedelta
from itertools import count

from headrace_events.processor.step import Timer


class Timers:
    def __init__(self) -> None:
        self._live: dict[str, tuple[int, Timer]] = {}
        self._heap: list[tuple[datetime, int, str]] = []
        self._serials = count()

    def get(self, name: str) -> Timer | None:
        return self._live[name][1] if name in self._live else None

    def set(self, name: str, timer: Timer | None) -> None:
        if timer is None:
            self._live.pop(name, None)
        else:
            serial = next(self._serials)
            self._live[name] = serial, timer
            heapq.heappush(self._heap, (timer.due, serial, name))
        if len(self._heap) > 2 * len(self._live) + 1000:
            self._heap = sorted(entry for entry in self._heap if self._is_live(*entry[1:]))

    def move_durations(self, by: timedelta) -> None:
        for name, (serial, timer) in self._live.items():
            if timer.is_duration:
                self._live[name] = serial, timer._replace(due=timer.due + by)
        self._heap = sorted((it.due, serial, name) for name, (serial, it) in self._live.items())

    def first(self) -> tuple[str, Timer] | None:
        while self._heap:
            _, serial, name = self._heap[0]
            if self._is_live(serial, name):
                return name, self._live[name][1]
            heapq.heappop(self._heap)
        return None

    def _is_live(self, serial: int, name: str) -> bool:
        return name in self._live and self._live[name][0] == serial
