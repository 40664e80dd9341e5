"""Queries about each workflow's backlog, which is its queued runs."""

from datetime import UTC, datetime

from headrace.history.documents import Backlog
from headrace.history.sql import IS_ACTIVE, Queries
from headrace_model.durations import describe_duration

# The first test is that of a partial index, which has every column that is read.
_QUEUED = (
    "SELECT workflow, count(*), min(queued_at), count(tick), min(tick) FROM runs "
    f"WHERE {IS_ACTIVE} AND state = 'queued' AND ifnull(workflow = ?, 1) GROUP BY workflow"
)
_LATEST_DELAYS = (
    "SELECT started_at - tick FROM runs WHERE workflow = ? AND tick < ? "
    "AND started_at IS NOT NULL ORDER BY tick DESC LIMIT 2"
)
# One tick that waits for the run before it is usual.
_TICKS_WHEN_BEHIND = 2


class Backlogs(Queries):
    def largest_first(self, now: datetime, workflow: str | None = None) -> list[Backlog]:
        """Only the workflows that have one."""
        backlogs = [
            Backlog(
                name,
                runs,
                datetime.fromtimestamp(since, UTC),
                ticks,
                ticks >= _TICKS_WHEN_BEHIND and self._is_falling_behind(name, oldest_tick, now),
            )
            for name, runs, since, ticks, oldest_tick in self._rows(_QUEUED, workflow)
        ]
        return sorted(backlogs, key=lambda each: -each.runs)

    def _is_falling_behind(self, workflow: str, oldest_tick: float, now: datetime) -> bool:
        """False while it catches up, with each run starting sooner after its tick than the last."""
        delays = [delay for (delay,) in self._rows(_LATEST_DELAYS, workflow, oldest_tick)]
        return len(delays) < 2 or delays[0] > delays[1] or now.timestamp() - oldest_tick > delays[0]


def describe_backlog(backlog: Backlog, now: datetime) -> str:
    age = describe_duration(max(now, backlog.since) - backlog.since)
    return f"{backlog.runs:,} {'run' if backlog.runs == 1 else 'runs'} queued, the oldest for {age}"


def schedule_warning(backlog: Backlog) -> str:
    return (
        f"{backlog.workflow} is falling behind its schedule: the runs of {backlog.ticks:,} ticks "
        "are queued. Raise max_concurrent_runs, or set overlap to 'coalesce' or 'skip'."
    )
