"""Cancelling or repairing all the runs of a workflow that match the filters of `runs`."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from headrace.client.audit import request_fields
from headrace.client.bus.backend import BusBackend
from headrace.client.bus.rpc import ANSWER_SECONDS
from headrace.client.run_selection import (
    KeyInBody,
    Moment,
    ParamsInBody,
    RunSelection,
    StatesInBody,
)
from headrace.client.verb_decorator import VerbGroup, verb
from headrace.client.verbs.repairs import release_for_repair
from headrace_events.messages.operations import CancelRuns, RepairRuns, Request
from headrace_events.messages.replies import BulkResult
from headrace_model.errors import UsageError
from headrace_model.states import RunState
from headrace_model.times import require_unambiguous

_SECONDS_PER_RUN = 0.01  # far more than the planner needs
_ACTIVE = (RunState.QUEUED, RunState.RUNNING)


class BulkVerbs(VerbGroup):
    @verb("POST", "/workflows/{workflow}/cancel-runs", role="operator")
    async def cancel_runs(
        self,
        workflow: str,
        *,
        states: StatesInBody = (),
        tag: str | None = None,
        since: Moment = None,
        until: Moment = None,
        date: Moment = None,
        backfill: str | None = None,
        key: KeyInBody = None,
        partition: str | None = None,
        params: ParamsInBody = None,
        project: str | None = None,
        dry_run: bool = False,
    ) -> BulkResult:
        """Cancel the queued and running runs that match. `dry_run` only counts them."""
        selection = RunSelection(
            workflow, states, tag, since, until, date, backfill, partition, params, project, key
        )
        if ended := [state for state in selection.state_list if state.ended]:
            raise UsageError(f"Only queued and running runs can be cancelled, not {ended[0]} ones.")
        request = partial(CancelRuns, *request_fields(workflow))
        return await _act_on(self._bus, selection, _ACTIVE, request, dry_run)

    @verb("POST", "/workflows/{workflow}/repair-runs", role="operator")
    async def repair_runs(
        self,
        workflow: str,
        *,
        states: StatesInBody = (),
        tag: str | None = None,
        since: Moment = None,
        until: Moment = None,
        date: Moment = None,
        backfill: str | None = None,
        key: KeyInBody = None,
        partition: str | None = None,
        params: ParamsInBody = None,
        project: str | None = None,
        original_code: bool = False,
        dry_run: bool = False,
    ) -> BulkResult:
        """Repair the runs that match: the failed ones, unless `states` names others.

        It leaves out those that `cancel_on` ended.
        """
        selection = RunSelection(
            workflow, states, tag, since, until, date, backfill, partition, params, project, key
        )
        if active := [state for state in selection.state_list if not state.ended]:
            raise UsageError(f"Only runs that have ended can be repaired, not {active[0]} ones.")
        history = await self._bus.history()
        history.require_known_workflow(workflow)
        release = release_for_repair(history, workflow, original_code)
        request = partial(RepairRuns, *request_fields(workflow), release=release)
        return await _act_on(self._bus, selection, [RunState.FAILED], request, dry_run)


async def _act_on(
    bus: BusBackend,
    selection: RunSelection,
    usual_states: Sequence[RunState],
    make_request: Callable[..., Request],
    dry_run: bool,
) -> BulkResult:
    filters = selection.given()
    # An unset shell variable must not select every run.
    if blank := [name for name, value in filters.items() if value == ""]:
        raise UsageError(f"The filter {blank[0]!r} is empty. Give it a value, or leave it out.")
    states = tuple(selection.state_list or usual_states)
    history, times = await bus.history(), (selection.since, selection.until, selection.logical_date)
    require_unambiguous(selection.timezone(history), *times)
    runs, wanted = replace(selection, states=states).resolve(history)
    oldest_first = runs.ids(replace(wanted, not_withdrawn=True))[::-1]
    if dry_run or not oldest_first:
        return BulkResult(len(oldest_first), {})
    installation, _ = await bus.connect()
    run_ids = await installation.blobs.pack(msgspec.json.encode(oldest_first))
    described = [f"state {' or '.join(states)}", *(f"{k} {v}" for k, v in filters.items())]
    request = make_request(run_ids, states, ", ".join(described)[:1900])
    answer = await bus.ask(request, ANSWER_SECONDS + int(len(oldest_first) * _SECONDS_PER_RUN))
    return msgspec.convert(answer, BulkResult)
