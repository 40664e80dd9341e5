"""Reads the clock together with the machine's uptime, which counts on while the machine sleeps."""

import secrets
import time
from collections.abc import Callable
from datetime import datetime
from functools import cache

from headrace_events.system import linux

_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # macOS has it by the second name
_TOGETHER_SECONDS = 0.05


@cache
def boot() -> str:
    """Names what the uptime counts from. Where that is unknown, it is new for each process."""
    return linux.identity("time") or secrets.token_hex(8)


def time_and_uptime(now: Callable[[], datetime]) -> tuple[datetime, float]:
    while True:  # a process that was paused between the two would seem to have seen a jump
        before, moment, uptime = time.clock_gettime(_UPTIME), now(), time.clock_gettime(_UPTIME)
        if uptime - before < _TOGETHER_SECONDS:
            return moment, uptime
