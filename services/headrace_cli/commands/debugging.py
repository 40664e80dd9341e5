"""Runs one task of a past run on this machine."""

import sys
from pathlib import Path

import typer

from headrace_cli import display, options
from headrace_cli.framework import RUN_FAILED, Flags, command, pairs, warn, warn_of_broken_files


@command("debug 3f2a 'load[3]'")
async def debug(
    flags: Flags,
    run: options.Run,
    task: options.TaskOrItem,
    path: options.ProjectPath = Path(),
    var: options.BundleVariables = None,
    as_json: options.AsJson = False,
) -> None:
    """Run one task here, with today's files and a run's inputs, and record nothing."""
    from headrace.bundles.selection import root_of
    from headrace.loaders.project import load_project
    from headrace_events.config.loading import load_settings
    from headrace_server.debugging.one_task import debug_task
    from headrace_server.debugging.terminal import lending_terminal

    settings = load_settings(root_of(path), pairs(var, "--var"), role="client", **flags)
    loaded = await load_project(path, settings, keep_going=True)
    loaded.require_workflows()
    warn(*loaded.warnings)
    warn_of_broken_files(loaded.errors_of_broken_files)
    screen = sys.stderr if as_json else sys.stdout
    with lending_terminal(screen):
        document = await debug_task(settings, loaded, run, task, screen.buffer)
    display.print_json(document) if as_json else display.print_tasks({task: document})
    if document.state.is_failure:
        raise typer.Exit(RUN_FAILED)
