"""Commands that run again what has run, or should have run."""

import os
import sys
from contextlib import nullcontext, suppress
from functools import partial
from typing import Annotated, Literal

import typer

from headrace_cli import completion, display, options
from headrace_cli.commands.operations import report
from headrace_cli.framework import RUN_FAILED, Client, command, pairs
from headrace_cli.many_runs import one_run, report_bulk, run_filters
from headrace_model.errors import UsageError

OriginalCode = Annotated[
    bool, typer.Option("--original-code", help="Use the run's own code, not what is now deployed.")
]
TaskArgument = Annotated[
    str,
    typer.Argument(
        help="A task, an item such as 'load[3]', or a group.", autocompletion=completion.tasks
    ),
]
_FROM = typer.Option("--from", metavar="DATE", help="The first logical date or time.")
_TO = typer.Option("--to", metavar="DATE", help="The last logical date or time, which is included.")


@command("repair 3f2a --wait")
async def repair(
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
    param: Annotated[
        list[str] | None,
        typer.Option(
            "--param",
            "-p",
            metavar="NAME=VALUE",
            help="Set a parameter of one run. With --workflow: only runs with this value.",
        ),
    ] = None,
    dry_run: options.DryRun = False,
    original_code: OriginalCode = False,
    wait: options.Wait = False,
    as_json: options.AsJson = False,
) -> None:
    """Run again what failed in a run and what follows it, reusing the good results."""
    filters = run_filters(state, tag, since, until, date, backfill, key, partition, project)
    if workflow is not None and run is None:
        if wait:
            raise UsageError(f"--wait takes one run. To follow many: headrace watch {workflow}")
        result = await client.repair_runs(
            workflow, params=pairs(param), original_code=original_code, dry_run=dry_run, **filters
        )
        report_bulk(result, "repaired", dry_run=dry_run, as_json=as_json)
        return
    run = one_run(run, workflow, bool(filters or dry_run))
    params = param and await client.parse_run_params(run, pairs(param), original_code=original_code)
    run_id = await client.repair(run, params or None, original_code=original_code)
    await report(client, [run_id], wait=wait, as_json=as_json)


@command("rerun ingest load --from 2026-03-01 --to 2026-03-07 --downstream")
async def rerun(
    client: Client,
    run: Annotated[
        str,
        typer.Argument(
            help="A run, or with --version or --from and --to a workflow.",
            autocompletion=completion.workflows_and_runs,
        ),
    ],
    task: TaskArgument,
    downstream: Annotated[
        bool, typer.Option("--downstream", help="Also rerun every task that comes after it.")
    ] = False,
    outlets: Annotated[
        bool, typer.Option(help="Whether the rerun triggers other workflows.")
    ] = True,
    only_failed: Annotated[
        bool, typer.Option("--only-failed", help="In a map, loop or group, rerun only what failed.")
    ] = False,
    start: Annotated[str | None, _FROM] = None,
    end: Annotated[str | None, _TO] = None,
    version: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CODE",
            help="Each run in which the task succeeded with this code, as `show` names it. "
            "Can be repeated.",
        ),
    ] = None,
    repair: Annotated[
        bool,
        typer.Option(
            "--repair",
            help="With --version and --downstream: also repair the other runs of that code that "
            "failed or were cancelled, all oldest first.",
        ),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the runs.")] = False,
    param: options.Params = None,
    original_code: OriginalCode = False,
    wait: options.Wait = False,
    as_json: options.AsJson = False,
) -> None:
    """Run a chosen task again, in one run or in many."""
    if repair and not (version and downstream):
        raise UsageError("--repair goes with --version and --downstream.")
    if repair and not outlets:
        raise UsageError("A repair always updates outlets. Leave out --repair or --no-outlets.")
    runs = await _runs_to_rerun(client, run, task, start, end, version, or_failed=repair)
    to_rerun = set(await client.succeeded_with(run, task, version) if repair and version else runs)
    is_many, done = start or version, "rerun or repaired" if repair else "rerun"
    if dry_run:
        if not is_many:
            runs = [(await client.show(run, large_values=False)).id]
        print(f"Runs that would be {done}: {len(runs):,}.", file=sys.stderr)
        await report(client, runs, wait=False, as_json=as_json, as_list=bool(is_many))
        return
    restarted, refusals = [], []
    again = partial(client.rerun, downstream=downstream, outlets=outlets, only_failed=only_failed)
    for each in runs:
        try:
            given = param and await client.parse_run_params(
                each, pairs(param), original_code=original_code
            )
            act = partial(again, each, task) if each in to_rerun else partial(client.repair, each)
            restarted.append(await act(given or None, original_code=original_code))
        except UsageError as refusal:
            refusals.append(f"{each}: {refusal}" if is_many else str(refusal))
    if is_many:
        print(f"Runs that are being {done}: {len(restarted):,}.", file=sys.stderr)
    if restarted:
        with suppress(typer.Exit) if refusals else nullcontext():  # refusals are reported below
            await report(client, restarted, wait=wait, as_json=as_json, as_list=bool(is_many))
    if refusals:
        raise UsageError("\n".join(refusals))


