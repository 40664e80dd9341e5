"""What starts a workflow: the leaves of its trigger formula.

`str(source)` names what is read. Positions and cursors are kept under it, so editing a rule neither
rereads nor skips anything. `leaf_name(source)` adds the rules, and names a side of the formula.
"""

import re
from bisect import bisect_left
from datetime import datetime, timedelta
from functools import cached_property
from typing import ClassVar, Literal, TypeAlias

from msgspec import Struct, json
from msgspec.structs import replace

from headrace_model.assets import Declaration
from headrace_model.durations import describe_duration
from headrace_model.formula import Formula
from headrace_model.params import Parameter
from headrace_model.periods import Calendar, PeriodKind
from headrace_model.roll_ups import Complete, Trailing, Windows
from headrace_model.states import RunState

# An SQL table keeps no history, so only a poll this soon after the deploy shows how it was then.
SQL_BASELINE_WITHIN = timedelta(seconds=4)
FOR_WAITS = " (for waits)"


class Batch(Struct, frozen=True, tag=str.lower):
    size: int
    wait: timedelta

    def __str__(self) -> str:
        return f"batch({self.size}, wait={describe_duration(self.wait)!r})"


class Debounce(Struct, frozen=True, omit_defaults=True, tag=str.lower):
    quiet: timedelta
    max_wait: timedelta | None = None

    def __str__(self) -> str:
        most = f", max_wait={describe_duration(self.max_wait)!r}" if self.max_wait else ""
        return f"debounce({describe_duration(self.quiet)!r}{most})"


class Rules(Struct, frozen=True, omit_defaults=True):
    """What a workflow does with a source's events. The texts are expressions."""

    where: tuple[str, ...] = ()  # all must hold
    key: str | None = None
    params: tuple[tuple[str, str], ...] = ()  # each parameter's name and expression
    batching: Batch | Debounce | None = None
    roll_up: Complete | Trailing | None = None

    def __str__(self) -> str:
        calls = [f"where({each!r})" for each in self.where]
        if self.key:
            calls.append(f"key_by({self.key!r})")
        if self.params:
            calls.append(f"params({', '.join(f'{name}={text!r}' for name, text in self.params)})")
        if self.batching:
            calls.append(str(self.batching))
        if self.roll_up:
            calls.append(str(self.roll_up))
        return ".".join(calls)


class _Source(Struct, frozen=True, omit_defaults=True, tag=str.lower):
    pass


class Cron(_Source, frozen=True):
    expression: str
    timezone: str = "UTC"
    period: PeriodKind | None = None  # each tick is for the last one that has ended
    like_airflow: bool = False  # in what it does when clocks change
    dated_earlier_by: timedelta = timedelta(0)  # from a run's logical time to its tick

    @property
    def calendar(self) -> Calendar | None:
        return Calendar(self.period, self.timezone) if self.period else None

    def __str__(self) -> str:
        return f"cron {self.expression}" + (f" {self.timezone}" if self.timezone != "UTC" else "")


class Every(_Source, frozen=True):
    interval: timedelta
    dated_earlier_by: timedelta = timedelta(0)  # from a run's logical time to its tick

    def __str__(self) -> str:
        return f"every {describe_duration(self.interval)}"


class ListedTime(Struct, frozen=True, omit_defaults=True, array_like=True):
    """A tick, and how long before it the data interval of its run starts and ends."""

    at: datetime
    since_start: timedelta = timedelta(0)
    since_end: timedelta = timedelta(0)

    @property
    def start(self) -> datetime:
        return self.at - self.since_start

    @property
    def end(self) -> datetime:
        return self.at - self.since_end


class Times(_Source, frozen=True):
    """Ticks that follow no rule, in order. A run's logical time is the start of its interval."""

    listed: tuple[ListedTime, ...]
    is_cut_short: bool = False  # a later deploy would list more

    def logical_time_of(self, tick: datetime) -> datetime:
        return next((each.start for each in self.listed if each.at == tick), tick)

    def near(self, logical_time: datetime) -> "Times":
        """Enough for a run to know its own interval and its neighbours'."""
        place = bisect_left(self.listed, logical_time, key=lambda each: each.start)
        return Times(self.listed[max(place - 20, 0) : place + 2])

    def __str__(self) -> str:
        return "listed times" + (f" until {self.listed[-1].at.date()}" if self.listed else "")


