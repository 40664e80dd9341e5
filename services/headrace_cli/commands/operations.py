"""Commands that make something happen in an installation."""

from contextlib import suppress
from typing import Annotated

import typer

from headrace_cli import completion, display, options
from headrace_cli.framework import RUN_FAILED, Client, command, pairs, parse_json, warn
from headrace_cli.many_runs import one_run, report_bulk, run_filters
from headrace_model.errors import HeadraceError, Unreachable, UsageError, suggest
from headrace_model.limits import describe_size

_ACKNOWLEDGE_SECONDS = 2


@command("start ingest -p region=us --wait")
async def start(
    client: Client,
    workflow: options.Workflow,
    param: options.Params = None,
    at: options.At = None,
    key: options.Key = None,
    partition: options.Partition = None,
    file: options.Files = None,
    event: options.Events = None,
    allow_incomplete: options.AllowIncomplete = False,
    wait: options.Wait = False,
    as_json: options.AsJson = False,
) -> None:
    """Start a run of a deployed workflow, and print its id."""
    params = await client.parse_params(workflow, pairs(param))
    run_id = await client.start(
        workflow,
        params,
        at=at,
        key=key,
        partition=partition,
        files=file or (),
        events=[parse_json(each, "--event") for each in event or ()],
        allow_incomplete=allow_incomplete,
    )
    if not wait and not as_json:
        try:
            await client.acknowledged(run_id, _ACKNOWLEDGE_SECONDS)
        except Unreachable as error:
            warn(error)
    await report(client, [run_id], wait=wait, as_json=as_json)


async def report(
    client: Client, runs: list[str], *, wait: bool, as_json: bool, as_list: bool = False
) -> None:
    """Print the ids of runs that were just started, or their documents. One, unless `as_list`."""
    if not wait and not as_json:
        print(*runs, sep="\n")
        return
    document_of = client.wait if wait else client.show
    documents = [await document_of(run, large_values=as_json) for run in runs]
    if as_json:
        display.print_json(documents if as_list else documents[0])
    elif len(documents) == 1:
        display.print_run(documents[0])
    else:
        display.print_runs(documents)
    if wait and any(each.state != "success" for each in documents):
        raise typer.Exit(RUN_FAILED)


@command("""emit orders --id batch-7 --data '{"rows": 12}'""")
async def emit(
    client: Client,
    asset: Annotated[
        str, typer.Argument(help="The asset's name.", autocompletion=completion.assets)
    ],
    id: Annotated[
        str | None,
        typer.Option(
            "--id", metavar="ID", help="The update's id. A second update with it is ignored."
        ),
    ] = None,
    partition: options.Partition = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="Data that the runs it starts can read in their event."),
    ] = None,
) -> None:
    """Publish an update of an asset."""
    value = None if data is None else parse_json(data, "--data")
    await client.emit(asset, value, id=id, partition=partition, by_hand=True)
    with suppress(HeadraceError):  # a failure now would have the caller publish it twice
        if asset not in (awaited := await client.awaited_assets()):
            hint = suggest(asset, awaited) if awaited else ""
            warn(f"It is published, but no workflow waits for {asset!r}. {hint}".rstrip())


@command("""produce shop.orders --data '{"id": 7}' --key alice""")
async def produce(
    client: Client,
    topic: Annotated[str, typer.Argument(help="The topic's name.")],
    data: Annotated[
        str, typer.Option(metavar="JSON", help="The record's value. null writes a tombstone.")
    ],
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="The record's key.")
    ] = None,
) -> None:
    """Write a record to a topic of yours."""
    if not await client.produce(topic, parse_json(data, "--data"), key=key):
        warn(f"It is written, but no workflow reads the topic {topic!r}.")


@command("cancel 3f2a")
async def cancel(
    client: Client,
    run: options.OneRun = None,
    workflow: options.ManyRuns = None,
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
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
) -> None:
    """Stop a run and the children that it waits for, a backfill, or many runs of a workflow."""
    filters = run_filters(state, tag, since, until, date, backfill, key, partition, project)
    if workflow is not None and run is None:
        result = await client.cancel_runs(workflow, params=pairs(param), dry_run=dry_run, **filters)
        report_bulk(result, "cancelled", dry_run=dry_run, as_json=as_json)
        return
    run = one_run(run, workflow, bool(filters or param or dry_run))
    if as_json:
        raise UsageError("--json goes with --workflow. Cancelling one run prints nothing.")
    await client.cancel(run)


@command("approve 3f2a --choice partial -p amount=12.5 --comment 'Figures checked'")
async def approve(
    client: Client,
    run: options.Run,
    task: Annotated[
        str | None,
        typer.Argument(
            help="The approval to answer, if several are waiting.", autocompletion=completion.tasks
        ),
    ] = None,
    reject: Annotated[
        bool, typer.Option("--reject", help="Reject the approval, which fails its task.")
    ] = False,
    comment: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A comment to keep with the answer.")
    ] = None,
    choice: Annotated[
        list[str] | None,
        typer.Option(
            "--choice", metavar="CHOICE", help="Pick one of its choices. Repeat it for several."
        ),
    ] = None,
    param: options.Params = None,
) -> None:
    """Answer an approval that a run waits for."""
    params = await client.parse_approval_params(run, task, pairs(param)) if param else None
    name = await client.approve(
        run, task, reject=reject, comment=comment, choice=choice, params=params
    )
    print(f"The task {name!r} is {'rejected' if reject else 'approved'}.")


@command("pause ingest")
async def pause(client: Client, workflow: options.Workflow) -> None:
    """Hold a workflow's events, and the runs that they queued. Active runs go on."""
    await client.pause(workflow)


@command("resume ingest")
async def resume(client: Client, workflow: options.Workflow) -> None:
    """Release the runs and events that a pause held, in order."""
    await client.resume(workflow)


@command("discard ingest batch-7")
async def discard(
    client: Client,
    workflow: options.Workflow,
    events: Annotated[
        list[str] | None, typer.Argument(help="The ids of events, as `pending` lists them.")
    ] = None,
    everything: Annotated[
        bool,
        typer.Option("--all", help="Drop every pending event, and the runs that events queued."),
    ] = False,
    asset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Drop only updates of this asset.")
    ] = None,
) -> None:
    """Drop pending events. They show in history as a skipped run."""
    if bool(events) == everything:
        raise UsageError("Give either the ids of events, or --all.")
    count = await client.discard(workflow, events or None, asset=asset)
    print(f"Events discarded: {count:,}.")


@command("prune --older-than 90d")
async def prune(
    client: Client,
    older_than: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="Remove runs that ended longer ago than this, such as 90d."
        ),
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count the runs that would be removed.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Remove old runs with their logs and data, but nothing that is still needed."""
    pruned = await client.prune(older_than, dry_run=dry_run)
    if as_json:
        display.print_json(pruned)
        return
    verb = "Would remove" if dry_run else "Removed"
    print(f"{verb} {pruned.runs:,} runs that ended before {display.moment(pruned.before)}.")
    if pruned.still_needed:
        print(f"Kept {pruned.still_needed:,} more that other runs depend on.")
    if pruned.returned_bytes:
        print(f"Gave {describe_size(pruned.returned_bytes)} back to the disk.")
    if pruned.reusable_bytes:
        print(
            f"{describe_size(pruned.reusable_bytes)} of the bus's file is free and will be reused. "
            "As Headrace 0.1.0 made the file, it shrinks only once a third of it is free, it "
            "holds less than 1 GiB, and the disk has room for two copies of that."
        )
    if pruned.held_back:
        print(pruned.held_back)
