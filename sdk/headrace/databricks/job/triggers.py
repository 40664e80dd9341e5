"""What starts a job: its schedule, its trigger, or being continuous."""

import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import and_, or_
from typing import Any

from headrace.authoring import triggers as authoring
from headrace.databricks.job.context import JobContext
from headrace.databricks.job.dynamic_values import JobSymbols
from headrace.databricks.job.time_zones import iana_name
from headrace.databricks.parsing.fields import Field
from headrace.kinds.scripts.local_spark import CATALOG_FOLDER, table_link
from headrace.kinds.scripts.mapped_paths import how_to_map
from headrace.sources.tables.table_update import TableUpdate
from headrace_events.config.databricks import TableLocation
from headrace_model import limits, triggers
from headrace_model.errors import UsageError
from headrace_model.formula import Formula, only
from headrace_model.states import RunState
from headrace_model.times import tick_after
from headrace_model.triggers import Source, Trigger

PAUSE_STATUSES = ("UNPAUSED", "PAUSED")
_UNITS = {"MINUTES": 60, "HOURS": 3600, "DAYS": 86400, "WEEKS": 604800}
_END_STATES = {
    "SUCCESS": (RunState.SUCCESS,),
    "FAILED": (RunState.FAILED,),
    "DONE": (RunState.CANCELLED, RunState.FAILED, RunState.SUCCESS),
}
_PAUSED = "These jobs have a paused trigger, which is not armed: {}."
_SAVED_HERE = (
    "These tables are looked for among those that tasks save here: {}. If one is elsewhere, say "
    "where in headrace.toml, under [databricks.tables]."
)


