"""What the services do by themselves: prune for the setting `retention`, and watch the disk."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import structlog

from headrace.client.pruning import Pruner
from headrace.client.retention.storage import disk_warning
from headrace.client.retention.trusted_clock import TrustedClock
from headrace.history.documents import Storage
from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.installation import kept_history
from headrace_events.installation.installation import Installation
from headrace_events.system.aio import monotonic
from headrace_model.errors import HeadraceError, Unreachable

_PRUNES_PER_RETENTION = 20
_SHORTEST_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 3600
_FIRST_PAUSE_SECONDS = 60
_WATCH_SECONDS = 3
_CLOCK = "trusted-time"


async def keep_pruning(
    installation: Installation, retention: timedelta, is_in_charge: Callable[[], bool]
) -> None:
    log, clock = structlog.get_logger().bind(service="retention"), None
    usual = retention.total_seconds() / _PRUNES_PER_RETENTION
    usual = min(max(usual, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
    pause = min(usual, _FIRST_PAUSE_SECONDS)
    while True:
        await asyncio.sleep(pause)
        if not is_in_charge():
            clock = None
            continue
        pause = usual
        try:
            await installation.bus.reserve_room(is_pruning=True)
            async with History.open(installation) as history:
                clock = clock or await _restored_clock(installation, history, retention)
                now = clock.advance(datetime.now(UTC), monotonic())
                await kept_history.write(installation.bus, {_CLOCK: now.isoformat().encode()})
                if await _latest_activity(history, now - retention):
                    pruned = await Pruner(installation, history).expire(retention, now)
                    if pruned.runs:
                        log.info("pruned", runs=pruned.runs, before=pruned.before.isoformat())
                    if pruned.held_back:
                        log.warning("pruning is held back", reason=pruned.held_back)
        except HeadraceError as error:
            log.warning("pruning put off", error=str(error))
        except Exception:  # the services must go on
            log.exception("pruning put off")


async def _restored_clock(
    installation: Installation, history: History, retention: timedelta
) -> TrustedClock:
    """The clock may be wrong already. What it takes for old has happened, whether or not it is."""
    now, stored = datetime.now(UTC), await kept_history.values(installation.bus, _CLOCK)
    times = [datetime.fromisoformat(each.decode()) for each in stored.values()]
    times += filter(None, [await _latest_activity(history, now - retention)])
    return TrustedClock(max(times, default=now), monotonic(), retention)


async def _latest_activity(history: History, time: datetime) -> datetime | None:
    await history.catch_up(topics.ACTIONS, topics.DEPLOYMENTS, topics.RUN_STATUS)
    latest = history.pruning.latest_activity(time)
    return None if latest is None else datetime.fromtimestamp(latest, UTC)


async def watch_disk(installation: Installation) -> None:
    """Keeps room for a prune, and logs when the disk has become nearly full."""
    bus, was_low = installation.bus, False
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        with suppress(Unreachable):
            await bus.reserve_room(is_pruning=False)
            warning = disk_warning(Storage(0, *await bus.usage() or ()))
            if warning and not was_low:
                structlog.get_logger().warning(warning)
            was_low = bool(warning)
