"""Commands that only read an installation."""

import sys
from typing import Annotated

import typer

from headrace_cli.framework import AsJson, RunArgument, Target, command

WorkflowFilter = Annotated[str | None, typer.Argument(help="Only this workflow.")]


@command("watch ingest --json")
async def watch(
    target: Target,
    workflow: WorkflowFilter = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Replay history first.")] = False,
    tasks: Annotated[bool, typer.Option("--tasks", help="Task status too.")] = False,
    triggers: Annotated[bool, typer.Option("--triggers", help="Triggers' errors too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Follow run status and `late` alerts, one event a line."""
    from headrace_cli import display
    from headrace_model.errors import UsageError

    out = display.console()
    async with target.client() as client:
        statuses = client.watch(workflow, from_start=from_start, tasks=tasks, triggers=triggers)
        try:
            await client.runs(workflow, limit=0) if workflow else None
        except UsageError as unknown:  # it may be about to be deployed
            print(f"warning: {unknown}", file=sys.stderr)
        async for status in statuses:
            if as_json:
                display.print_json(status, indent=0)
            else:
                out.print(display.status_line(status), soft_wrap=True)


@command("runs ingest --limit 10")
async def runs(
    target: Target,
    workflow: WorkflowFilter = None,
    limit: Annotated[int, typer.Option(min=0, metavar="N")] = 50,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    from headrace_cli import display

    async with target.client() as client:
        found = await client.runs(workflow, limit=limit)
    display.print_json(found) if as_json else display.print_runs(found)


@command("show 3f2a")
async def show(target: Target, run: RunArgument, as_json: AsJson = False) -> None:
    """Show one run and its tasks."""
    from headrace_cli import display

    async with target.client() as client:
        document = await client.show(run)
    display.print_json(document) if as_json else display.print_run(document)


@command("logs 3f2a load -f")
async def logs(
    target: Target,
    run: RunArgument,
    task: Annotated[str | None, typer.Argument(help="A task, item, map or group.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the run ends.")] = False,
) -> None:
    """Print what a run's tasks wrote."""
    from headrace_cli import display

    is_terminal, attempt = sys.stdout.isatty(), 1
    async with target.client() as client:
        async for line in client.logs(run, task, follow=follow):
            label = line.task + (f" #{line.attempt}" if line.attempt > 1 else "")
            if line.task == task and line.attempt != attempt:
                print(f"--- attempt {(attempt := line.attempt)}")
            text = display.plain(line.text) if is_terminal else line.text
            print(text if line.task == task else f"{label} | {text}", flush=follow)


@command("dead-letters --json", name="dead-letters")
async def dead_letters(target: Target, as_json: AsJson = False) -> None:
    """List the records that a service could not act on, and why."""
    from headrace_cli import display

    async with target.client() as client:
        letters = await client.dead_letters()
    if as_json:
        display.print_json(letters)
        return
    rows = (
        (each.id, display.moment(each.time), each.source_topic or each.service, each.reason)
        for each in letters
    )
    display.print_table(("ID", "TIME", "FROM", "REASON"), rows)
