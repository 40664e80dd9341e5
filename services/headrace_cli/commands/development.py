"""Commands that touch no installation."""

import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer

from headrace_cli import display, options
from headrace_cli.framework import (
    BAD_USAGE,
    RUN_FAILED,
    command,
    pairs,
    parse_json,
    warn,
    warn_of_broken_files,
)
from headrace_model.errors import UsageError
from headrace_model.triggers import describe_leaf

_STARTER_SETTINGS = """\
# The services remove runs, logs and other history that is older than this.
retention = "90d"
"""


@command("init my-project")
async def init(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder, or one with no workflows.py.")
    ] = Path(),
) -> None:
    """Write a small project that works at once."""
    import shlex
    from importlib import resources

    target = folder / "workflows.py"
    try:
        (folder / "inbox").mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            file.write(resources.files("headrace_cli").joinpath("starter.py.txt").read_bytes())
        with suppress(FileExistsError), (folder / "headrace.toml").open("x") as settings:
            settings.write(_STARTER_SETTINGS)
    except FileExistsError:
        raise UsageError(f"{target} is there already. Give a new or empty folder.") from None
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}.") from None
    print(f"Wrote {target}. Try:\n")
    if folder != Path():
        print(f"  cd {shlex.quote(str(folder))}")
    print("  headrace run . hello -p name=you    # run one workflow now")
    print("  headrace up .                       # then drop a .txt file into inbox/")


@command("validate .")
async def validate(
    path: options.ProjectPath,
    target: options.Target = None,
    var: options.BundleVariables = None,
    as_json: options.AsJson = False,
) -> None:
    """Check workflows without deploying them."""
    from headrace.bundles.selection import root_of
    from headrace.loaders.project import load_project
    from headrace_events.config.loading import load_settings
    from headrace_model.graph import Graph

    loaded, errors = None, []
    try:
        settings = load_settings(root_of(path), pairs(var, "--var"), target=target)
        loaded = await load_project(path, settings)
        loaded.require_workflows()
    except UsageError as error:
        if not as_json:
            raise
        errors = (loaded and loaded.errors) or [str(error)]
    specs, warnings = (loaded.workflows, loaded.warnings) if loaded else ([], [])
    workflows = {
        spec.name: {
            "trigger": spec.trigger.on and spec.trigger.on.describe(describe_leaf),
            "tasks": {name: {"after": after} for name, after in Graph(spec).outline().items()},
        }
        for spec in specs
    }
    dialects = sorted(loaded.dialects.items()) if loaded else []
    if as_json:
        versions = {file: {"version": it.version, "reason": it.reason} for file, it in dialects}
        document = {"workflows": workflows, "errors": errors, "warnings": warnings}
        display.print_json(document | ({"airflow": versions} if versions else {}))
        raise typer.Exit(BAD_USAGE if errors else 0)
    warn(*warnings)
    rows = (
        (name, str(len(each["tasks"] or ())), str(each["trigger"] or "manual"))
        for name, each in workflows.items()
    )
    display.print_table(("WORKFLOW", "TASKS", "TRIGGER"), rows)
    if dialects:
        print()
        rows_of_files = [(file, f"Airflow {it.version}", it.reason) for file, it in dialects]
        display.print_table(("FILE", "RUNS AS", "BECAUSE"), rows_of_files)


@command("run . ingest -p region=us --file inbox/a.csv")
async def run(
    path: options.ProjectPath,
    workflow: Annotated[
        str | None, typer.Argument(help="The workflow to run, if there are several.")
    ] = None,
    param: options.Params = None,
    at: options.At = None,
    key: options.Key = None,
    partition: options.Partition = None,
    file: options.Files = None,
    event: options.Events = None,
    partners: Annotated[
        list[str] | None,
        typer.Option(
            "--with", metavar="WORKFLOW", help="Also run this workflow, for the same time and key."
        ),
    ] = None,
    debug: Annotated[
        bool, typer.Option("--debug", help="Stop at breakpoint(), and where a task fails.")
    ] = False,
    slots: options.Slots = None,
    target: options.Target = None,
    var: options.BundleVariables = None,
    as_json: options.AsJson = False,
) -> None:
    """Run one workflow now, on a throw-away bus. No trigger starts a run."""
    from importlib import import_module

    from headrace.bundles.selection import root_of
    from headrace.loaders.project import load_project
    from headrace_events.config.loading import load_settings
    from headrace_events.system.threads import in_own_thread

    events = [parse_json(each, "--event") for each in event or ()]
    slots = 1 if debug and slots is None else slots
    settings = load_settings(root_of(path), pairs(var, "--var"), slots=slots, target=target)
    # The services take as long to import as the project's subprocess does to load it.
    heavy = ("headrace_server.run_once", "headrace_cli.display.run_progress")
    importing = in_own_thread(lambda: [import_module(name) for name in heavy])
    try:
        loaded = await load_project(path, settings, keep_going=True)
    finally:
        await importing

    from headrace_cli.display.run_progress import Progress
    from headrace_model.params import parse_params
    from headrace_server.debugging.terminal import lending_terminal
    from headrace_server.debugging.time_limits import without_time_limits
    from headrace_server.run_once import choose_workflows, run_once

    loaded.require_workflows()
    warn(*loaded.warnings)
    warn_of_broken_files(loaded.errors_of_broken_files)
    loaded = without_time_limits(loaded) if debug else loaded
    chosen, *others = choose_workflows(loaded, [workflow, *(partners or ())])
    out = display.console(stderr=as_json, ignore_broken_pipe=True)
    with lending_terminal(sys.stderr if as_json else sys.stdout) if debug else nullcontext():
        document = await run_once(
            loaded,
            settings,
            chosen,
            others,
            lambda installation, run_id: Progress(out, run_id, spins=not debug).follow(
                installation
            ),
            params=parse_params(chosen.params, pairs(param)),
            at=at,
            key=key,
            partition=partition,
            files=file or (),
            events=events,
        )
    if as_json:
        display.print_json(document)
    if document.state != "success":
        raise typer.Exit(RUN_FAILED)


@command("next '0 6 * * MON' --timezone Europe/Paris -n 3")
async def next_times(
    cron: Annotated[str, typer.Argument(help="Five fields for Unix; six or seven for Quartz.")],
    timezone: Annotated[
        str, typer.Option(metavar="TZ", help="The schedule's time zone, such as Europe/Paris.")
    ] = "UTC",
    after: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Print the times after this one. By default, now."),
    ] = None,
    count: Annotated[
        int, typer.Option("-n", min=0, metavar="N", help="How many times to print.")
    ] = 5,
) -> None:
    """Print the coming fire times of a schedule."""
    from datetime import UTC, datetime
    from zoneinfo import ZoneInfo

    from headrace_model.schedule import Schedule
    from headrace_model.times import parse_moment

    schedule = Schedule(cron, timezone)
    moment: datetime | None = parse_moment(after, timezone) if after else datetime.now(UTC)
    if moment and schedule.after(moment) is None:
        raise UsageError(f"The schedule {cron!r} never fires after {moment:%Y-%m-%d %H:%M}.")
    for _ in range(count):
        if moment := moment and schedule.after(moment):
            print(moment.astimezone(ZoneInfo(timezone)).isoformat())
