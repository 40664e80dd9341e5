"""`why`: it puts together the reasons that the services give, and adds no verdict of its own."""

from collections.abc import AsyncIterator, Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice, takewhile

from headrace.client.backfill_chain import dependants_of
from headrace.client.backfill_progress import root_of
from headrace.client.bus.backend import BusBackend
from headrace.client.topic_lags import describe_lag
from headrace.client.trigger_sides import describe_side
from headrace.history.backlogs import describe_backlog, schedule_warning
from headrace.history.local_copy import History
from headrace.history.runs import RunFilter
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.replies import TriggerState
from headrace_events.messages.work import Event
from headrace_model.address import Address
from headrace_model.approvals import FOR_APPROVAL
from headrace_model.errors import NotFound, Unreachable, listed, suggest
from headrace_model.graph import Graph
from headrace_model.states import RunState, TaskState
from headrace_model.triggers import Webhook

_SHOWN = 8
_LONGEST_CHAIN = 10
_NOT_RUN = (TaskState.SKIPPED, TaskState.UPSTREAM_FAILED)


async def explain(bus: BusBackend, subject: str, task: str | None = None) -> str:
    """Why a workflow, run or task has not started, was skipped, or ran."""
    history = await bus.history()
    if history.find_workflow(subject):
        latest = history.runs.last_requested(subject)
        if task is None or not latest:
            return "\n".join([line async for line in _explain_workflow(bus, subject, latest)])
        subject = latest[0].run_id
    elif subject not in bus.unacknowledged and not history.runs.find(subject):
        hint = suggest(subject, history.deployed())
        raise NotFound(f"There is no workflow or run {subject!r}. {hint}")
    run = await bus.find_run(subject)
    lines = _explain_run(bus, run) if task is None else _explain_task(bus, run, task)
    return "\n".join([line async for line in lines])


async def _explain_workflow(
    bus: BusBackend, name: str, latest: list[RunStatus]
) -> AsyncIterator[str]:
    _, history = await bus.connect()
    state, now = None, datetime.now(UTC)
    try:
        state = await bus.trigger_state(name)
    except Unreachable:
        yield f"Nothing can trigger {name}: the trigger service does not answer."
    else:
        for line in _explain_trigger(state) if state else ():
            yield line
    for source in history.workflow(name).definition.trigger.sources:
        if isinstance(source, Webhook):
            yield (
                f"It hears POST {source.path} on the console, signed the {source.signature!r} way "
                f"with the secret {source.secret!r}."
            )
    for backlog in history.backlogs.largest_first(now, name):
        yield f"{name} has {describe_backlog(backlog, now)}."
        if backlog.is_falling_behind and not (state and state.paused_by):
            yield schedule_warning(backlog)
    for run in latest:
        async for line in _explain_run(bus, await bus.find_run(run.run_id), "Its latest run"):
            yield line


async def _explain_run(bus: BusBackend, run: RunStatus, label: str = "Run") -> AsyncIterator[str]:
    _, history = await bus.connect()
    if run.state is RunState.QUEUED and (by := await _held_by(bus, run)):
        yield (
            f"{label} {run.run_id} is held, as {run.workflow} was paused by {by}. "
            f"Run: headrace resume {run.workflow}"
        )
    elif run.state is RunState.QUEUED:
        yield f"{label} {run.run_id} is queued. {await _explain_queue(history, run)}"
    elif run.state is RunState.RUNNING:
        yield f"{label} {run.run_id} is running."
        tasks = await history.runs.tasks(run.run_id)
        parents = {name for each in tasks.values() for name in each.within}
        under_way = (TaskState.QUEUED, TaskState.RUNNING, TaskState.WAITING)
        open_tasks = (t for t in tasks.values() if t.state in under_way and t.task not in parents)
        reasons = await _dispatch_reasons(bus, run, tasks)
        for status in islice(open_tasks, _SHOWN):
            yield _describe_status(status, reasons)
    else:
        yield f"{label} {run.run_id} ended as {run.state}. {run.reason or ''}".rstrip()
    for line in _explain_upstream_failures(history, run):
        yield line
    async for line in _explain_origin(bus, run, set()):
        yield line


def _explain_upstream_failures(history: History, run: RunStatus) -> Iterator[str]:
    """A backfill goes on past a run that fails, so a dependant may have read older data."""
    if not (root := run.backfill and root_of(history, run.backfill)) or root == run.workflow:
        return
    deployed = {name: each.definition for name, each in history.deployed().items()}
    after = dependants_of(root, deployed)
    for name in (upstream := list(after.get(run.workflow, ()))):
        upstream.extend(each for each in after.get(name, ()) if each not in upstream)
        wanted = RunFilter(workflows=[name], states=("failed", "cancelled"), backfill=run.backfill)
        failed = reversed(history.runs.statuses(wanted, -1))
        if dates := [each.partition or each.logical_time.isoformat() for each in failed]:
            yield (
                f"In its backfill, {name} did not succeed for {_listed(dates)}. A backfill goes "
                "on with the updates that were made, and a repair runs what follows again."
            )


