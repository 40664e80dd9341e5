"""Whether a workflow has so many runs waiting that its topics' records should stay unread.

Nothing is subtracted when a run ends. The planner and the dispatcher count afresh what they hold,
and only the requests that were sent since are added. So no way for a run to end can be missed.
"""

from collections.abc import Container, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.messages.back_pressure import CountQueued, WaitingCounted
from headrace_events.messages.base import Message
from headrace_events.messages.runs import EventsRead, RunRequest
from headrace_events.processor.step import SOON, Step, Table
from headrace_model.names import derive_id

# Runs and tasks that need only a slot or a rate.
MOST_WAITING = 1000
# With those that are behind a run of their own key, which may itself wait for hours.
MOST_QUEUED = 10_000
_UNCOUNTED_RUNS = 100
_MOST_FOR_WAITS = 100
_SHORTEST_PAUSE, _LONGEST_PAUSE = timedelta(milliseconds=50), timedelta(seconds=2)
_LOST_AFTER = timedelta(minutes=1)


class Load(Struct, frozen=True, omit_defaults=True):
    waiting: int = 0
    queued_by_key: int = 0
    hot_keys: frozenset[str] = frozenset()
    uncounted: int = 0  # requests that the last count did not include
    count_id: str | None = None  # of the count that is under way
    in_count: int = 0  # how many of the uncounted requests it will include
    pause: timedelta = _SHORTEST_PAUSE
    # The same two for messages with events for waits. A count shows that the planner has read them.
    for_waits: int = 0
    for_waits_in_count: int = 0
    due_batches: dict[str, datetime] = {}  # by leaf: up to when they close, once there is room

    @property
    def is_planner_behind(self) -> bool:
        return self.for_waits >= _MOST_FOR_WAITS

    @property
    def is_full(self) -> bool:
        waiting = self.waiting + self.uncounted
        return waiting >= MOST_WAITING or waiting + self.queued_by_key >= MOST_QUEUED


class CountAgain(Struct, frozen=True, tag=True):
    workflow: str


LOADS = Table("load", Load)
_NONE = Load()


def load_of(step: Step, workflow: str) -> Load:
    return step.get(LOADS, workflow) or _NONE


def note_sent(
    step: Step, workflow: str, sent: Sequence[Message], maybe_hot: Container[str] = ()
) -> None:
    """A key in `maybe_hot` that got a run is taken to be hot until the next count."""
    keys = [it.key for it in sent if isinstance(it, RunRequest) and it.workflow == workflow]
    for_waits = sum(isinstance(it, EventsRead) and it.workflow == workflow for it in sent)
    if not (keys or for_waits):
        return
    load = load_of(step, workflow)
    load = replace(
        load,
        uncounted=load.uncounted + len(keys),
        for_waits=load.for_waits + for_waits,
        hot_keys=load.hot_keys | {key for key in keys if key and key in maybe_hot},
    )
    step.put(LOADS, workflow, load)
    if load.count_id is None and _needs_count(load):
        step.set_timer(_timer(workflow), SOON, CountAgain(workflow))


def ask(step: Step, workflow: str) -> None:
    load = load_of(step, workflow)
    id = load.count_id or derive_id(workflow, step.now)  # a late answer is as good as a new one
    if load.count_id is None:
        # While nothing is read, the counts come further and further apart.
        is_reading = load.uncounted or load.for_waits
        pause = _SHORTEST_PAUSE if is_reading else min(2 * load.pause, _LONGEST_PAUSE)
        load = replace(load, in_count=load.uncounted, for_waits_in_count=load.for_waits)
        step.put(LOADS, workflow, replace(load, count_id=id, pause=pause))
    step.emit(CountQueued(workflow, id))
    step.set_timer(_timer(workflow), step.now + _LOST_AFTER, CountAgain(workflow))


def put_off_batches(step: Step, workflow: str, leaf: str, up_to: datetime) -> None:
    load = load_of(step, workflow)
    step.put(LOADS, workflow, replace(load, due_batches=load.due_batches | {leaf: up_to}))


def on_counted(step: Step, counted: WaitingCounted) -> dict[str, datetime]:
    """Gives the batches that were put off, if there is now room. They go before unread records."""
    workflow, load = counted.workflow, load_of(step, counted.workflow)
    if counted.id != load.count_id:
        return {}
    due = load.due_batches
    load = Load(
        counted.waiting,
        counted.queued_by_key,
        frozenset(counted.hot_keys),
        load.uncounted - load.in_count,
        pause=load.pause,
        for_waits=load.for_waits - load.for_waits_in_count,
    )
    step.put(LOADS, workflow, replace(load, due_batches=due) if load.is_full else load)
    if _needs_count(load):
        step.set_timer(_timer(workflow), step.now + load.pause, CountAgain(workflow))
    else:
        step.cancel_timer(_timer(workflow))
    return {} if load.is_full else due


def forget(step: Step, workflow: str) -> None:
    if step.get(LOADS, workflow):
        step.delete(LOADS, workflow)
        step.cancel_timer(_timer(workflow))


def _needs_count(load: Load) -> bool:
    is_due = load.uncounted >= _UNCOUNTED_RUNS or load.for_waits >= _MOST_FOR_WAITS // 4
    return is_due or load.is_full or bool(load.hot_keys)


def _timer(workflow: str) -> str:
    return f"{workflow}/count"
