"""Running a workflow, and those that follow it, for a range of the past."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

from msgspec.structs import replace

from headrace.authoring.triggers import workflow_name
from headrace.client import backfill_chain, backfill_slots, backfills, partition_history
from headrace.client.audit import new_id, request_fields, user
from headrace.client.backfill_progress import progress_of
from headrace.client.backfills import BackfillPlan, BackfillProgress, Dependant
from headrace.client.http.routes import Sent, as_list
from headrace.client.retention import successes
from headrace.client.retention.successes import Successes
from headrace.client.roll_up_parts import parts_of, with_parts
from headrace.client.verb_decorator import VerbGroup, verb
from headrace.client.verbs.arguments import Params
from headrace.client.verbs.starts import Time, WorkflowOrName
from headrace.history.documents import PartitionState
from headrace.values.passing import flat_params
from headrace_events import topics
from headrace_events.messages.operations import AskPlanner
from headrace_events.messages.runs import Backfill, ByHand
from headrace_events.system.aio import paced
from headrace_model.errors import UsageError
from headrace_model.params import resolve_params

_Segments = Annotated[str | Sequence[str] | None, Sent(str | list[str] | None)]


class BackfillVerbs(VerbGroup):
    @verb("POST", "/workflows/{workflow}/backfills", role="operator")
    async def backfill(
        self,
        workflow: WorkflowOrName,
        start: Time,
        end: Time,
        params: Params = None,
        *,
        period: str | None = None,
        segment: _Segments = None,
        missing: bool = False,
        concurrency: int = 1,
        outlets: bool = True,
        include_succeeded: bool = False,
        allow_incomplete: bool = False,
        dry_run: bool = False,
    ) -> BackfillPlan:
        """Request a run for each of the workflow's periods or ticks, `start` and `end` included.

        The workflows that follow it then run once for each of their own periods.
        """
        if not 1 <= concurrency <= 10_000:
            raise UsageError(f"The concurrency must be from 1 to 10,000, not {concurrency}.")
        if missing and (include_succeeded or not outlets):
            other = "--include-succeeded" if include_succeeded else "--no-outlets"
            raise UsageError(f"--missing fills the periods that are absent. Leave out {other}.")
        spec = await self._bus.spec(workflow_name(workflow))
        if not spec.keeps_own_dates:  # a Databricks job is given no files even when it is live
            backfill_slots.require_backfillable(spec.name, spec.trigger)
        resolved = resolve_params(spec.params, flat_params(params))
        installation, history = await self._bus.connect()
        everything = history.limited_to(None)  # the chain goes on into other projects
        deployed = {name: each.definition for name, each in everything.deployed().items()}
        definition, now = deployed[spec.name], datetime.now(UTC)
        trigger = replace(spec.trigger, assets=definition.trigger.assets)
        calendar = (
            None if spec.keeps_own_dates else backfill_slots.own_calendar(spec.name, deployed)
        )
        if period is not None:
            calendar = backfill_slots.calendar_named(period, calendar, trigger)
        zone = calendar.timezone if calendar else trigger.timezone
        span = backfill_slots.range_of(start, end, zone, now)
        segments = as_list(segment)
        slots = await asyncio.to_thread(
            backfill_slots.slots_between, trigger, calendar, segments, span, now
        )

        if not dry_run:  # history lacks what the planner has not read, such as an earlier try
            await self._bus.ask(AskPlanner(*request_fields(spec.name)))
        history = await self._bus.history()
        leaves_out_successes = not (include_succeeded or missing)
        states = ("queued", "running", *(("success",) if leaves_out_successes else ()))
        done = await backfills.runs_for(history.runs, spec.name, states, slots)
        pruned = Successes()
        if leaves_out_successes:
            pruned = await successes.read(installation.bus, spec.name)
        wanted = backfills.left_to_do(slots, done, pruned, is_by_period=bool(calendar or segments))
        if missing:
            present = await self._partitions(definition.relations.updated_assets, "present")
            wanted = await asyncio.to_thread(
                backfills.not_present, wanted, definition, zone, present
            )

        partitions = [slot.partition for slot in wanted]
        parts = await parts_of(
            installation, definition, partitions, allow_incomplete=allow_incomplete
        )

        after = backfill_chain.dependants_of(spec.name, deployed) if outlets else {}
        inputs = {it for name in after for it in deployed[name].relations.followed_assets}
        there = await self._partitions(inputs, "present", "stale")
        expected = await asyncio.to_thread(
            backfill_chain.forecast, spec.name, wanted, zone, after, deployed, there
        )
        dependants = [
            Dependant(name, tuple(filter(history.may_see, after[name])), own)
            for name, own in expected.items()
            if history.may_see(name)
        ]
        plan = BackfillPlan(None, wanted, len(slots) - len(wanted), [], dependants)
        if dry_run or not wanted:
            return plan

        specs = {
            name: await everything.spec(deployed[name].release.version)
            for name in backfill_chain.workflows_run((spec.name, *after), deployed)
        }
        stages = backfill_chain.stages_of(spec.name, after, deployed, specs)
        backfill, own_dates = Backfill(new_id(), outlets, concurrency), spec.keeps_own_dates
        requests = [
            backfills.request_for(
                slot, definition, calendar, resolved, backfill, keeps_own_dates=own_dates
            )
            async for slot in paced(wanted)
        ]
        if parts:
            requests = [
                await with_parts(installation, each, parts.get(each.partition))
                async for each in paced(requests)
            ]
        by_hand = ByHand(user(), f"{len(wanted):,} runs from {start} to {end}")
        requests[0] = replace(requests[0], by_hand=by_hand)
        requested = await self._bus.before_request(spec.name)
        await backfills.publish_requests(installation, backfill, requests, stages)
        plan.id, plan.runs = backfill.id, [request.run_id for request in requests]
        self._bus.unacknowledged |= dict.fromkeys(plan.runs, requested)
        return plan

    @verb("GET", "/backfills/{backfill}", role="viewer")
    async def backfill_progress(self, backfill: str) -> BackfillProgress:
        """How many runs the backfill's whole chain has so far, and whether it has ended."""
        return await progress_of(self._bus, backfill)

    async def _partitions(self, assets: set[str], *states: PartitionState) -> dict[str, set[str]]:
        """Of each of the assets that has a period."""
        installation, history = await self._bus.connect()
        found = {}
        for asset in assets:
            if calendar := history.assets.calendar_of(asset):
                await history.catch_up(topics.ASSET_UPDATES)
                known = await partition_history.states_of(installation, history, asset, calendar)
                found[asset] = await asyncio.to_thread(known.partitions_in, *states)
        return found
