"""Shows a backfill as its runs end."""

from collections.abc import AsyncIterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from headrace.client.backfills import BackfillPlan
from headrace.history.documents import Status
from headrace_cli.display import formatting


async def follow_backfill(out: Console, plan: BackfillPlan, statuses: AsyncIterator[Status]) -> int:
    """A bar on a terminal, and a line for each run elsewhere. Gives how many did not succeed."""
    left, failures = dict(zip(plan.runs, plan.slots, strict=True)), 0
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=out, disable=not out.is_terminal) as bars:
        bar = bars.add_task("", total=len(left))
        async for status in statuses:
            if status.run_id in left and status.state in ("success", "failed", "cancelled"):
                slot = left.pop(status.run_id)
                failures += status.state != "success"
                bars.update(bar, advance=1, description=f"{failures:,} failed" if failures else "")
                if status.state == "failed" or not out.is_terminal:
                    count = f"{len(plan.runs) - len(left):,}/{len(plan.runs):,}"
                    when = slot.partition or slot.logical_time.isoformat()
                    out.print(count, when, formatting.status_line(status), soft_wrap=True)
            if not left:
                break
    return failures
