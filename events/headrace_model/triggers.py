"""What starts a workflow: the leaves of its trigger formula."""

from datetime import datetime, timedelta
from typing import ClassVar, Literal, TypeAlias

from msgspec import Struct, json

from headrace_model.durations import describe_duration
from headrace_model.formula import Formula
from headrace_model.states import RunState

# An SQL table keeps no history, so only a poll this soon after the deploy shows how it was then.
SQL_BASELINE_WITHIN = timedelta(seconds=4)


class _Source(Struct, frozen=True, omit_defaults=True, tag=str.lower):
    pass


class Cron(_Source, frozen=True):
    expression: str
    timezone: str = "UTC"

    def __str__(self) -> str:
        return f"cron {self.expression}" + (f" {self.timezone}" if self.timezone != "UTC" else "")


class Every(_Source, frozen=True):
    interval: timedelta

    def __str__(self) -> str:
        return f"every {describe_duration(self.interval)}"


class Asset(_Source, frozen=True):
    name: str

    def __str__(self) -> str:
        return f"asset {self.name}"


class Files(_Source, frozen=True):
    folder: str
    pattern: str = "*"
    settle: timedelta | None = None  # by default, it depends on whether writers can be detected
    marker: str | None = None
    max_files: int = 1000
    poll: timedelta = timedelta(seconds=5)  # for a URL
    secret: str | None = None  # holds a JSON object of options for its file system

    def __str__(self) -> str:
        return f"files {self.folder.rstrip('/')}/{self.pattern}"


class NewFiles(Files, frozen=True):
    """Fires only for a name that was not there, and only once the whole folder has had no new
    file for `settle`."""

    min_interval: timedelta = timedelta(0)

    def __str__(self) -> str:
        return f"new files in {self.folder}"


class Table(_Source, frozen=True):
    """A Delta or Iceberg table, or an SQL table by the watermark that `query` selects."""

    kind: ClassVar[str] = "table_update"
    event_kind: ClassVar[str] = "table"
    timeout: ClassVar[timedelta] = timedelta(minutes=10)

    location: str | None = None
    query: str | None = None
    identifier: str | None = None  # of an Iceberg table, in the catalog at `location`
    secret: str | None = None  # holds an SQL connection's URL, or else a JSON object of options
    poll: timedelta = timedelta(seconds=1)
    quiet: timedelta = timedelta(0)
    min_interval: timedelta = timedelta(0)

    @property
    def config(self) -> str:
        return json.encode(self).decode()

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.location or self.secret, self.identifier)))

    def __str__(self) -> str:
        return f"table {self.label}" + (f" ({self.query})" if self.query else "")


class Plugin(_Source, frozen=True):
    """A source built on the plug-in API. Only its own module reads `config`, a JSON object."""

    event_kind: ClassVar[str] = "source"

    kind: str
    name: str
    config: str
    secret: str | None
    poll: timedelta
    timeout: timedelta

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name}"

    def __str__(self) -> str:
        return f"source {self.label}"


class RunEnd(_Source, frozen=True):
    workflow: str
    states: tuple[RunState, ...] = (RunState.SUCCESS,)

    def __str__(self) -> str:
        return f"{' or '.join(self.states)} run of {self.workflow}"


class Continuous(_Source, frozen=True):
    def __str__(self) -> str:
        return "continuous"


Clock: TypeAlias = Cron | Every
Polled: TypeAlias = Table | Plugin
Source: TypeAlias = Cron | Every | Asset | Files | NewFiles | Polled | RunEnd | Continuous


class Trigger(Struct, frozen=True, omit_defaults=True):
    """All that the trigger service needs to know of a workflow."""

    on: Formula[Source] | None = None
    catchup: Literal["latest", "all", "none"] = "latest"
    start: datetime | None = None
    end: datetime | None = None
    deadline: Cron | None = None
    allow_cycle: bool = False
    dated_by_previous_tick: bool = False  # a tick's run is about the interval that it ends
    starts_paused: bool = False  # when the workflow is first deployed
    pauses_for_past_ticks: bool = False  # the same, but only if it would catch up on any

    @property
    def sources(self) -> tuple[Source, ...]:
        return tuple(dict.fromkeys(self.on.leaves())) if self.on else ()

    @property
    def clocks(self) -> tuple[Clock, ...]:
        return tuple(each for each in self.sources if isinstance(each, Cron | Every))

    @property
    def timezone(self) -> str:
        """The zone in which the workflow's dates are read: its cron's, else UTC."""
        return next((each.timezone for each in self.sources if isinstance(each, Cron)), "UTC")
