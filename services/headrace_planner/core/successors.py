"""The tasks that a runner may go on to by itself, without waiting for the planner.

A successor is sent with the task before it. The runner claims it in that task's end, and the
planner then takes it as dispatched. So it must be a task that nothing but that success decides,
and that the dispatcher would treat as it does the one before.
"""

import msgspec

from headrace_events.messages.attempts import Attempt, Successor
from headrace_model import limits
from headrace_model.address import Address
from headrace_model.errors import BadValue
from headrace_model.graph import NodeInfo
from headrace_model.joins import RULES
from headrace_model.spec import Task
from headrace_model.states import TaskState
from headrace_planner.core.inputs import work_for
from headrace_planner.core.run_context import RunContext

# A runner goes on only from quick tasks, so few are sent until it has used them.
_AT_FIRST, _MORE_FOR_EACH_USED, _MOST = 2, 4, 32


def to_send(ctx: RunContext, address: Address) -> tuple[Successor, ...]:
    if ctx.run.generation or not (following := _after(ctx, address)):
        return ()
    found, room = [], limits.INLINE_BYTES
    for _ in range(min(_AT_FIRST + _MORE_FOR_EACH_USED * _used_before(ctx, address), _MOST)):
        if not following:
            break
        try:
            work = work_for(ctx, following)
        except BadValue:  # it will fail with this when its turn comes
            break
        if not work.json or (room := room - work.size) < 0:
            break
        policy = msgspec.json.encode(ctx.node(following).policy).decode()
        found.append(Successor(following.node, ctx.graph.label(following), work.json, policy))
        following = _after(ctx, following)
    return tuple(found)


def next_of(ctx: RunContext, address: Address) -> Address:
    return Address(ctx.node_info(address).downstream[0].target, address.indexes)


def in_flight_after(ctx: RunContext, first: Attempt) -> Address | None:
    """The successor that the runner of this attempt has reached, if that has no result yet."""
    address, instance = first.address, ctx.instance(first.address)
    if instance.dispatches != first.dispatch:
        return None
    while instance.state is TaskState.SUCCESS and ctx.node_info(address).downstream:
        instance = ctx.instance(address := next_of(ctx, address))
        if not instance.is_successor:
            break
        if instance.is_in_flight:
            return address
    return None


def _after(ctx: RunContext, address: Address) -> Address | None:
    info = ctx.node_info(address)
    if len(info.downstream) != 1:
        return None
    [dep] = info.downstream
    following = ctx.graph.nodes[dep.target]
    own, theirs = info.node.policy, following.node.policy
    is_certain = (
        dep.is_parent
        and dep.outcomes is None
        and len(following.upstream) == 1
        and not following.outer_upstream
        and following.node.join == RULES["all_success"]
        and not own.outlets  # its end fails if they cannot be updated
    )
    is_alike = (own.queue, own.priority) == (theirs.queue, theirs.priority)
    if is_certain and is_alike and _is_plain(info) and _is_plain(following):
        return next_of(ctx, address)
    return None


def _is_plain(info: NodeInfo) -> bool:
    body, policy = info.node.body, info.node.policy
    needs_planner = info.has_texts or policy.depends_on_past or policy.warn_after
    return (
        isinstance(body, Task)
        and not (body.queries_planner or body.keeps_notes or needs_planner)
        and not (policy.limits or policy.shared or policy.cache)
    )


def _used_before(ctx: RunContext, address: Address) -> int:
    """How many successors in a row led up to this task."""
    count = 0
    while len(upstream := ctx.node_info(address).upstream) == 1:
        address = Address(next(iter(upstream)), address.indexes)
        if not ctx.instance(address).is_successor:
            break
        count += 1
    return count