class Asset(_Source, frozen=True):
    name: str
    rules: Rules | None = None

    def __str__(self) -> str:
        return f"asset {self.name}"


class Topic(_Source, frozen=True):
    """A topic that Headrace does not own."""

    event_kind: ClassVar[str] = "topic"

    name: str
    start: Literal["latest", "earliest"] = "latest"
    servers: str | None = None  # by default, the installation's
    secret: str | None = None
    rules: Rules | None = None
    # Read for `wait_for_event` and `cancel_on`, from a position of its own. Neither queued runs
    # nor a pause may hold that reading back, as runs may be waiting for it.
    is_for_waits: bool = False

    def __str__(self) -> str:
        where = f" on {self.servers}" if self.servers else ""
        return f"topic {self.name}{where}{FOR_WAITS if self.is_for_waits else ''}"


# Senders and proxies put credentials under any name, so only these are kept of a webhook.
KEPT_HEADERS = re.compile(
    r"content-type|user-agent|traceparent|idempotency-key|x-request-id|x-github-hook-id"
    r"|(webhook|svix)-(id|timestamp)|ce-(id|source|type|subject|time)"
    r"|(.+-)?(event|event-type|event-name|event-key|topic|delivery)"
)


class Webhook(_Source, frozen=True):
    event_kind: ClassVar[str] = "webhook"

    name: str
    secret: str
    signature: Literal["standard", "github", "stripe", "token"] = "standard"
    rules: Rules | None = None

    @property
    def path(self) -> str:
        return f"/hooks/{self.name}"

    def __str__(self) -> str:
        return f"webhook {self.name}"


class Files(_Source, frozen=True):
    folder: str
    pattern: str = "*"
    settle: timedelta | None = None  # by default, it depends on whether writers can be detected
    marker: str | None = None
    max_files: int = 1000
    poll: timedelta = timedelta(seconds=5)  # for a URL
    secret: str | None = None  # holds a JSON object of options for its file system
    notifications: Topic | None = None  # of its bucket, which are a hint to list it now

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
    rules: Rules | None = None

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


Clock: TypeAlias = Cron | Every | Times
Polled: TypeAlias = Table | Plugin
WithRules: TypeAlias = Asset | Topic | Webhook | Plugin
Source: TypeAlias = Clock | WithRules | Files | NewFiles | Table | RunEnd | Continuous

_NO_RULES = Rules()


def rules_of(leaf: Source) -> Rules:
    return getattr(leaf, "rules", None) or _NO_RULES


def kind_and_name_of_events(leaf: WithRules) -> tuple[str, str]:
    kind = "asset" if isinstance(leaf, Asset) else leaf.event_kind
    return kind, leaf.label if isinstance(leaf, Plugin) else leaf.name


def without_rules(leaf: Source) -> Source:
    return leaf if rules_of(leaf) is _NO_RULES else replace(leaf, rules=None)


def listened_source(leaf: Source) -> Source:
    """What is read for a leaf that runs listen to."""
    source = without_rules(leaf)
    return replace(source, is_for_waits=True) if isinstance(source, Topic) else source


def leaf_name(leaf: Source) -> str:
    return str(leaf) if rules_of(leaf) is _NO_RULES else f"{leaf} {rules_of(leaf)}"


def describe_leaf(leaf: Source) -> str:
    """For people. It adds what `leaf_name`, as a stored key, has to leave out."""
    if isinstance(leaf, Topic) and leaf.start != "latest":
        return f"{leaf} start={leaf.start!r} {rules_of(leaf)}".rstrip()
    return leaf_name(leaf)


