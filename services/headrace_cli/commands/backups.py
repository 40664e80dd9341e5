"""The commands that back up an installation, and restore it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace_cli import display, options
from headrace_cli.framework import Client, command, warn
from headrace_model.limits import describe_size

if TYPE_CHECKING:
    from headrace_events.backups.summary import Backup, OnProgress


@command("backup monday.backup")
async def backup(
    client: Client,
    file: Annotated[Path, typer.Argument(help="The file to write.", show_default=False)],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier backup of that name.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Copy all that the bus holds to a file, while the services run."""
    with _progress_bar() as on_progress:
        made = await client.backup(file, overwrite=overwrite, on_progress=on_progress)
    _report(made, f"Wrote {made.file} ({describe_size(made.size)})", as_json=as_json)


@command("restore monday.backup --bus kafka://broker:9092")
async def restore(
    client: Client,
    file: Annotated[Path, typer.Argument(help="The backup file to restore.", show_default=False)],
    skip_topic: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Leave this local topic out. Can be repeated."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Put a backup into an empty bus, embedded or Kafka."""
    with _progress_bar() as on_progress:
        restored = await client.restore(file, skip_topics=skip_topic or (), on_progress=on_progress)
    _report(restored, f"Restored {restored.file}", as_json=as_json)
    if not as_json:
        print("Stop the original's services, if they still run, before you start these.")


def _report(backup: "Backup", done: str, *, as_json: bool) -> None:
    warn(*backup.warnings)
    if as_json:
        display.print_json(backup)
    else:
        print(f"{done}, as of {backup.time.astimezone().isoformat(' ', 'seconds')}.")


@contextmanager
def _progress_bar() -> Iterator["OnProgress"]:
    """Only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress, TaskID

    out, stages = Console(stderr=True), dict[str, TaskID]()
    with Progress(console=out, disable=not out.is_terminal) as bars:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage, total=None)
            bars.update(stages[stage], completed=done, total=total or None)

        yield show