async def _explain_queue(history: History, run: RunStatus) -> str:
    spec, reason = await history.spec(run.version), run.reason or ""
    if per_key := spec.runs_per_key(run.key, is_child=run.parent_run_id is not None):
        same = history.runs.active_with_key_of(run)
        running = [id for id, state in same if state is RunState.RUNNING]
        queued = (id for id, state in same if state is RunState.QUEUED)
        ahead = list(takewhile(lambda id: id != run.run_id, queued))
        is_in_backfill = run.backfill and not run.parent_run_id  # which has its own limit
        if (ahead or len(running) >= per_key) and not is_in_backfill:
            key = "has no key either" if run.key is None else f"has the same key, {run.key!r}"
            return (
                f"It waits behind run {(ahead or running)[-1]}, which {key}. "
                f"max_runs_per_key is {per_key}. Active: {_listed(running)}."
                + (f" Queued before it: {len(ahead):,}." if ahead else "")
            )
        if spec.max_concurrent_runs and not is_in_backfill:
            reason = f"It is its key's next run. max_concurrent_runs is {spec.max_concurrent_runs}."
    wanted = RunFilter(workflows=[run.workflow], states=["running"], backfill=run.backfill)
    active = [it.run_id for it in history.runs.statuses(wanted) if it.backfill == run.backfill]
    return f"{reason} Active: {_listed(active)}."


async def _held_by(bus: BusBackend, run: RunStatus) -> str | None:
    """Who paused the workflow of a queued run, if a trigger requested the run."""
    _, history = await bus.connect()
    by_hand = any(each.verb == "start" for each in history.actions.about(run.run_id, -1))
    if by_hand or run.parent_run_id or run.backfill or run.repairs:
        return None
    try:
        state = (await bus.trigger_states()).get(run.workflow)  # which fetches no events
    except Unreachable:
        return None
    return state.paused_by if state else None


async def _explain_task(bus: BusBackend, run: RunStatus, name: str) -> AsyncIterator[str]:
    _, history = await bus.connect()
    graph, tasks = Graph(await history.spec(run.version)), await history.runs.tasks(run.run_id)
    if name not in tasks and name not in graph.nodes:
        raise NotFound(f"The run has no task {name!r}. {suggest(name, {*tasks, *graph.outline()})}")
    if name not in tasks and graph.nodes[name].depth:
        instances = [each for each in tasks.values() if each.node == name]
        reasons = await _dispatch_reasons(bus, run, tasks)
        instances.sort(key=lambda each: each.state is TaskState.SUCCESS)
        for status in instances[:_SHOWN]:
            yield _describe_status(status, reasons)
        if instances:
            return
        name = [place.node.id for place in graph.enclosing(name)][-1]
    if name not in tasks and run.state is not RunState.RUNNING:
        yield f"{name} has not run."
        async for line in _explain_run(bus, run):
            yield line
        return
    reasons = await _dispatch_reasons(bus, run, tasks)
    address = Address(tasks[name].node, tasks[name].indexes) if name in tasks else Address(name)
    for line in _trace_cause(graph, tasks, address, reasons):
        yield line
    if name in tasks and tasks[name].attempts and tasks[name].state is not TaskState.QUEUED:
        async for line in _explain_origin(bus, run, set()):
            yield line


async def _dispatch_reasons(
    bus: BusBackend, run: RunStatus, tasks: Mapping[str, TaskStatus]
) -> Mapping[str, str]:
    queued = [name for name, each in tasks.items() if each.state is TaskState.QUEUED]
    try:
        if queued or await _may_wait_for_a_rate(bus, run, tasks):
            return (await bus.dispatch_state(run.run_id)).reasons
        return {}
    except Unreachable:
        return dict.fromkeys(queued, "The dispatcher does not answer.")


async def _explain_origin(
    bus: BusBackend, run: RunStatus, seen: set[str], depth: int = 0
) -> AsyncIterator[str]:
    """The chain of causes, back through assets and runs to a file, a tick or a person.

    `seen` keeps a run from being listed twice, as joins reach one by many paths.
    """
    seen.add(run.run_id)
    _, history = await bus.connect()
    indent, events = "  " * depth, history.runs.as_seen(await history.runs.events(run))
    who = f"Run {run.run_id} of {run.workflow}"
    for started in history.actions.about(run.backfill or run.run_id, -1):
        if started.verb in ("start", "backfill") and not run.parent_run_id:
            how = f" with the backfill {run.backfill}" if run.backfill else ""
            yield f"{indent}{who} was started by {started.by}{how}."
    # Many events are alike, as a roll-up's parts are, and each would bring its whole chain.
    shown = _SHOWN if len(events) <= _SHOWN else 1
    for event in sorted(events, key=lambda each: each.context)[:shown]:
        how = "cites" if event.context else "was started by"
        yield f"{indent}{who} {how} {_describe_event(event)}."
        cause = history.runs.find(event.run_id) if event.run_id else None
        if cause and cause.run_id not in seen and depth < _LONGEST_CHAIN:
            async for line in _explain_origin(bus, cause, seen, depth + 1):
                yield line
    if len(events) > shown:
        yield f"{indent}And by {len(events) - shown:,} more events."


