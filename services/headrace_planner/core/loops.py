"""Loops: one pass after another, until the `until` task accepts the result."""

from headrace_model.address import Address
from headrace_model.spec import DONE, Loop
from headrace_model.states import TaskState
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import Frame, Progress
from headrace_planner.core.work_items import EnterFrame


def begin(ctx: RunContext, address: Address, body: Loop, earlier: Progress | None) -> None:
    """With `earlier`, a repair reuses the passes that the loop had then, until one changes."""
    reusable = earlier.started if earlier else 0
    ctx.set_state(address, TaskState.RUNNING, progress=Progress(body.max, reusable=reusable))
    _open_pass(ctx, address, body, 0, reusable)


def on_pass_end(ctx: RunContext, address: Address, body: Loop, index: int, frame: Frame) -> None:
    ctx.update(address, attempts=max(ctx.instance(address).attempts, frame.attempts))
    until = ctx.instance(Address(body.until, (*address.indexes, index)))
    if frame.state is TaskState.SUCCESS and DONE in (until.chosen or ()):
        ctx.end(address, TaskState.SUCCESS, f"{index + 1} passes", result=frame.result)
    elif ctx.stopping_as:
        ctx.end(address, ctx.stopping_as, "The run was stopped.")
    elif frame.state is TaskState.FAILED:
        failed = Progress(body.max, started=index + 1, failed=1)
        ctx.end(address, TaskState.FAILED, error=frame.failure, progress=failed)
    elif until.state is TaskState.UPSTREAM_FAILED:
        ctx.end(address, TaskState.FAILED, error=f"Pass {index + 1} failed to give a result.")
    elif until.state is not TaskState.SUCCESS:
        ctx.end(address, TaskState.SKIPPED, f"Pass {index + 1} gave no result.")
    elif index + 1 < body.max:
        progress = ctx.instance(address).progress
        reusable = progress.reusable if progress and not frame.has_changed else 0
        _open_pass(ctx, address, body, index + 1, reusable)
    else:
        error = f"The result did not satisfy `until` in {body.max} passes, which is its `max`."
        ctx.end(address, TaskState.FAILED, error=error)


def _open_pass(ctx: RunContext, address: Address, body: Loop, index: int, reusable: int) -> None:
    frame = address.frame(index)
    ctx.update(address, progress=Progress(body.max, started=index + 1, reusable=reusable))
    ctx.put_frame(frame, Frame(len(body.scope.nodes), is_replay=index < reusable))
    ctx.enqueue(EnterFrame, frame)
