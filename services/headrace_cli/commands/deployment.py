"""Commands that create an installation: deploying to it, and running its services."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

import typer

from headrace_cli import display, options
from headrace_cli.framework import Client, Flags, command, pairs, warn, warn_of_broken_files
from headrace_model.durations import parse_duration
from headrace_model.errors import UsageError

_LOOPBACK = "127.0.0.1"
_IDLE_FOR = "30s"

Port = Annotated[
    int | None,
    typer.Option(metavar="N", help="The port for the console, /healthz, /livez and /metrics."),
]
Host = Annotated[str, typer.Option(metavar="ADDR", help="The address to listen on.")]
Link = Annotated[
    bool | None,
    typer.Option(
        "--link/--no-link",
        help="Print an admin's sign-in link. Default: at a terminal, or on loopback with no proxy.",
    ),
]
LogLevel = Annotated[
    str | None,
    typer.Option(metavar="LEVEL", help="How much to log: debug, info, warning or error."),
]
Queues = Annotated[
    list[str] | None, typer.Option("--queue", metavar="NAME", help="Take tasks of this queue.")
]


@command("up . --slots 8")
async def up(
    flags: Flags,
    path: Annotated[
        Path | None,
        typer.Argument(help="A workflow or job file, or a folder. With none, nothing is deployed."),
    ] = None,
    project: options.ProjectName = None,
    var: options.BundleVariables = None,
    slots: options.Slots = None,
    queue: Queues = None,
    port: Port = None,
    host: Host = _LOOPBACK,
    log_level: LogLevel = None,
    link: Link = None,
) -> None:
    """Run every service, deploy PATH, and deploy it again on each change."""
    from headrace.bundles.selection import root_of
    from headrace_events.config.loading import load_settings
    from headrace_events.config.settings import Settings
    from headrace_model.policy import EVERY_QUEUE
    from headrace_server import serving
    from headrace_server.redeploy import Redeployer
    from headrace_server.wiring import ALL_SERVICES

    if not path and (project or var):
        raise UsageError("--project and --var need a PATH to deploy, as in: headrace up .")

    def read_settings() -> Settings:
        return load_settings(
            root_of(path) if path else None,
            pairs(var, "--var"),
            role="service",
            project=project,
            slots=slots,
            queues=queue,
            log_level=log_level,
            **flags,
        )

    await serving.serve(
        read_settings().with_default_queues(EVERY_QUEUE),
        (*ALL_SERVICES, "console"),
        host,
        port,
        has_link=link,
        on_ready=_print_ready,
        deployer=Redeployer(path, read_settings) if path else None,
    )


@command("deploy . --bus kafka://localhost:9092")
async def deploy(
    client: Client,
    path: Annotated[str, typer.Argument(help="A workflow or job file, a folder, or a git URL.")],
    ref: Annotated[
        str | None,
        typer.Option("--ref", metavar="REF", help="Deploy this git branch, tag or commit."),
    ] = None,
    subdir: Annotated[
        str | None, typer.Option(metavar="PATH", help="Deploy this path inside the repository.")
    ] = None,
    project: options.ProjectName = None,
    var: options.BundleVariables = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    allow_empty: Annotated[
        bool,
        typer.Option(
            "--allow-empty", help="If the path has no workflows, remove all of the project's."
        ),
    ] = False,
    keep_going: Annotated[
        bool,
        typer.Option("--keep-going", help="Leave a broken file's workflows as they are."),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Publish a project's workflows, replacing those it had, all or nothing."""
    result = await client.deploy(
        path,
        ref=ref,
        subdir=subdir,
        project=project,
        dry_run=dry_run,
        allow_empty=allow_empty,
        keep_going=keep_going,
        var=pairs(var, "--var"),
    )
    warn(*result.warnings)
    warn_of_broken_files(result.errors)
    if as_json:
        display.print_json(result)
        return
    at = f" at commit {result.commit}" if result.commit else ""
    print(f"{'Would deploy' if dry_run else 'Deployed'} the project {result.project}{at}.")
    for change in ("added", "changed", "removed", "unchanged", "kept"):
        if names := getattr(result, change):
            print(f"  {change:<10}{', '.join(names)}")


@command("serve runner --slots 16 --queue gpu")
async def serve(
    flags: Flags,
    service: Annotated[
        Literal["trigger", "planner", "dispatcher", "runner", "notifier", "console"],
        typer.Argument(
            metavar="SERVICE", help="trigger, planner, dispatcher, runner, notifier or console."
        ),
    ],
    slots: options.Slots = None,
    queue: Queues = None,
    port: Port = None,
    host: Host = _LOOPBACK,
    log_level: LogLevel = None,
    exit_when_idle: Annotated[
        bool, typer.Option("--exit-when-idle", help="A runner exits once it has had no work.")
    ] = False,
    idle_for: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help=f"How long a runner may be idle before it exits. Default: {_IDLE_FOR}",
        ),
    ] = None,
    link: Link = None,
) -> None:
    """Run one service. SIGTERM drains a runner; a second one kills its tasks."""
    from headrace_events.config.loading import load_settings
    from headrace_model.policy import DEFAULT_QUEUE
    from headrace_server import serving

    for option, value, only_for in (
        ("--slots", slots, "runner"),
        ("--queue", queue or None, "runner"),
        ("--link" if link else "--no-link", link, "console"),
    ):
        if value is not None and service != only_for:
            raise UsageError(f"{option} is for the {only_for}, not the {service}. Leave it out.")
    idle_limit = _idle_limit(service, exit_when_idle, idle_for)
    settings = load_settings(
        role="service", slots=slots, queues=queue, log_level=log_level, **flags
    )
    settings = settings.with_default_queues(DEFAULT_QUEUE)
    await serving.serve(
        settings, [service], host, port, has_link=link, on_ready=_print_ready, idle_limit=idle_limit
    )


def _print_ready(address: str, summary: str) -> None:
    print(f"ready on {address}: {summary}", flush=True)


def _idle_limit(service: str, exit_when_idle: bool, idle_for: str | None) -> timedelta | None:
    if not exit_when_idle:
        if idle_for is not None:
            raise UsageError("--idle-for goes with --exit-when-idle. Add that too.")
        return None
    if service != "runner":
        raise UsageError(f"--exit-when-idle is for runners. The {service} has to keep running.")
    if not (limit := parse_duration(_IDLE_FOR if idle_for is None else idle_for)):
        raise UsageError("--idle-for must be more than 0, or the runner could never take a task.")
    return limit