async def _runs_to_rerun(
    client: Client,
    subject: str,
    task: str,
    start: str | None,
    end: str | None,
    versions: list[str] | None,
    *,
    or_failed: bool,
) -> list[str]:
    if (start is None) != (end is None):
        raise UsageError("Give both --from and --to, or neither.")
    if versions and start:
        raise UsageError("Give either --version, or --from and --to.")
    if versions:
        if runs := await client.succeeded_with(subject, task, versions, or_failed=or_failed):
            return runs
        raise UsageError(
            f"No run of {subject} has a result of {task!r} from that code, "
            "leaving out any that `cancel_on` ended."
        )
    if not start:
        return [subject]
    if runs := await client.runs_between(subject, start, end):
        return runs
    raise UsageError(f"{subject} has no ended run from {start} to {end}. Try `backfill`.")


@command("mark 3f2a wait_for_vendor success")
async def mark(
    client: Client,
    run: options.Run,
    task: TaskArgument,
    state: Annotated[
        Literal["success", "skipped"],
        typer.Argument(metavar="STATE", help="How the task ends: success or skipped."),
    ],
    wait: options.Wait = False,
    as_json: options.AsJson = False,
) -> None:
    """End a task as succeeded or skipped without running it, and let the run go on."""
    await report(client, [await client.mark(run, task, state)], wait=wait, as_json=as_json)


@command("backfill report --from 2026-01-01 --to 2026-01-31 --concurrency 4")
async def backfill(
    client: Client,
    workflow: options.Workflow,
    start: Annotated[str, _FROM],
    end: Annotated[str, _TO],
    param: options.Params = None,
    period: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help="Run once for each hour, day, week, month or year. By default, its own period.",
        ),
    ] = None,
    segment: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run this segment of each period. Can be repeated."),
    ] = None,
    missing: Annotated[
        bool, typer.Option("--missing", help="Run only the periods that its outlets lack.")
    ] = False,
    concurrency: Annotated[
        int, typer.Option(metavar="N", help="How many of its runs may be active at once.")
    ] = 1,
    outlets: Annotated[bool, typer.Option(help="Whether its runs trigger other workflows.")] = True,
    include_succeeded: Annotated[
        bool,
        typer.Option("--include-succeeded", help="Also run the dates that have already succeeded."),
    ] = False,
    allow_incomplete: options.AllowIncomplete = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    wait: Annotated[
        bool, typer.Option(help="Whether to follow the backfill until it ends.")
    ] = True,
    as_json: options.AsJson = False,
) -> None:
    """Run a workflow for each of its periods or ticks in a range, and then its dependants."""
    from headrace_cli.display.backfill_progress import describe_dependants, follow_backfill

    params = await client.parse_params(workflow, pairs(param))
    statuses = client.watch()
    plan = await client.backfill(
        *(workflow, start, end, params),
        period=period,
        segment=segment,
        missing=missing,
        concurrency=concurrency,
        outlets=outlets,
        include_succeeded=include_succeeded,
        allow_incomplete=allow_incomplete,
        dry_run=dry_run,
    )
    done = "Present" if missing else "Succeeded before"
    counts = f"Runs: {len(plan.slots):,}. {done}, or under way: {plan.passed_over:,}."
    stop = f" To stop them all: headrace cancel {plan.id}" if plan.id else ""
    if plan.passed_over and not (plan.slots or missing or include_succeeded):
        counts += " To run those that succeeded again, add --include-succeeded."
    print(counts + stop, *(() if dry_run else describe_dependants(plan)), sep="\n", file=sys.stderr)
    failures = 0
    if plan.id:
        await client.acknowledged(plan.runs[0], None)
        out, ask = display.console(stderr=True), partial(client.backfill_progress, plan.id)
        failures = wait and await follow_backfill(out, plan, statuses, ask)
    if as_json:
        display.print_json(plan)
    elif dry_run:
        for slot in plan.slots:
            print(slot)
        sys.stdout.flush()
        for line in describe_dependants(plan, in_full=True):
            print(line, file=sys.stderr)
    elif plan.id:
        print(plan.id)
    if failures:
        raise typer.Exit(RUN_FAILED)


@command("""replay 9c1e04b7d2a6f358 --as '{"asset": "orders"}'""")
async def replay(
    client: Client,
    letter: Annotated[
        str | None, typer.Argument(help="An id, as `dead-letters` lists them.")
    ] = None,
    value: Annotated[
        str | None,
        typer.Option("--as", metavar="JSON", help="Replay it with this corrected value."),
    ] = None,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Only take it off the list.")] = False,
    workflow: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Act on every event that this workflow's trigger could not take."
        ),
    ] = None,
) -> None:
    """Put a dead letter back on its topic."""
    if letter is not None and workflow is None:
        await client.replay(letter, None if value is None else os.fsencode(value), dismiss=dismiss)
    elif workflow is not None and (letter, value) == (None, None):
        count = await client.replay_all(workflow, dismiss=dismiss)
        print(f"Dead letters {'dismissed' if dismiss else 'replayed'}: {count:,}.")
    else:
        raise UsageError("Give either the id of a dead letter, or --workflow without --as.")
