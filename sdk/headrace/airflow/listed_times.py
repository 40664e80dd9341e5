"""Lists the runs of an event or custom timetable, as no service runs a project's code."""

from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from headrace.airflow import internals
from headrace.airflow.errors import Unsupported
from headrace_model.triggers import ListedTime, Times

_MOST_TO_COME = 1000
_MOST_TO_CATCH_UP = 1000
_MOST_TO_BACKFILL = 400
_MOST_ASKED_FOR = 100_000
_FARTHEST = timedelta(days=3 * 365)
_NEAREST = timedelta(days=30)


def times_of(timetable: Any, dag: Any, start: datetime | None, end: datetime | None) -> Times:
    """Always from the start date, so that each deploy gives the same times."""
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    runs: Iterator[ListedTime]
    if is_events := internals.timetable_type(timetable) == "EventsTimetable":
        dates = _dates_of(timetable)
        runs = (ListedTime(at) for at in dates if (start or at) <= at <= (end or at))
    else:
        runs = _asked_of(timetable, dag, start or today - _NEAREST, end)
    past = deque[ListedTime](maxlen=_MOST_TO_CATCH_UP if dag.catchup else _MOST_TO_BACKFILL)
    to_come: list[ListedTime] = []
    for run in runs:
        is_far = not is_events and to_come and to_come[-1].at > today + _FARTHEST
        if is_far or len(to_come) == _MOST_TO_COME:
            if to_come[-1].at < today + _NEAREST:
                raise Unsupported(
                    dag,
                    f"A deploy lists its timetable's next {_MOST_TO_COME:,} runs, and they would "
                    f"last under {_NEAREST.days} days. Use a cron expression, and skip in a first "
                    "task what is not wanted.",
                )
            return Times((*past, *to_come), is_cut_short=True)
        (past if run.at < today else to_come).append(run)
    return Times((*past, *to_come))


def event_for(timetable: Any, moment: datetime) -> datetime:
    """For a run that is started by hand. Airflow 3.3 cannot convert this timetable to ask it."""
    if not (timetable.restrict_to_events and (dates := _dates_of(timetable))):
        return moment
    return max((each for each in dates if each <= moment), default=dates[0])


def date_after(timetable: Any, run: Any) -> datetime | None:
    """The logical date that would follow a run's, had neither the list nor the DAG an end."""
    if internals.timetable_type(timetable) == "EventsTimetable":
        return next((each for each in _dates_of(timetable) if each > run.logical_date), None)
    following = next(internals.scheduled_runs(timetable, None, None, after=run), None)
    return following and following.logical_date


def _dates_of(timetable: Any) -> list[datetime]:
    return sorted({internals.in_utc(each) for each in timetable.event_dates})


def _asked_of(
    timetable: Any, dag: Any, start: datetime, end: datetime | None
) -> Iterator[ListedTime]:
    last, name = None, type(timetable).__name__
    for count, info in enumerate(internals.scheduled_runs(timetable, start, end)):
        if info.data_interval is None:
            raise Unsupported(
                dag, f"{name} gives a run no data interval. Use CronPartitionTimetable."
            )
        at, first, until = map(internals.in_utc, (info.run_after, *info.data_interval))
        run = ListedTime(at, at - first, at - until)
        if last and (run.at <= last.at or run.start <= last.start):
            raise Unsupported(dag, f"{name} must give each run later dates than the one before.")
        if count == _MOST_ASKED_FOR:
            raise Unsupported(dag, f"{name} has over {count:,} runs. Give it a later start_date.")
        yield (last := run)
