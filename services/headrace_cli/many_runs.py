"""What `runs`, `cancel --workflow` and `repair --workflow` have in common."""

import sys
from typing import TYPE_CHECKING, Any

from headrace_cli import display
from headrace_model.errors import UsageError

if TYPE_CHECKING:
    from headrace_events.messages.replies import BulkResult

_FILTERS = ("states", "tag", "since", "until", "date", "backfill", "key", "partition", "project")
_REFUSALS_SHOWN = 20


def run_filters(*values: object) -> dict[str, Any]:
    """The client's arguments for the filters that were given. Values are in the order above."""
    return {name: it for name, it in zip(_FILTERS, values, strict=True) if it is not None}


def one_run(run: str | None, workflow: str | None, has_filters: bool) -> str:
    """The run, for a command that was not given just a workflow."""
    if run is None or workflow is not None:
        raise UsageError("Give either a run's id, or --workflow.")
    if has_filters:
        raise UsageError("Filters and --dry-run go with --workflow, not with a run's id.")
    return run


def report_bulk(result: "BulkResult", done: str, *, dry_run: bool, as_json: bool) -> None:
    if as_json:
        display.print_json(result)
    else:
        print(f"Runs {'that would be ' if dry_run else ''}{done}: {result.count:,}.")
        for run, reason in list(result.refused.items())[:_REFUSALS_SHOWN]:
            print(f"{run}: {display.plain(reason)}", file=sys.stderr)
    if refused := len(result.refused):
        hint = " --json lists them all." if refused > _REFUSALS_SHOWN and not as_json else ""
        raise UsageError(f"Runs that could not be {done}: {refused:,}.{hint}")
