"""Workflows: looking at them, starting them, and holding their events."""

from headrace.client.backfilling import BackfillPlan
from headrace.client.http import bodies
from headrace.client.http.bodies import Page
from headrace.history.documents import WorkflowDocument
from headrace_console.api.routing import PAGE, Cursor, Limit, page_of, route
from headrace_console.authorization import Client, Operator
from headrace_events.messages.work import Event
from headrace_model.errors import Unreachable, UsageError
from headrace_model.params import Parameter

_ACKNOWLEDGE_SECONDS = 2


@route("GET", "/workflows")
async def list_workflows(
    client: Client, limit: Limit = PAGE, cursor: Cursor = None
) -> Page[WorkflowDocument]:
    """What is deployed, by name."""
    return page_of(await client.workflows(), limit, cursor)


@route("GET", "/workflows/{workflow}/parameters")
async def list_parameters(client: Client, workflow: str) -> list[Parameter]:
    """The parameters that a run takes, with their types and defaults."""
    return await client.parameters(workflow)


@route("POST", "/workflows/{workflow}/runs", Operator)
async def start_run(client: Client, workflow: str, body: bodies.Start) -> bodies.Started:
    """Start a run."""
    run = await client.start(
        workflow, body.params, at=body.at, partition=body.partition, files=body.files
    )
    try:
        await client.acknowledged(run, _ACKNOWLEDGE_SECONDS)
    except Unreachable:
        return bodies.Started(run, acknowledged=False)
    return bodies.Started(run)


@route("GET", "/workflows/{workflow}/ended-runs")
async def list_ended_runs(
    client: Client, workflow: str, start: str | None = None, end: str | None = None
) -> list[str]:
    """The id of the latest ended run of each logical time in a range, oldest first."""
    return await client.runs_between(workflow, start, end)


@route("POST", "/workflows/{workflow}/backfills", Operator)
async def backfill(client: Client, workflow: str, body: bodies.Backfill) -> BackfillPlan:
    """Request a run for each tick, or else each date, of a range."""
    return await client.backfill(
        *(workflow, body.start, body.end, body.params),
        concurrency=body.concurrency,
        outlets=body.outlets,
        include_succeeded=body.include_succeeded,
        dry_run=body.dry_run,
    )


@route("POST", "/workflows/{workflow}/pause", Operator)
async def pause(client: Client, workflow: str) -> None:
    """Hold the workflow's events. Active runs go on."""
    await client.pause(workflow)


@route("POST", "/workflows/{workflow}/resume", Operator)
async def resume(client: Client, workflow: str) -> None:
    """Deliver the events that were held, in order."""
    await client.resume(workflow)


@route("GET", "/workflows/{workflow}/pending")
async def list_pending(
    client: Client, workflow: str, limit: Limit = PAGE, cursor: Cursor = None
) -> Page[Event]:
    """The events that a pause holds, or that wait for the rest of a formula."""
    return page_of(await client.pending(workflow), limit, cursor)


@route("POST", "/workflows/{workflow}/discard", Operator)
async def discard(client: Client, workflow: str, body: bodies.Discard) -> bodies.Discarded:
    """Drop pending events. They show in history as a skipped run."""
    if body.all and body.events:
        raise UsageError("Give either the ids of events, or `all`.")
    events = None if body.all else body.events
    return bodies.Discarded(await client.discard(workflow, events, asset=body.asset))
