"""Commands that list what an installation holds, and how it is doing."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import typer

from headrace_cli.framework import UNREACHABLE, AsJson, Flags, Limit, WorkflowArgument, command

Row = TypeVar("Row")


def print_list(found: Sequence[Row], as_json: bool, **columns: Callable[[Row], Any]) -> None:
    from headrace_cli.display import formatting

    if as_json:
        formatting.print_json(found)
        return
    headings = [name.replace("_", " ").upper() for name in columns]
    formatting.print_table(
        headings, ([formatting.cell(of(row)) for of in columns.values()] for row in found)
    )


@command("workflows")
async def workflows(flags: Flags, as_json: AsJson = False) -> None:
    """List what is deployed."""
    from headrace.history.documents import WorkflowDocument

    def standing(each: WorkflowDocument) -> str:
        if each.live is None:
            return "unknown"
        pending = f", {each.live.pending:,} pending" if each.live.pending else ""
        return (
            "paused" if each.live.paused_by else "error" if each.live.errors else "on"
        ) + pending

    async with flags.client() as client:
        found = await client.workflows()
    print_list(
        found,
        as_json,
        workflow=lambda each: each.name,
        project=lambda each: each.project,
        triggering=standing,
        latest_run=lambda each: each.latest_run and each.latest_run.state,
        next_tick=lambda each: each.live and each.live.next_tick,
        trigger=lambda each: each.trigger or "manual",
    )


@command("assets")
async def assets(flags: Flags, as_json: AsJson = False) -> None:
    """List assets, how fresh they are, and which workflows update and wait for them."""
    async with flags.client() as client:
        found = await client.assets()
    print_list(
        found,
        as_json,
        asset=lambda each: each.name,
        updated=lambda each: each.updated_at,
        partition=lambda each: each.partition,
        updated_by=lambda each: each.updated_by,
        starts=lambda each: each.starts,
    )


@command("runners")
async def runners(flags: Flags, as_json: AsJson = False) -> None:
    """List the runners that the dispatcher knows."""
    async with flags.client() as client:
        found = await client.runners()
    print_list(
        found,
        as_json,
        runner=lambda each: each.id,
        busy=lambda each: f"{each.busy}/{each.slots}" + " draining" * each.draining,
        heard=lambda each: each.heard_at,
        queues=lambda each: each.queues,
    )


@command("pending report")
async def pending(flags: Flags, workflow: WorkflowArgument, as_json: AsJson = False) -> None:
    """List the events that a pause holds, or that wait for the rest of a formula."""
    async with flags.client() as client:
        found = await client.pending(workflow)
    print_list(
        found,
        as_json,
        id=lambda each: each.id,
        time=lambda each: each.time,
        partition=lambda each: each.partition,
        event=lambda each: f"{each.kind} {each.name}",
    )


@command("dead-letters --json", name="dead-letters")
async def dead_letters(flags: Flags, as_json: AsJson = False) -> None:
    """List the records that a service could not act on, and why."""
    async with flags.client() as client:
        found = await client.dead_letters()
    print_list(
        found,
        as_json,
        id=lambda each: each.id,
        time=lambda each: each.time,
        source=lambda each: each.source_topic or each.service,
        reason=lambda each: each.reason,
    )


@command("audit ingest")
async def audit(
    flags: Flags,
    subject: Annotated[
        str | None, typer.Argument(metavar="WORKFLOW|RUN", help="Only what was done to this.")
    ] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List who did what by hand, newest first."""
    async with flags.client() as client:
        found = await client.audit(subject, limit=limit)
    print_list(
        found,
        as_json,
        time=lambda each: each.time,
        who=lambda each: each.by,
        did=lambda each: f"{each.verb} {each.subject}",
        workflow=lambda each: each.workflow,
        detail=lambda each: each.detail,
    )


@command("status")
async def status(flags: Flags, as_json: AsJson = False) -> None:
    """Say which services answer and what needs attention. Exits with 3 if one does not answer."""
    from headrace_cli.display import formatting

    async with flags.client() as client:
        health = await client.status()
    if as_json:
        formatting.print_json(health)
    else:
        for name, answers in health.services.items():
            print(f"{name:<12}{'up' if answers else 'no answer'}")
        busy, slots = (
            sum(getattr(r, field) for r in health.runners) for field in ("busy", "slots")
        )
        waiting = sum(health.waiting.values())
        print(
            f"{'runners':<12}{len(health.runners)}: {busy}/{slots} slots busy, {waiting:,} waiting"
        )
        for problem in health.problems:
            print(f"! {formatting.plain(problem)}")
    if not all(health.services.values()):
        raise typer.Exit(UNREACHABLE)
