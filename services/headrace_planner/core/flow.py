"""Control flow within a frame: from each ended node to the verdicts of those after it."""

from msgspec.structs import replace

from headrace_model import joins
from headrace_model.address import Address
from headrace_model.bindings import Output
from headrace_model.errors import BadValue
from headrace_model.graph import Link, Place, reads_of
from headrace_model.joins import Ending, Verdict
from headrace_model.spec import Loop, Map
from headrace_model.states import TaskState
from headrace_planner.core import attempts, loops, maps, runs, watches
from headrace_planner.core.inputs import Evaluator
from headrace_planner.core.jobs import Enter, Expand, Propagate, StopFrame, StopItems
from headrace_planner.core.state import Frame, Instance, Tally
from headrace_planner.core.turn import RUN, Turn


def enter(turn: Turn, job: Enter) -> None:
    nodes = turn.graph.scopes[job.address.node].nodes
    for cursor in range(job.cursor, len(nodes)):
        if turn.is_spent:
            return turn.do(Enter, job.address, cursor)
        address = Address(nodes[cursor].id, job.address.indexes)
        if _verdict(turn.place(address), Tally()) is not None:
            _consider(turn, address)
    return None


def propagate(turn: Turn, job: Propagate) -> None:
    address = job.address
    place, instance = turn.place(address), turn.instance(address)
    if place.is_callback:
        turn.update_run(callbacks=turn.run.callbacks - 1)
        return runs.finish_if_done(turn)
    for cursor in range(job.cursor, len(place.after)):
        if turn.is_spent:
            return turn.do(Propagate, address, cursor)
        _hear(turn, place.after[cursor], address, instance)
    if instance.state is TaskState.SUCCESS:
        attempts.call_back(turn, address, "on_success", None)
    elif instance.state.is_failure:
        attempts.call_back(turn, address, "on_failure", instance.error)
    if not place.depth:
        watches.notify(turn.step, turn.run)
    return _count_out(turn, address, instance)


def _hear(turn: Turn, link: Link, source: Address, ended: Instance) -> None:
    address = Address(link.target, source.indexes)
    listener = turn.instance(address)
    if listener.state is not TaskState.PENDING:
        return
    tally = replace(listener.tally, awaited=listener.tally.awaited + link.is_awaited)
    if link.is_parent:
        ending = Ending.of(ended.state)
        if source.node in turn.place(address).node.join.sources:
            tally = replace(tally, named=tally.named | {(source.node, ending)})
        is_branch = ending is Ending.SUCCESS and link.outcomes is not None
        if is_branch and set(link.outcomes or ()).isdisjoint(ended.chosen or ()):
            ending = Ending.UNTAKEN
        tally = replace(tally, seen=tally.seen | {ending}, parents=tally.parents + 1)
    turn.update(address, tally=tally)
    _consider(turn, address)


def _verdict(place: Place, tally: Tally) -> Verdict | None:
    if tally.awaited < place.awaited:
        return None
    if not place.parents:
        return Verdict.RUN
    more = min(place.parents - tally.parents, len(Ending))  # beyond that, more changes nothing
    return joins.decide(place.node.join, tally.seen, tally.named, more)


def _consider(turn: Turn, address: Address) -> None:
    place, instance = turn.place(address), turn.instance(address)
    if instance.state is not TaskState.PENDING:
        return
    verdict, body = _verdict(place, instance.tally), place.node.body
    if turn.stopping_as:
        turn.end(address, TaskState.CANCELLED, "The run was stopped before its turn.")
    elif verdict is Verdict.SKIP:
        turn.end(address, TaskState.SKIPPED, _why_not(place, instance.tally))
    elif verdict is Verdict.UPSTREAM_FAILED:
        turn.end(address, TaskState.UPSTREAM_FAILED, _why_not(place, instance.tally))
    elif verdict is Verdict.RUN and isinstance(body, Map):
        maps.begin(turn, address, body)
    elif verdict is Verdict.RUN and isinstance(body, Loop):
        loops.begin(turn, address, body)
    elif verdict is Verdict.RUN:
        attempts.begin(turn, address)


