"""Commands that make something happen in an installation."""

from typing import Annotated

import typer

from headrace_cli.framework import (
    RUN_FAILED,
    AsJson,
    At,
    FileOptions,
    Params,
    Partition,
    RunArgument,
    Target,
    command,
    pairs,
)
from headrace_model.errors import UsageError


@command("start ingest -p region=us --wait")
async def start(
    target: Target,
    workflow: str,
    param: Params = None,
    at: At = None,
    partition: Partition = None,
    file: FileOptions = None,
    wait: Annotated[bool, typer.Option("--wait", help="Until the run has ended.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start a run of a deployed workflow, and print its id."""
    from headrace_cli import display

    async with target.client() as client:
        params = await client.parse_params(workflow, pairs(param))
        run_id = await client.start(workflow, params, at=at, partition=partition, files=file or ())
        if not wait and not as_json:
            print(run_id)
            return
        document = await (client.wait(run_id) if wait else client.show(run_id))
    display.print_json(document) if as_json else display.print_run(document)
    if wait and document.state in ("failed", "cancelled"):
        raise typer.Exit(RUN_FAILED)


@command("""emit orders --id batch-7 --data '{"rows": 12}'""")
async def emit(
    target: Target,
    asset: str,
    id: Annotated[str | None, typer.Option(help="A repeat of it is ignored.")] = None,
    partition: Partition = None,
    data: Annotated[str | None, typer.Option(metavar="JSON", help="Reaches the run.")] = None,
) -> None:
    """Publish an update of an asset."""
    import json

    try:
        value = None if data is None else json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""--data must be JSON, such as '{{"rows": 12}}': {error}.""") from None
    async with target.client() as client:
        await client.emit(asset, value, id=id, partition=partition)


@command("cancel 3f2a")
async def cancel(target: Target, run: RunArgument) -> None:
    """Stop a run, its processes, and the child runs that it waits for."""
    async with target.client() as client:
        await client.cancel(run)


@command("approve 3f2a --comment 'Figures checked'")
async def approve(
    target: Target,
    run: RunArgument,
    task: Annotated[str | None, typer.Argument(help="Needed if several wait.")] = None,
    reject: Annotated[bool, typer.Option("--reject", help="Say no, which fails it.")] = False,
    comment: Annotated[str | None, typer.Option(metavar="TEXT")] = None,
) -> None:
    """Answer an approval that a run waits for."""
    async with target.client() as client:
        name = await client.approve(run, task, reject=reject, comment=comment)
    print(f"{'Rejected' if reject else 'Approved'} {name}.")