class TriggerTranslator:
    """It also records in `symbols` what dynamic values can say of the trigger."""

    def __init__(self, context: JobContext, symbols: JobSymbols) -> None:
        self.retries_tasks = False
        self._context = context
        self._symbols = symbols
        self._is_armed = True

    def read(self, job: Field) -> Trigger:
        armed = []
        for holder, given, read in self._triggers_in(job):
            status = holder["pause_status"].choice(PAUSE_STATUSES, self._context.pause_status)
            self._is_armed = status == "UNPAUSED"
            if not self._is_armed:
                holder.warn(_PAUSED, self._symbols.id)
            with given.reporting():
                if (formula := read(given)) and self._is_armed:
                    armed.append(formula)
        return Trigger(reduce(or_, armed) if armed else None)

    def _triggers_in(
        self, job: Field
    ) -> Iterator[tuple[Field, Field, Callable[[Field], Formula[Source] | None]]]:
        """Each trigger, with the mapping that holds its `pause_status`."""
        readers = {
            "schedule": self._schedule,
            "continuous": self._continuous,
            "periodic": self._periodic,
            "file_arrival": self._file_arrival,
            "table_update": self._table_update,
            "table": self._table_update,
            "job_completion": self._job_completion,
        }
        for key in ("schedule", "continuous"):
            if job[key]:
                yield job[key], job[key], readers[key]
        for holder in filter(None, (job["trigger"], *job["triggers"].items())):
            holder.ignore("pause_status")
            yield from ((holder, holder[key], read) for key, read in readers.items() if holder[key])

    def _schedule(self, schedule: Field) -> Formula[Source] | None:
        cron, zone = schedule["quartz_cron_expression"], schedule["timezone_id"]
        expression, timezone = cron.required(), iana_name(zone.required())
        if expression and len(expression.split()) not in (6, 7):
            cron.error(
                f"{expression!r} is not a Quartz schedule, which has six or seven fields and "
                "starts with seconds, as in '0 30 6 * * ?'."
            )
        if not (cron and zone):
            return None
        formula = authoring.Cron(expression, timezone).formula
        if tick_after(triggers.Cron(expression, timezone), datetime.now(UTC)) is None:
            cron.error(f"The schedule {expression!r} can never fire.")
        self._symbols.timezone = timezone if self._is_armed else "UTC"
        return formula

    def _continuous(self, continuous: Field) -> Formula[Source]:
        mode = continuous["task_retry_mode"].choice(("NEVER", "ON_FAILURE"), "NEVER")
        self.retries_tasks = mode == "ON_FAILURE"
        return only(triggers.Continuous())

    def _periodic(self, periodic: Field) -> Formula[Source]:
        periodic["interval"].required()
        seconds = periodic["interval"].integer(1, 1, 5000) * _UNITS[periodic["unit"].choice(_UNITS)]
        return only(triggers.Every(timedelta(seconds=seconds)))

    def _file_arrival(self, arrival: Field) -> Formula[Source] | None:
        quiet, min_interval = _delays(arrival)
        if not (url := arrival["url"].required()):
            return None
        with arrival["url"].reporting():
            if "*" in url:
                raise UsageError(f"{url!r} must be a folder, with no wildcard.")
            place = self._context.paths.mapped(url)
            in_workspace = url.startswith(("/Volumes/", "dbfs:")) and not os.path.isdir(url)
            if place is None and in_workspace and self._is_armed:
                raise UsageError(how_to_map(url, "a folder or URL"))
            folder = authoring.locate(place or url)
            self._symbols.location = folder + "/" * url.endswith("/")
            settle = quiet or triggers.Files(folder).settle
            options = folder, "**/*", settle, None, limits.MAP_ITEMS
            return only(triggers.NewFiles(*options, min_interval=min_interval))
        return None

    def _table_update(self, update: Field) -> Formula[Source] | None:
        quiet, min_interval = _delays(update)
        condition = update["condition"].choice(("ALL_UPDATED", "ANY_UPDATED"), "ALL_UPDATED")
        names = update["table_names"].items()
        if not names:
            raise UsageError("table_names is missing.")
        if len(names) > 1 and (quiet or min_interval):
            update.warn(
                "The pauses of a table trigger are kept for each table apart in: {}.",
                self._symbols.id,
            )
        formulas = []
        for name in filter(Field.required, names):
            with name.reporting():
                if formula := self._table(name, quiet=quiet, min_interval=min_interval):
                    formulas.append(formula)
        return reduce(and_ if condition == "ALL_UPDATED" else or_, formulas) if formulas else None

    def _table(self, given: Field, **delays: Any) -> Formula[Source] | None:
        name = given.required()
        self._symbols.tables[name] = name
        tables = {key.lower(): each for key, each in self._context.settings.tables.items()}
        if (table := tables.get(name.replace("`", "").lower())) is None:
            if not self._is_armed:
                return None
            if "/" in name or name.count(".") > 2:
                raise UsageError(f"{name!r:.80} is not the name of a table.")
            given.warn(_SAVED_HERE, name)
            table = TableLocation(
                table_link(self._context.settings.catalog or CATALOG_FOLDER, name)
            )
        options: dict[str, Any] = {
            "query": table.query,
            "identifier": table.identifier,
            "secret": table.secret,
        }
        formula = TableUpdate(table.location, **(options | delays)).formula
        assert isinstance(formula.leaf, triggers.Table)
        self._symbols.tables[name] = formula.leaf.label
        return formula

    def _job_completion(self, completion: Field) -> Formula[Source] | None:
        states = _END_STATES[completion["if_status"].choice(_END_STATES, "SUCCESS")]
        jobs = completion["jobs"].items()
        if not jobs:
            raise UsageError("jobs is missing.")
        for job in jobs:
            job.ignore("workspace_id")  # its id alone says which workflow a job is here
        names = filter(None, (self._context.workflow_of_job(job["job_id"]) for job in jobs))
        formulas: list[Formula[Source]] = [only(triggers.RunEnd(name, states)) for name in names]
        return reduce(and_, formulas) if formulas else None


def _delays(trigger: Field) -> tuple[timedelta, timedelta]:
    return (
        timedelta(seconds=trigger["wait_after_last_change_seconds"].integer()),
        timedelta(seconds=trigger["min_time_between_triggers_seconds"].integer()),
    )