class Trigger(Struct, frozen=True, omit_defaults=True, dict=True):
    """All that the trigger service needs to know of a workflow.

    What it asks for each event is worked out once.
    """

    on: Formula[Source] | None = None
    catchup: Literal["latest", "all", "none"] = "latest"
    start: datetime | None = None
    end: datetime | None = None
    deadline: Cron | None = None
    allow_cycle: bool = False
    dated_by_previous_tick: bool = False  # a tick's run is about the interval that it ends
    starts_paused: bool = False  # when the workflow is first deployed
    pauses_for_past_ticks: bool = False  # the same, but only if it would catch up on any
    params: tuple[Parameter, ...] = ()  # those that `.params` gives, to check each event by
    awaits: tuple[Source, ...] = ()  # the leaves of every `wait_for_event`
    cancel_on: tuple[Source, ...] = ()
    lookback: timedelta = timedelta(0)  # the longest of any wait
    assets: tuple[Declaration, ...] = ()  # of those that it follows or updates, if they have one
    # Those that the project declares and no workflow names, such as one that a task emits.
    other_assets: tuple[Declaration, ...] = ()

    @cached_property
    def leaves(self) -> tuple[Source, ...]:
        """The sides of the formula, with their rules. Several may be over one source."""
        return tuple(dict.fromkeys(self.on.leaves())) if self.on else ()

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        """What is read, each once and without rules: to start runs, and for them to listen to."""
        listened = map(listened_source, self.listens_to)
        return tuple(dict.fromkeys((*map(without_rules, self.leaves), *listened)))

    @cached_property
    def listens_to(self) -> tuple[Source, ...]:
        """The leaves whose events end a wait or cancel a run. They start none."""
        return tuple(dict.fromkeys((*self.awaits, *self.cancel_on)))

    @property
    def topics(self) -> tuple[Topic, ...]:
        return tuple(each for each in self.sources if isinstance(each, Topic))

    @property
    def has_keys(self) -> bool:
        return any(rules_of(leaf).key for leaf in self.leaves)

    @property
    def joins_backfills(self) -> bool:
        """A workflow that may run without end takes a backfill's events as live ones."""
        return not self.allow_cycle and Continuous() not in self.leaves

    @cached_property
    def clocks(self) -> tuple[Clock, ...]:
        return tuple(each for each in self.sources if isinstance(each, Clock))

    @property
    def declarations(self) -> tuple[Declaration, ...]:
        return (*self.assets, *self.other_assets)

    def calendar_of(self, asset: str) -> Calendar | None:
        return next((each.calendar for each in self.assets if each.name == asset), None)

    def windows_of(self, leaf: Source) -> Windows | None:
        roll_up = rules_of(leaf).roll_up
        calendar = self.calendar_of(leaf.name) if roll_up and isinstance(leaf, Asset) else None
        return Windows(roll_up, calendar) if roll_up and calendar else None

    @property
    def roll_ups(self) -> list[Windows]:
        return list(filter(None, map(self.windows_of, self.leaves)))

    def leaf_calendar(self, leaf: Source) -> Calendar | None:
        """The periods that one side of the formula starts runs for."""
        if windows := self.windows_of(leaf):
            return windows.calendar
        if isinstance(leaf, Asset):
            return self.calendar_of(leaf.name)
        return leaf.calendar if isinstance(leaf, Cron) else None

    @cached_property
    def calendars(self) -> tuple[Calendar, ...]:
        """Of each side of the formula that has one."""
        return tuple(filter(None, map(self.leaf_calendar, self.leaves)))

    @cached_property
    def own_timezone(self) -> str | None:
        """Its cron's, else that of the periods of an asset that it follows."""
        crons = (each for each in self.leaves if isinstance(each, Cron))
        return next((each.timezone for each in crons), None) or next(
            (each.timezone for each in self.calendars), None
        )

    @cached_property
    def assets_timezone(self) -> str | None:
        return next((each.calendar.timezone for each in self.assets if each.calendar), None)

    @property
    def timezone(self) -> str:
        """The zone in which the workflow's dates are read."""
        return self.own_timezone or self.assets_timezone or "UTC"
