"""How a task is attempted: retries, time limits, and where it runs."""

import re
from contextlib import suppress
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import force_setattr

from headrace_model.durations import parse_duration
from headrace_model.errors import BadValue
from headrace_model.names import derive_id

DEFAULT_QUEUE = "default"
EVERY_QUEUE = "*"  # among a runner's queues
_LONGEST_DELAY = timedelta(days=365)
_RATE = re.compile(r"\s*([0-9]{1,9})\s*/\s*([0-9]?)(.*[a-z])\s*")
_RATE_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}


class Retries(Struct, frozen=True, omit_defaults=True):
    count: int = 0
    delays: tuple[timedelta, ...] = (timedelta(seconds=10),)
    backoff: float = 1
    max_delay: timedelta | None = None
    jitter: float = 0
    on_timeout: bool = True
    from_start: bool = False  # a delay counts from the failed attempt's start, not its end

    def delay_after(self, attempt: int, seed: str) -> timedelta:
        """The wait after attempt number `attempt` fails. `seed` spreads the jitter."""
        listed = min(attempt, len(self.delays))
        cap = (self.max_delay or _LONGEST_DELAY).total_seconds()
        seconds = self.delays[listed - 1].total_seconds()
        try:
            seconds *= self.backoff ** (attempt - listed)
        except OverflowError:
            seconds = cap
        seconds *= 1 + self.jitter * int(derive_id(seed, attempt), 16) / 16**16
        return timedelta(seconds=min(seconds, cap))


class Rate(Struct, frozen=True):
    """At most `count` starts in any span of `seconds`."""

    count: int
    seconds: float

    def __str__(self) -> str:
        span = round(self.seconds * 1000)
        unit, size = next(each for each in _RATE_UNITS.items() if span % each[1] == 0)
        return f"{self.count}/{'' if span == size else span // size}{unit}"


def parse_rate(value: object) -> Rate:
    if isinstance(value, str) and (match := _RATE.fullmatch(value)):
        count, span = int(match[1]), (match[2] or "1") + match[3]
        with suppress(BadValue):
            seconds = parse_duration(span).total_seconds()
            if count and seconds >= 0.001 and (match[2] or match[3].isalpha()):
                return Rate(count, round(seconds, 3))
    raise BadValue(
        f"{value!r} is not a rate. Write a whole number of starts, from 1 to 999999999, and a "
        "span of at least 1ms, as in '5/s', '100/m', '1000/h', '5000/d' or '10/30s'."
    )


class Limit(Struct, frozen=True, omit_defaults=True):
    """Slots, a rate or both, that tasks share across all workflows and runners, as in a pool.

    A task starts once each of its limits has room for it.
    """

    name: str
    slots: int | None = None
    takes: int = 1
    per_run: bool = False  # each run has `slots` to itself
    per_key: bool = False  # each key has `slots` and `rate` to itself
    counts_waiting: bool = False  # a task keeps its share while it is deferred
    rate: Rate | None = None


class Policy(Struct, frozen=True, omit_defaults=True):
    """A node's options. The runner is given all of them, so a new one needs no new schema."""

    retries: Retries = Retries()
    timeout: timedelta | None = None
    give_up_after: timedelta | None = None  # spans all attempts and the waits between them
    allow_failure: bool = False
    outlets: tuple[str, ...] = ()
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    isolated: bool = False
    memory: int | None = None  # the bytes that its processes may hold together
    shared: bool = False  # it takes no slot, and runs beside others in one worker
    cache: bool | timedelta = False  # for how long an earlier result may be reused
    warn_after: timedelta | None = None
    depends_on_past: bool = False
    limits: tuple[Limit, ...] = ()
    pool: Limit | None = None  # only as 0.1.0 stored it: it becomes the first of the limits

    def __post_init__(self) -> None:
        if self.pool:
            force_setattr(self, "limits", (self.pool, *self.limits))
            force_setattr(self, "pool", None)
