"""Shows a backfill's plan, and its chain as the runs end."""

import asyncio
import shlex
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from headrace.client.backfills import BackfillPlan, BackfillProgress
from headrace.history.documents import Status
from headrace_cli.display import formatting
from headrace_events.system.aio import cancel_and_wait
from headrace_model.errors import Unreachable

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5
_FAILURES_NAMED = 5


def describe_dependants(plan: BackfillPlan, *, in_full: bool = False) -> Iterator[str]:
    for each in plan.dependants:
        ends = dict.fromkeys(map(str, each.slots[:1] + each.slots[-1:]))
        dates = f", for {' to '.join(ends)}" if ends else ""
        after = f", after {' and '.join(each.after)}" if each.after else ""
        yield f"Then {each.workflow}{after}. Runs: {len(each.slots):,}{dates}."
        if in_full and len(each.slots) > len(ends):
            yield from (f"  {slot}" for slot in each.slots)


async def follow_backfill(
    out: Console,
    plan: BackfillPlan,
    statuses: AsyncIterator[Status],
    ask: Callable[[], Awaitable[BackfillProgress]],
) -> int:
    """A bar on a terminal, and a line for each run elsewhere, and then a summary.

    Gives how many did not succeed.
    """
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
        TimeRemainingColumn(),
    )
    tally = _Tally(plan)
    with Progress(*columns, console=out, disable=not out.is_terminal) as bars:
        bar = bars.add_task("", total=tally.total)

        async def show() -> None:
            async for status in statuses:
                if tally.note(status):
                    failed = f"{len(tally.failed):,} failed" if tally.failed else ""
                    bars.update(bar, completed=tally.ended, total=tally.total, description=failed)
                    if status.state == "failed" or not out.is_terminal:
                        count = f"{tally.ended:,}/{tally.total:,}"
                        out.print(
                            count, _when(status), formatting.status_line(status), soft_wrap=True
                        )

        showing = asyncio.create_task(show())
        ending = asyncio.create_task(_until_ended(tally, ask))
        try:
            done, _ = await asyncio.wait((showing, ending), return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            await cancel_and_wait(showing, ending)
        bars.update(bar, total=tally.ended)
    for line in _summarise(plan, tally):
        out.print(formatting.plain(line), soft_wrap=True)
    return len(tally.failed)


def _when(status: Status) -> str:
    return status.partition or (status.logical_time or status.time).isoformat()


def _summarise(plan: BackfillPlan, tally: "_Tally") -> Iterator[str]:
    counts = Counter(tally.states.values())
    states = ["failed", *sorted(counts.keys() - {"success", "failed"})]
    others = ", ".join(f"{counts[state]:,} {state}" for state in states)
    yield f"The backfill has ended. Runs: {counts['success']:,} succeeded, {others}."
    failed = [each for each in tally.failed.values() if each.state == "failed"]
    for each in failed[:_FAILURES_NAMED]:
        yield f"Failed: run {each.run_id} of {each.workflow}, for {_when(each)}."
    if more := len(failed[_FAILURES_NAMED:]):
        yield f"And {more:,} more. To list them: headrace runs --backfill {plan.id} --state failed"
    for workflow in dict.fromkeys(each.workflow for each in failed):
        yield f"To repair: headrace repair --workflow {shlex.quote(workflow)} --backfill {plan.id}"


class _Tally:
    """A dependant counts with the runs that the plan expects, until it has more."""

    def __init__(self, plan: BackfillPlan) -> None:
        self._id = plan.id
        self._expected = Counter({each.workflow: len(each.slots) for each in plan.dependants})
        self._requested, self._dependants = set(plan.runs), set(self._expected)
        self._known, self._active = set(plan.runs), set(plan.runs)
        self.states: dict[str, str] = {}  # of the runs that the plan has, so of no child run
        self.failed: dict[str, Status] = {}
        self.is_idle = asyncio.Event()

    @property
    def ended(self) -> int:
        return len(self._known) - len(self._active)

    @property
    def total(self) -> int:
        return len(self._known) + (+self._expected).total()

    def note(self, status: Status) -> bool:
        """Whether a run of the backfill has ended."""
        if status.backfill != self._id or not (id := status.run_id):
            return False
        if id not in self._known:
            self._known.add(id)
            self._expected[status.workflow] -= 1
        self.failed.pop(id, None)
        is_planned = id in self._requested or status.workflow in self._dependants  # so no child
        if is_planned:
            self.states[id] = status.state
        if is_planned and status.state in ("failed", "cancelled"):
            self.failed[id] = status
        if status.state in ("queued", "running"):
            self._active.add(id)
            self.is_idle.clear()
            return False
        self._active.discard(id)
        if not self._active:
            self.is_idle.set()
        return True


async def _until_ended(tally: _Tally, ask: Callable[[], Awaitable[BackfillProgress]]) -> None:
    """No run is active between two workflows of the chain either, so only the planner can tell."""
    pause = _FIRST_PAUSE
    while True:
        await tally.is_idle.wait()
        ended = tally.ended
        with suppress(Unreachable):
            progress = await ask()
            if progress.has_ended and tally.ended >= sum(progress.runs.values()):
                return
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE) if ended == tally.ended else _FIRST_PAUSE
