"""How far a backfill has come, from history and from the planner that keeps its chain."""

import msgspec

from headrace.client.audit import request_fields
from headrace.client.backfills import BackfillProgress
from headrace.client.bus.backend import BusBackend
from headrace.client.bus.rpc import QUICK_SECONDS
from headrace.history.local_copy import History
from headrace.history.runs import RunFilter
from headrace_events.messages.backfills import Stage
from headrace_events.messages.operations import AskBackfill
from headrace_model.errors import NotFound
from headrace_model.states import RunState


def root_of(history: History, backfill: str) -> str | None:
    """The workflow that was backfilled. None if there is no such backfill."""
    actions = history.actions.about(backfill, -1)
    begun = (it.workflow for it in actions if (it.verb, it.subject) == ("backfill", backfill))
    if root := next(begun, None):
        return root
    runs = history.runs.statuses(RunFilter(backfill=backfill), -1) if backfill.isalnum() else ()
    return runs[-1].workflow if runs else None  # the audit trail may have been pruned


async def progress_of(bus: BusBackend, backfill: str) -> BackfillProgress:
    if not (root := root_of(await bus.history(), backfill)):
        raise NotFound(f"There is no backfill {backfill!r}.")
    answer = await bus.ask(AskBackfill(*request_fields(root), backfill), QUICK_SECONDS)
    stages = msgspec.convert(answer, list[Stage])
    history = await bus.history()  # after the answer, so that it has the runs of each ended stage
    runs = history.runs.count_of_backfill(backfill)
    waiting = [it.workflow for it in stages if it.after and history.may_see(it.workflow)]
    has_ended = not (stages or runs[RunState.QUEUED] or runs[RunState.RUNNING])
    return BackfillProgress(backfill, root, dict(runs), waiting, has_ended)
