"""Describes a runner to the dispatcher, in heartbeats and at the ends of reports."""

import socket
from collections.abc import Collection

from headrace_events.config.settings import Settings
from headrace_events.messages.attempts import RunnerStatus
from headrace_events.system.aio import monotonic
from headrace_runner.supervisor.assignments import Assignment, Assignments
from headrace_runner.supervisor.deferrals import Deferrals
from headrace_runner.supervisor.earlier_runners import EarlierRunners
from headrace_runner.supervisor.inbox import Inbox

_LONGEST_BEAT_SECONDS = 2
_BEATS_PER_LEASE = 5
_SHARED_ALWAYS_LISTED = 20  # more are listed once a beat, so that an end does not cost them all


class Statuses:
    def __init__(
        self,
        runner: str,
        settings: Settings,
        held: Assignments,
        deferrals: Deferrals,
        inbox: Inbox,
        earlier: EarlierRunners,
    ) -> None:
        self.runner = runner
        self.beat_seconds = min(
            _LONGEST_BEAT_SECONDS, settings.lease.total_seconds() / _BEATS_PER_LEASE
        )
        self._settings = settings
        self._held = held
        self._deferrals = deferrals
        self._inbox = inbox
        self._earlier = earlier
        self._host = socket.gethostname()
        self._beat = 0
        self._shared_due = 0.0

    def make(self, over: Collection[Assignment]) -> RunnerStatus:
        """Those that are `over` are still held, as this status is not yet on the bus."""
        self._beat += 1
        held, now = self._held, monotonic()
        unshared = [each for each in held.unshared.values() if each not in over]
        waits = tuple(self._deferrals.listed.values())
        return RunnerStatus(
            runner=self.runner,
            beat=self._beat,
            beat_seconds=self.beat_seconds,
            host=self._host,
            slots=self._settings.slots,
            queues=self._settings.queues,
            inbox_offset=self._inbox.offset,
            received=held.claimed_to,
            attempts=tuple(each.id for each in unshared),
            draining=held.is_draining,
            waits=waits,
            loading=tuple(sorted(held.loading)),
            gone=self._earlier.gone,
            returned=tuple(sorted(held.returned)),
            # An attempt that has woken needs a slot that nothing is reserved for.
            ahead=0 if any(each.has_woken for each in waits) else held.wanted_ahead(now),
            successors=tuple(each.ready.attempt.id for each in unshared if each.is_at_successor),
            shared=self._shared(over, now),
            finished=tuple(sorted(it.assigned.sequence for it in over if it.ready.is_shared)),
        )

    def on_stored(self, status: RunnerStatus) -> None:
        self._held.returned.difference_update(status.returned)
        if status.gone:
            self._earlier.forget(status.gone)

    def _shared(self, over: Collection[Assignment], now: float) -> tuple[int, ...] | None:
        shared = self._held.shared.values()
        if len(shared) > _SHARED_ALWAYS_LISTED and now < self._shared_due:
            return None
        self._shared_due = now + self.beat_seconds
        return tuple(each.assigned.sequence for each in shared if each not in over)
