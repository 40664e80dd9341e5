"""Control flow within a frame: from each ended node to the verdicts of those after it."""

from itertools import chain, islice

from msgspec.structs import replace

from headrace_model import joins
from headrace_model.address import Address
from headrace_model.graph import Link, Place
from headrace_model.joins import Ending, Verdict
from headrace_model.spec import Loop, Map
from headrace_model.states import TaskState
from headrace_planner.core import (
    attempts,
    depends_on_past,
    frames,
    loops,
    maps,
    repair_reuse,
    run_watchers,
    runs,
)
from headrace_planner.core.run_context import Turn
from headrace_planner.core.state import Instance, Progress, Tally
from headrace_planner.core.work_items import Enter, Expand, Propagate, StopFrame, StopItems, Warn

_PARENTS_LOOKED_AT = 50


def enter(turn: Turn, job: Enter) -> None:
    nodes = turn.graph.scopes[job.address.node].nodes
    for cursor in range(job.cursor, len(nodes)):
        if turn.is_spent:
            return turn.do(Enter, job.address, cursor)
        address = Address(nodes[cursor].id, job.address.indexes)
        if turn.place(address).outer:
            _hear_from_outside(turn, address)
        elif _verdict(turn.place(address), Tally()) is not None:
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
    if instance.state is TaskState.SUCCESS and not instance.is_kept:
        attempts.call_back(turn, address, "on_success", None)
    # The instances of a map or loop have had their own callbacks.
    elif instance.state.is_failure and not (instance.is_kept or instance.failed_inside):
        attempts.call_back(turn, address, "on_failure", instance.error)
    if not place.depth:
        run_watchers.notify(turn.step, turn.run)
        depends_on_past.wake_followers(turn.step, turn.run_id)
    return frames.count_out(turn, address, instance)


def _hear(turn: Turn, link: Link, source: Address, ended: Instance) -> None:
    address = Address(link.target, source.indexes)
    listener = turn.instance(address)
    if listener.state is not TaskState.PENDING:
        return
    tally = _heard(turn.place(address), listener.tally, link, ended)
    if listener.earlier:
        tally = replace(tally, links=tally.links + 1, is_stale=tally.is_stale or not ended.is_kept)
    turn.update(address, tally=tally)
    _consider(turn, address)


def _hear_from_outside(turn: Turn, address: Address) -> None:
    place, tally = turn.place(address), turn.instance(address).tally
    for link in place.outer.values():
        tally = _heard(
            place, tally, link, turn.instance(turn.graph.seen_from(address, link.source))
        )
    turn.update(address, tally=tally)
    _consider(turn, address)


def _heard(place: Place, tally: Tally, link: Link, ended: Instance) -> Tally:
    endings, seen, named = ended.endings_of(link.parts), tally.seen, tally.named
    if link.source in place.node.join.sources:
        named |= {(link.source, ending) for ending in endings}
    if _is_untaken(link, ended):
        seen |= {Ending.UNTAKEN}
    elif link.is_parent:
        seen |= endings
    parents, awaited = tally.parents + link.is_parent, tally.awaited + link.is_awaited
    return replace(tally, seen=seen, named=named, parents=parents, awaited=awaited)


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
    earlier = repair_reuse.earlier_end(turn, address, instance)
    if earlier and instance.tally.links < len(place.before):
        return  # whether its earlier end stands can hang on any of them
    if earlier and repair_reuse.is_outdated(turn, address, instance):
        earlier = None
    verdict, redo = _verdict(place, instance.tally), turn.run.redo
    if earlier and repair_reuse.keeps(turn, address, earlier):
        turn.put_instance(address, replace(earlier, generation=turn.run.generation, is_kept=True))
        turn.do(Propagate, address)
    elif redo.mark and address in redo.tasks:
        turn.end(address, redo.mark, attempts.MARKED, emits=None)
    elif turn.stopping_as:
        turn.end(address, TaskState.CANCELLED, "The run was stopped before its turn.")
    elif verdict is Verdict.SKIP:
        turn.end(address, TaskState.SKIPPED, _why_not(turn, address, instance.tally))
    elif verdict is Verdict.UPSTREAM_FAILED:
        turn.end(address, TaskState.UPSTREAM_FAILED, _why_not(turn, address, instance.tally))
    elif verdict is Verdict.RUN:
        progress = repair_reuse.progress_to_take_up(turn, earlier)
        if why := place.node.policy.depends_on_past and depends_on_past.obstacle(turn, address):
            turn.move(address, TaskState.WAITING, why, awaits_past=True, to_take_up=progress)
        else:
            _begin(turn, address, progress)


def check_past(turn: Turn, address: Address) -> None:
    instance = turn.instance(address)
    is_waiting = instance.awaits_past and not instance.state.ended and not turn.stopping_as
    if is_waiting and depends_on_past.obstacle(turn, address) is None:
        turn.update(address, awaits_past=False)
        _begin(turn, address, instance.to_take_up)


def _begin(turn: Turn, address: Address, earlier: Progress | None) -> None:
    node = turn.place(address).node
    if node.policy.warn_after:
        turn.do_at(turn.step.now + node.policy.warn_after, Warn, address)
    if isinstance(node.body, Map):
        maps.begin(turn, address, node.body, earlier)
    elif isinstance(node.body, Loop):
        loops.begin(turn, address, node.body, earlier)
    else:
        attempts.begin(turn, address)


def _why_not(turn: Turn, address: Address, tally: Tally) -> str:
    """Names the first few parents, of those that have ended, that did not simply succeed."""
    place, causes = turn.place(address), []
    for link in islice(chain(place.before.values(), place.outer.values()), _PARENTS_LOOKED_AT):
        parent = turn.graph.seen_from(address, link.source)
        ended = turn.instance(parent)
        if _is_untaken(link, ended):
            chosen = ", ".join(ended.chosen or ()) or "nothing"
            return f"The branch {turn.graph.label(parent)} chose {chosen:.200}."
        counts = link.is_parent or link.source in place.node.join.sources
        if counts and ended.state.ended and ended.state is not TaskState.SUCCESS:
            causes.append(f"{turn.graph.label(parent)} ended as {ended.state}")
    how = " and ".join(causes[:3]) or f"its parents ended as {' or '.join(sorted(tally.seen))}"
    return f"It runs if {place.node.join.name}, but {how}."


def _is_untaken(link: Link, ended: Instance) -> bool:
    is_branch = ended.state is TaskState.SUCCESS and link.outcomes is not None
    return is_branch and set(link.outcomes or ()).isdisjoint(ended.chosen or ())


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
