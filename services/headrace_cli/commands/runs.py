"""Commands that look at runs."""

import sys
from typing import Annotated

import typer

from headrace_cli import completion, display, options
from headrace_cli.framework import Client, command, pairs, warn
from headrace_cli.many_runs import run_filters
from headrace_model.errors import UsageError

WorkflowFilter = Annotated[
    str | None, typer.Argument(help="Only this workflow.", autocompletion=completion.workflows)
]


@command("runs ingest --state failed --since 2026-03-01")
async def runs(
    client: Client,
    workflow: WorkflowFilter = None,
    named: Annotated[
        str | None,
        typer.Option(
            "--workflow",
            metavar="NAME",
            help="The same as giving the workflow as the argument.",
            autocompletion=completion.workflows,
        ),
    ] = None,
    limit: options.Limit = 50,
    state: options.States = None,
    tag: options.Tag = None,
    since: options.Since = None,
    until: options.Until = None,
    date: options.LogicalDate = None,
    backfill: options.OfBackfill = None,
    key: options.OfKey = None,
    partition: options.OfPartition = None,
    project: options.OfProject = None,
    param: options.WithParams = None,
    as_json: options.AsJson = False,
) -> None:
    """List runs, newest first."""
    if workflow is None:
        workflow = named
    elif named not in (None, workflow):
        raise UsageError("Give the workflow once: as the argument, or with --workflow.")
    filters = run_filters(state, tag, since, until, date, backfill, key, partition, project)
    found = await client.runs(workflow, limit=limit, params=pairs(param), **filters)
    display.print_json(found) if as_json else display.print_runs(found)


@command("show 3f2a")
async def show(client: Client, run: options.Run, as_json: options.AsJson = False) -> None:
    """Show one run and its tasks."""
    document = await client.show(run, large_values=as_json)
    display.print_json(document) if as_json else display.print_run(document, explains_sizes=True)


@command("report 3f2a summarise 2 > chart.png")
async def report(
    client: Client,
    run: options.Run,
    task: options.TaskOrItem,
    number: Annotated[int, typer.Argument(help="Which of its reports, as `show` lists them.")] = 1,
) -> None:
    """Print a task's report, or with > write it to a file."""
    display.print_report(await client.report(run, task, number))


@command("logs 3f2a load -f")
async def logs(
    client: Client,
    run: options.Run,
    task: Annotated[
        str | None,
        typer.Argument(help="A task, item, map or group.", autocompletion=completion.tasks),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")
    ] = False,
) -> None:
    """Print what a run's tasks wrote."""
    is_terminal, attempt = sys.stdout.isatty(), 1
    async for line in client.logs(run, task, follow=follow):
        label = line.task + (f" #{line.attempt}" if line.attempt > 1 else "")
        if line.task == task and line.attempt != attempt:
            print(f"--- attempt {(attempt := line.attempt)}")
        text = display.plain(line.text) if is_terminal else line.text
        print(text if line.task == task else f"{label} | {text}", flush=follow)


@command("watch ingest --json")
async def watch(
    client: Client,
    workflow: WorkflowFilter = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Replay history first.")] = False,
    tasks: Annotated[bool, typer.Option("--tasks", help="Also show the status of tasks.")] = False,
    triggers: Annotated[
        bool, typer.Option("--triggers", help="Also show the errors of triggers.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Follow run status and alerts, one event a line."""
    out = display.console()
    statuses = client.watch(workflow, from_start=from_start, tasks=tasks, triggers=triggers)
    try:
        await client.runs(workflow, limit=0) if workflow else None
    except UsageError as unknown:  # it may be about to be deployed
        warn(unknown)
    async for status in statuses:
        if as_json:
            display.print_json(status, indent=0)
        else:
            out.print(display.status_line(status), soft_wrap=True)


@command("why ingest")
async def why(
    client: Client,
    subject: Annotated[
        str,
        typer.Argument(
            metavar="WORKFLOW|RUN",
            help="A workflow's name, or a run's id.",
            autocompletion=completion.workflows_and_runs,
        ),
    ],
    task: Annotated[
        str | None, typer.Argument(help="A task of that run, or of the workflow's latest run.")
    ] = None,
) -> None:
    """Say why something has not started, was skipped, or ran."""
    print(*map(display.plain, (await client.why(subject, task)).splitlines()), sep="\n")
