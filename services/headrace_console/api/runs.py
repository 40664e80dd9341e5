"""Runs: their history, and steering them. `run` is an id, or enough of the start of one."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import Query

from headrace.client.http import bodies
from headrace.client.http.bodies import Page
from headrace.history.documents import RunDocument, RunSummary
from headrace_console.api.routing import PAGE, Cursor, Limit, page_by_id, route
from headrace_console.authorization import Client, Operator
from headrace_model.params import Parameter

Seconds = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the run to end.")]


@route("GET", "/runs")
async def list_runs(
    client: Client,
    workflow: str | None = None,
    state: Annotated[list[str] | None, Query()] = None,
    tag: str | None = None,
    since: str | None = None,
    until: str | None = None,
    date: str | None = None,
    backfill: str | None = None,
    limit: Limit = PAGE,
    cursor: Cursor = None,
) -> Page[RunSummary]:
    """Newest first. `since` and `until` bound the time of the request; `date` is logical."""
    found = await client.runs(
        workflow,
        limit=limit + 1,
        states=state or (),
        tag=tag,
        since=since,
        until=until,
        date=date,
        backfill=backfill,
        before=cursor,
    )
    return page_by_id(found, limit)


@route("GET", "/runs/{run}")
async def show_run(client: Client, run: str, wait: Seconds = 0) -> RunDocument:
    """One run, with its tasks."""
    if wait:
        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                return await client.wait(run)
    return await client.show(run)


@route("GET", "/runs/{run}/parameters")
async def list_repair_parameters(
    client: Client, run: str, original_code: bool = False
) -> list[Parameter]:
    """The parameters of the code that a repair or rerun would use."""
    return await client.repair_parameters(run, original_code=original_code)


@route("GET", "/why")
async def why(client: Client, subject: str, task: str | None = None) -> bodies.Explanation:
    """Why a workflow, run or task has not started, was skipped, or ran."""
    return bodies.Explanation(await client.why(subject, task))


@route("POST", "/runs/{run}/cancel", Operator)
async def cancel(client: Client, run: str) -> None:
    """Stop a run. It takes a backfill's id too."""
    await client.cancel(run)


@route("POST", "/runs/{run}/repair", Operator)
async def repair(client: Client, run: str, body: bodies.Repair) -> bodies.Started:
    """Run again what failed, and what follows it."""
    return bodies.Started(await client.repair(run, body.params, original_code=body.original_code))


@route("POST", "/runs/{run}/rerun", Operator)
async def rerun(client: Client, run: str, body: bodies.Rerun) -> bodies.Started:
    """Run a task, item, map or group again, whatever became of it."""
    options = {"downstream": body.downstream, "original_code": body.original_code}
    return bodies.Started(await client.rerun(run, body.task, body.params, **options))


@route("POST", "/runs/{run}/mark", Operator)
async def mark(client: Client, run: str, body: bodies.Mark) -> bodies.Started:
    """End a task as succeeded or skipped without running it."""
    return bodies.Started(await client.mark(run, body.task, body.state))


@route("POST", "/runs/{run}/approve", Operator)
async def approve(client: Client, run: str, body: bodies.Approve) -> bodies.Approved:
    """Answer an approval that the run waits for."""
    return bodies.Approved(
        await client.approve(run, body.task, reject=body.reject, comment=body.comment)
    )
