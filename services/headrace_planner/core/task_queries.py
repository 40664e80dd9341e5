"""Answers a running task that asks about its own run or another, and keeps its notes."""

from collections.abc import Iterator

import msgspec

from headrace_events.messages.attempts import AttemptAsks, ValuesGiven
from headrace_events.messages.task_queries import (
    AboutEarlierRun,
    AboutOutputs,
    AboutRun,
    Enquiry,
    KeepNotes,
    Outputs,
    RunView,
)
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model.address import Address
from headrace_model.errors import BadValue
from headrace_model.spec import Map
from headrace_model.states import TaskState
from headrace_planner.core import attempts, depends_on_past
from headrace_planner.core.caches import Memo
from headrace_planner.core.run_context import Turn
from headrace_planner.core.state import INSTANCES, RUN_AT, RUNS, Instance, Run, time_key


def answer(step: Step, memo: Memo, asks: AttemptAsks) -> None:
    enquiry = msgspec.json.Decoder(Enquiry).decode(step.unpack(asks.enquiry))
    try:
        found = step.pack(msgspec.json.encode(_find(step, memo, asks, enquiry)))
    except BadValue as problem:
        return refuse(step, asks, str(problem))
    return step.emit(ValuesGiven(asks.runner, asks.request, TaskState.RUNNING, found))


def refuse(step: Step, asks: AttemptAsks, reason: str) -> None:
    step.emit(ValuesGiven(asks.runner, asks.request, TaskState.RUNNING, error=reason))


def _find(step: Step, memo: Memo, asks: AttemptAsks, enquiry: Enquiry) -> object:
    if isinstance(enquiry, AboutRun):
        time = enquiry.logical_time
        run_id = step.get(RUN_AT, time_key(asks.about, time)) if time else enquiry.run_id
        run = step.get(RUNS, run_id) if run_id else None
        if run is None or run.request.workflow != asks.about:
            return None
        return _view(Turn(step, memo, run), enquiry.tasks)
    attempt, run = asks.attempt, step.get(RUNS, asks.attempt.run_id)
    turn = run and Turn(step, memo, run)
    if not turn or not attempts.is_current(turn, attempt.address, attempt.dispatch):
        raise BadValue("This attempt has been superseded.")
    match enquiry:
        case KeepNotes(notes, is_idle, shows):
            packed = step.pack(msgspec.json.encode(notes))
            turn.update(attempt.address, notes=packed, is_idle=is_idle)
            if shows:
                _show(turn, attempt.address, *shows)
            return None
        case AboutOutputs(task, index):
            return [
                Outputs(at, each.state, each.attempts, each.result, each.values, each.notes)
                for at, each in _instances(turn, task, index)
            ]
        case AboutEarlierRun(state):
            earlier = depends_on_past.earlier_runs(
                step, turn.workflow, turn.run.request.logical_time
            )
            last: Run | None = next((it for it in earlier if state in (None, it.state)), None)
            return last and _view(Turn(step, memo, last), ())


def _show(turn: Turn, address: Address, state: TaskState, reason: str) -> None:
    """One dispatch may wait many times, and each status needs an id of its own."""
    shown = turn.instance(address).shown + 1
    turn.move(address, state, reason, occasion=f".{shown}", shown=shown, is_polling=False)


def _view(turn: Turn, tasks: tuple[str, ...] | None) -> RunView:
    run, request = turn.run, turn.run.request
    if tasks is None:
        nodes = (place.node for place in turn.graph.places.values() if not place.is_callback)
        tasks = tuple(node.name for node in nodes if not isinstance(node.body, Map))
    events = msgspec.json.decode(turn.step.unpack(request.events), type=list[Event])
    return RunView(
        turn.run_id,
        run.state,
        request.logical_time,
        run.started_at,
        run.ended_at,
        causes=tuple({event.kind: None for event in events}),
        tasks={task: [(at, it.state) for at, it in _instances(turn, task)] for task in tasks},
    )


def _instances(
    turn: Turn, task: str, index: int | None = None
) -> Iterator[tuple[int | None, Instance]]:
    """Those of a task that is in no more than one map. A map with no items stands for them."""
    places = turn.graph.places
    node = f"{task}[]" if f"{task}[]" in places else task
    if node not in places or places[node].depth > 1:
        return
    whole = turn.instance(Address(places[node].owner or node))
    if not places[node].depth or not (whole.progress and whole.progress.size):
        yield None, whole
        return
    for at in range(whole.progress.size) if index is None else [index]:
        address = Address(node, (at,))
        # A repair does not go through the items that it keeps, so their rows are older.
        stored = turn.step.get(INSTANCES, turn.key(address))
        is_settled = whole.state.ended or (stored and stored.state is TaskState.SUCCESS)
        yield at, stored if stored and is_settled else turn.instance(address)
