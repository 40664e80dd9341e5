"""Commands that list what an installation holds, and how it is doing."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from headrace_cli import completion, display, options
from headrace_cli.framework import UNREACHABLE, Client, command
from headrace_model.errors import listed

if TYPE_CHECKING:
    from headrace.history.documents import WorkflowDocument

_BACKLOGS_SHOWN = 20
_WORKFLOWS_NAMED = 5


@command("status")
async def status(client: Client, as_json: options.AsJson = False) -> None:
    """Say which services answer and what needs attention. Exits with 3 if one does not answer."""
    from headrace.client.topic_lags import describe_lag
    from headrace.history.backlogs import describe_backlog
    from headrace_model.limits import describe_size

    health = await client.status()
    if as_json:
        display.print_json(health)
    else:
        for name, answers in health.services.items():
            print(f"{name:<12}{'up' if answers else 'no answer'}")
        busy = sum(runner.busy for runner in health.runners)
        slots = sum(runner.slots for runner in health.runners)
        waiting = sum(health.waiting.values())
        load = f"{busy}/{slots} slots busy, {waiting:,} waiting to start"
        print(f"{'runners':<12}{len(health.runners)}: {load}")
        if storage := health.storage:
            size = f"about {storage.records:,} records of history"
            if storage.used_bytes is not None and storage.free_bytes is not None:
                used, free = map(describe_size, (storage.used_bytes, storage.free_bytes))
                size = f"{used}, with {free} free on its disk"
            print(f"{'size':<12}{size}")
        if total := sum(health.failed.values()):
            counts = [f"{name} ({count:,})" for name, count in health.failed.items()]
            print(
                f"{'failed':<12}{total:,} of the runs requested in the last 24 hours: "
                f"{listed(counts, _WORKFLOWS_NAMED)}. See `headrace runs --state failed`."
            )
        if health.paused:
            pauses = [f"{name} (by {display.plain(by)})" for name, by in health.paused.items()]
            print(f"{'paused':<12}{listed(pauses, _WORKFLOWS_NAMED)}")
        for each in health.backlogs[:_BACKLOGS_SHOWN]:
            print(f"{'backlog':<12}{each.workflow}: {describe_backlog(each, datetime.now(UTC))}")
        if more := len(health.backlogs[_BACKLOGS_SHOWN:]):
            print(f"{'backlog':<12}and {more:,} more, which --json lists")
        for lag in health.topics[:_BACKLOGS_SHOWN]:
            print(f"{'lag':<12}{lag.workflow}: {display.plain(describe_lag(lag))}")
        if more := len(health.topics[_BACKLOGS_SHOWN:]):
            print(f"{'lag':<12}and {more:,} more, which --json lists")
        for problem in health.problems:
            print(f"! {display.plain(problem)}")
    if not all(health.services.values()):
        raise typer.Exit(UNREACHABLE)


@command("workflows")
async def workflows(client: Client, as_json: options.AsJson = False) -> None:
    """List what is deployed."""

    def trigger_summary(each: "WorkflowDocument") -> str:
        if each.live is None:
            return "unknown"
        pending = f", {each.live.pending:,} pending" if each.live.pending else ""
        state = "paused" if each.live.paused_by else "error" if each.live.errors else "on"
        return state + pending

    display.print_list(
        await client.workflows(),
        as_json,
        workflow=lambda each: each.name,
        project=lambda each: each.project,
        triggering=trigger_summary,
        latest_run=lambda each: each.latest_run and each.latest_run.state,
        next_tick=lambda each: each.live and each.live.next_tick,
        trigger=lambda each: each.trigger or "manual",
    )


@command("assets")
async def assets(client: Client, as_json: options.AsJson = False) -> None:
    """List assets, how fresh they are, and which workflows update and wait for them."""
    display.print_list(
        await client.assets(),
        as_json,
        asset=lambda each: each.name,
        updated=lambda each: each.updated_at,
        partition=lambda each: each.partition,
        state=lambda each: each.max_age and ("stale" if each.stale else "fresh"),
        updated_by=lambda each: each.updated_by,
        starts=lambda each: each.starts,
    )


@command("partitions clicks --from 2026-11-01 --to 2026-11-05")
async def partitions(
    client: Client,
    asset: Annotated[
        str, typer.Argument(help="The asset's name.", autocompletion=completion.assets)
    ],
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="PERIOD",
            help="The first period to list. By default, the first that is known.",
        ),
    ] = None,
    end: Annotated[
        str | None,
        typer.Option(
            "--to",
            metavar="PERIOD",
            help="The last period to list. By default, the last that has ended.",
        ),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """List an asset's periods, each as present, missing, stale or failed."""
    found = await client.partitions(asset, start, end)
    if as_json:
        display.print_json(found)
        return
    # Plain lines, as a table of years of hours would take many seconds to lay out.
    names = [display.plain(each.partition) for each in found]
    width = max(map(len, ["PARTITION", *names]))
    print(f"{'PARTITION':<{width}}  STATE    RUN")
    for name, each in zip(names, found, strict=True):
        print(f"{name:<{width}}  {each.state:<7}  {display.plain(each.run_id or '')}".rstrip())


@command("runners")
async def runners(client: Client, as_json: options.AsJson = False) -> None:
    """List the runners that the dispatcher knows."""
    display.print_list(
        await client.runners(),
        as_json,
        runner=lambda each: each.id,
        busy=lambda each: f"{each.busy}/{each.slots}" + " draining" * each.draining,
        heard=lambda each: each.heard_at,
        queues=lambda each: each.queues,
    )


@command("pending report")
async def pending(
    client: Client, workflow: options.Workflow, as_json: options.AsJson = False
) -> None:
    """List the events that a pause holds, or that wait for the rest of a formula."""
    display.print_list(
        await client.pending(workflow),
        as_json,
        id=lambda each: each.id,
        time=lambda each: each.time,
        partition=lambda each: each.partition,
        event=lambda each: f"{each.kind} {each.name}",
    )


@command("dead-letters --json")
async def dead_letters(client: Client, as_json: options.AsJson = False) -> None:
    """List the records that a service could not act on, and why."""
    from headrace.client.replays import describe_source

    display.print_list(
        await client.dead_letters(),
        as_json,
        id=lambda each: each.id,
        time=lambda each: each.time,
        source=describe_source,
        reason=lambda each: each.reason,
    )


@command("audit ingest")
async def audit(
    client: Client,
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="WORKFLOW|RUN", help="List only what was done to this workflow or run."
        ),
    ] = None,
    limit: options.Limit = 50,
    as_json: options.AsJson = False,
) -> None:
    """List who did what by hand, newest first."""
    display.print_list(
        await client.audit(subject, limit=limit),
        as_json,
        time=lambda each: each.time,
        who=lambda each: each.by,
        did=lambda each: f"{each.verb} {each.subject}",
        workflow=lambda each: each.workflow,
        detail=lambda each: each.detail,
    )