def _why_not(place: Place, tally: Tally) -> str:
    if Ending.UNTAKEN in tally.seen:
        return "A branch did not choose it."
    endings = " or ".join(sorted(tally.seen))
    return f"It runs if {place.node.join.name}, and its parents ended as {endings}."


def _count_out(turn: Turn, address: Address, instance: Instance) -> None:
    place = turn.place(address)
    at = Address(place.owner, address.indexes)
    frame = turn.frame(at)
    if frame.failure is None and _fails_its_frame(turn, place, instance.state):
        detail = f": {instance.error:.1000}" if instance.error else "."
        verb = "timed out" if instance.state is TaskState.TIMED_OUT else "failed"
        frame = replace(frame, failure=f"{turn.graph.label(address)} {verb}{detail}")
    if instance.state is TaskState.CANCELLED:
        frame = replace(frame, state=TaskState.CANCELLED)
    frame = replace(frame, open=frame.open - 1, attempts=max(frame.attempts, instance.attempts))
    turn.put_frame(at, frame)
    if frame.open:
        return
    if at == RUN:
        runs.on_tasks_done(turn, frame.failure)
        return
    frame = _closed(turn, at, frame)
    turn.put_frame(at, frame)
    owner = Address(at.node, at.indexes[:-1])
    if isinstance(body := turn.place(owner).node.body, Loop):
        loops.on_pass_end(turn, owner, body, at.indexes[-1], frame)
    else:
        maps.on_item_end(turn, owner, frame)


def _fails_its_frame(turn: Turn, place: Place, state: TaskState) -> bool:
    if place.node.policy.allow_failure:
        return False
    if turn.graph.workflow.result_rule == "leaves":
        return place.is_leaf and Ending.of(state) in joins.FAILURES
    return state.is_failure


def _closed(turn: Turn, at: Address, frame: Frame) -> Frame:
    """The frame with its state and result. It is skipped if all that it would give was."""
    if frame.failure:
        return replace(frame, state=TaskState.FAILED)
    if frame.state is TaskState.CANCELLED:
        return frame
    scope = turn.graph.scopes[at.node]
    reads = reads_of(scope.output) if scope.output else ()
    sources = [read.node for read in reads if isinstance(read, Output)]
    sources = sources or [node.id for node in scope.nodes if turn.graph.places[node.id].is_leaf]
    states = {turn.instance(turn.graph.seen_from(at, node)).state for node in sources}
    if states == {TaskState.SKIPPED}:
        return replace(frame, state=TaskState.SKIPPED)
    try:
        what = f"The result of {turn.graph.label(at)}"
        result = Evaluator(turn, at).payload(scope.output, what)
    except BadValue as problem:
        return replace(frame, state=TaskState.FAILED, failure=str(problem))
    return replace(frame, state=TaskState.SUCCESS, result=result)


def stop_frame(turn: Turn, job: StopFrame) -> None:
    """Withdraw what is under way. Pending nodes are cancelled as those ends reach them."""
    assert turn.stopping_as
    nodes = turn.graph.scopes[job.address.node].nodes
    for cursor in range(job.cursor, len(nodes)):
        if turn.is_spent:
            return turn.do(StopFrame, job.address, cursor)
        address = Address(nodes[cursor].id, job.address.indexes)
        instance = turn.instance(address)
        if instance.state.ended or instance.state is TaskState.PENDING:
            continue
        if instance.progress:
            turn.do(StopItems, address)
        else:
            attempts.withdraw(turn, address, turn.stopping_as)
    return None


def stop_items(turn: Turn, job: StopItems) -> None:
    address, progress = job.address, turn.instance(job.address).progress
    assert progress
    for index in range(job.cursor, progress.started):
        item = Address(address.node, (*address.indexes, index))
        if turn.frame(item).open:
            turn.do(StopFrame, item)
            return turn.do(StopItems, address, index + 1)
    if isinstance(turn.place(address).node.body, Map):
        turn.do(Expand, address)
    return None