def _explain_trigger(state: TriggerState) -> list[str]:
    name, lines = state.workflow, []
    if state.paused_by:
        lines.append(f"{name} was paused by {state.paused_by}. Run: headrace resume {name}")
    lines += [f"Its trigger {each} has an error: {error}" for each, error in state.errors.items()]
    if state.missing:
        lines.append(f"{name} waits for: {', '.join(state.missing)}.")
    elif not state.paused_by:
        lines.append(f"{name} has no trigger, so it runs only when it is started.")
    lines += [
        f"Its runs for the backfill {each.backfill} are held until that has no run of "
        f"{_listed(list(each.after))} left, whether they succeed or not. Live updates are not held."
        for each in state.backfills
        if each.after
    ]
    lines += [f"It has {describe_lag(each)}." for each in state.topics]
    for side in state.sides:
        if facts := describe_side(side):
            lines.append(f"{side.name}: {'; '.join(facts)}.")
    if any(side.failed for side in state.sides):
        lines.append("To see why an event failed, run: headrace dead-letters")
    shown = state.events[:_SHOWN]
    lines += [f"Pending: {_describe_event(each)}." for each in shown]
    if more := max(state.pending, len(state.events)) - len(shown):
        lines.append(f"And {more:,} more. Run: headrace pending {name}")
    if state.clock_note:
        lines.append(state.clock_note)
    if state.next_tick:
        lines.append(f"Its next tick is at {state.next_tick.isoformat()}.")
    return lines


def _trace_cause(
    graph: Graph, tasks: Mapping[str, TaskStatus], address: Address, reasons: Mapping[str, str]
) -> list[str]:
    """The task, then the first parent that explains it, and so on."""
    lines: list[str] = []
    while len(lines) < _LONGEST_CHAIN:
        status = tasks.get(graph.label(address))
        before = [Address(node, address.indexes) for node in graph.nodes[address.node].upstream]
        states = {
            each: getattr(tasks.get(graph.label(each)), "state", TaskState.PENDING)
            for each in before
        }
        if status is None or status.state is TaskState.PENDING:
            causes = [each for each in before if not states[each].ended]
            awaited = _listed([graph.label(each) for each in causes])
            lines.append(f"{graph.label(address)} has not started. It waits for: {awaited}.")
        else:
            lines.append(_describe_status(status, reasons))
            was_not_run = status.state in _NOT_RUN and not status.attempts
            is_by_branch = (status.reason or "").startswith("The branch")
            causes = [each for each in before if states[each] is not TaskState.SUCCESS]
            causes = causes if was_not_run and not is_by_branch else []
        if not causes:
            break
        address = causes[0]
    return lines


async def _may_wait_for_a_rate(
    bus: BusBackend, run: RunStatus, tasks: Mapping[str, TaskStatus]
) -> bool:
    """A sensor shows as waiting even while its next poll is queued."""
    if not (waiting := {each.node for each in tasks.values() if each.state is TaskState.WAITING}):
        return False
    _, history = await bus.connect()
    nodes = (await history.spec(run.version)).root.all_nodes()
    return any(limit.rate for node in nodes if node.id in waiting for limit in node.policy.limits)


def _describe_status(status: TaskStatus, dispatch_reasons: Mapping[str, str]) -> str:
    name, reason = status.task, status.reason or ""
    if status.state is TaskState.QUEUED:
        return f"{name} is queued. {dispatch_reasons.get(name, 'It waits its turn for a slot.')}"
    if status.state is TaskState.WAITING and name in dispatch_reasons:
        return f"{name} is waiting to continue. {dispatch_reasons[name]}"
    if status.retry_at:
        return f"{name} is retried at {status.retry_at.isoformat()}, after: {status.error}"
    if status.state is TaskState.WAITING and reason.startswith(FOR_APPROVAL):
        return f"{name} is waiting for someone to answer: {reason.removeprefix(FOR_APPROVAL)}"
    if status.state is TaskState.WAITING and reason.startswith(("for ", "until ")):
        return f"{name} is waiting {reason.removesuffix('.')}."
    if not status.state.ended:
        return f"{name} is {status.state}: {reason}".removesuffix(": ")
    return f"{name} ended as {status.state}. {status.error or reason}".rstrip()


def _describe_event(event: Event) -> str:
    part = f" for {event.partition}" if event.partition else ""
    run = f"run {event.run_id}" if event.run_id else "a run"
    match event.kind:
        case "cron":
            return f"the tick at {event.time.isoformat()}"
        case "asset":
            origin = run if event.run_id else "outside"
            return f"the update {event.id} of the asset {event.name}{part}, from {origin}"
        case "topic" | "webhook":
            key = f", with the key {event.key}" if event.key else ""
            return f"the event {event.id} of the {event.kind} {event.name}{key}"
        case "run":
            return f"the end of {run} of {event.name}"
        case "parent":
            return f"its parent, {run} of {event.name}"
        case "continuous":
            return "Continuous()"
    return f"the {event.kind} {event.name}"


def _listed(names: list[str]) -> str:
    return listed(names, _SHOWN) or "nothing"
