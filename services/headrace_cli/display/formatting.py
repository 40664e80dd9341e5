"""How things look to a person. Users' text is never read as markup or as terminal control."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice, zip_longest
from typing import TypeVar

import msgspec
from msgspec.structs import replace
from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from headrace.history.documents import Report, RunDocument, RunSummary, Status, TaskDocument
from headrace.values.references import TableReference, in_brief, tables_in
from headrace_cli.framework import discard_output
from headrace_events.messages.reports import MARKDOWN, TABLE, ReportTable
from headrace_events.messages.work import Event
from headrace_model.durations import describe_duration
from headrace_model.errors import UsageError, listed
from headrace_model.limits import describe_size
from headrace_model.states import CACHED, RunState, TaskState

Row = TypeVar("Row")

_STYLES = {
    "success": "green",
    "failed": "red",
    "timed_out": "red",
    "late": "red",
    "trigger_error": "red",
    "records_lost": "red",
    "upstream_failed": "yellow",
    "cancelled": "yellow",
    "running": "cyan",
    "waiting": "blue",
}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TABLES_SHOWN, _TABLES_SHOWN_PER_TASK = 10, 3
_ITEMS_SHOWN = 10
_REPORTS_SHOWN = 40
_GAP = 2
_NARROWEST_COLUMN = 24
_PIPE_WIDTH = 10_000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, which here means that a run failed


class _QuietOnBrokenPipe(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
        discard_output()


def console(*, stderr: bool = False, ignore_broken_pipe: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _PIPE_WIDTH
    kind = _QuietOnBrokenPipe if ignore_broken_pipe else _Console
    return kind(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def print_json(document: object, *, indent: int = 2) -> None:
    json = msgspec.json.encode(document)
    sys.stdout.buffer.write((msgspec.json.format(json, indent=indent) if indent else json) + b"\n")
    sys.stdout.flush()


def plain(text: str) -> str:
    """One line of a task's output as a terminal would leave it, without its control codes."""
    return _CONTROL.sub("\ufffd", _COLOUR.sub("", text).rstrip("\r").rpartition("\r")[2])


def state(name: str) -> Text:
    return Text(name, _STYLES.get(name, "dim"))


def moment(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def took(started_at: datetime | None, ended_at: datetime | None) -> str:
    return describe_duration((ended_at or datetime.now(UTC)) - started_at) if started_at else ""


def brief(value: object, width: int = 60) -> str:
    text = in_brief(msgspec.json.encode(value).decode())
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _cell(value: object) -> str | Text:
    if isinstance(value, RunState):
        return state(value)
    if isinstance(value, datetime):
        return moment(value)
    return ", ".join(value) if isinstance(value, list | tuple) else str(value or "")


def print_list(found: Sequence[Row], as_json: bool, **columns: Callable[[Row], object]) -> None:
    if as_json:
        print_json(found)
        return
    headings = [name.replace("_", " ").upper() for name in columns]
    print_table(headings, ([_cell(of(row)) for of in columns.values()] for row in found))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Only the last column wraps. Rich's own tables take half a millisecond for each row."""
    out = console()
    table = [[_lines_of(Text(each, "bold"), out) for each in headings]]
    table += [[_lines_of(cell, out) for cell in row] for row in rows]
    *widths, last = (
        max(line.cell_length for cell in column for line in cell)
        for column in zip(*table, strict=True)
    )
    room = out.width - sum(width + _GAP for width in widths)
    # In a narrow terminal, long lines are better than ids and names that are cut short.
    room = room if room >= min(last, _NARROWEST_COLUMN) else _PIPE_WIDTH
    segments = []
    for *cells, wrapping in table:
        wrapped = [part for line in wrapping for part in _wrapped(line, room, out)]
        for line in zip_longest(*cells, wrapped, fillvalue=Segment("")):
            padding = 0
            for cell, width in zip(line, [*widths, 0], strict=True):
                if cell.text:
                    segments += [Segment(" " * padding), cell]
                    padding = 0
                padding += width + _GAP - cell.cell_length
            segments.append(Segment.line())
    out.print(Segments(segments), crop=False)


def _lines_of(cell: str | Text, out: Console) -> list[Segment]:
    text, style = (plain(cell), None) if isinstance(cell, str) else (cell.plain, cell.style)
    found = out.get_style(style) if style else None
    return [Segment(line.rstrip(), found) for line in text.expandtabs().split("\n")]


def _wrapped(line: Segment, width: int, out: Console) -> list[Segment]:
    if line.cell_length <= width:
        return [line]
    parts = Text(line.text).wrap(out, width, overflow="fold")
    return [Segment(part.plain.rstrip(), line.style) for part in parts]


def causes(events: Sequence[Event]) -> str:
    return listed([f"{each.kind} {each.name}" for each in events], 1) or "manual"


def print_runs(runs: Sequence[RunSummary]) -> None:
    columns: dict[str, Sequence[str | Text]] = {
        "RUN": [run.id for run in runs],
        "WORKFLOW": [run.workflow for run in runs],
        "STATE": [state(run.state) for run in runs],
        "KEY": [Text(_key(run)) for run in runs],
        "FOR": [_period(run) for run in runs],
        "REQUESTED": [moment(run.requested_at) for run in runs],
        "TOOK": [took(run.timed_from, run.ended_at) for run in runs],
        "STARTED BY": ["backfill" if run.backfill else causes(run.events) for run in runs],
    }
    for optional in ("KEY", "FOR"):
        if not any(columns[optional]):
            del columns[optional]
    print_table(list(columns), zip(*columns.values(), strict=True))


def _key(run: RunSummary) -> str:
    """Quoted if a line break or the like would otherwise reach the terminal."""
    key = run.key or ""
    return key if key.isprintable() else repr(key)


def _period(run: RunSummary) -> str:
    """What tells apart runs that were requested together, such as those of a backfill."""
    of_events = {event.partition for event in run.events}
    if run.state is RunState.SKIPPED and not run.partition and len(of_events) == 1:
        # It stands for updates that no run took, such as a day's that a correction replaced.
        run = replace(run, partition=of_events.pop())
    is_for_another_time = abs(run.requested_at - run.logical_time) > timedelta(minutes=1)
    return run.partition or (moment(run.logical_time) if is_for_another_time else "")


def print_run(run: RunDocument, *, explains_sizes: bool = False) -> None:
    out = console()
    heading = Text.assemble((run.workflow, "bold"), f" run {run.id}  ", state(run.state))
    out.print(heading, took(run.timed_from, run.ended_at))
    facts = {
        "reason": run.reason,
        "started by": causes(run.events),
        "logical time": run.logical_time.isoformat(),
        "key": _key(run),
        "partition": run.partition,
        "backfill": run.backfill,
        "code": run.version + (f" (commit {run.commit})" if run.commit else ""),
        "repairs": str(run.repairs or ""),
        "params": brief(run.params, 200) if run.params else None,
    }
    for name, value in facts.items():
        if value:
            out.print(f"  {name:<13}{plain(value)}", soft_wrap=True)
    if run.tasks:
        print_tasks(run.tasks, explains_sizes=explains_sizes)


def print_tasks(tasks: Mapping[str, TaskDocument], *, explains_sizes: bool = False) -> None:
    out = console()
    out.print()
    rows = [row for name, task in tasks.items() for row in _task_rows(name, task, explains_sizes)]
    print_table(("TASK", "STATE", "ATTEMPTS", "TOOK", "DETAIL"), rows)
    for name, table in islice(_tables_of(tasks), _TABLES_SHOWN):
        out.print(f"\n{plain(name)}: {table}", soft_wrap=True)
        if table.columns:
            print_table([plain(name) for name, _ in table.columns], table.head)
    if reports := list(_report_rows(tasks)):
        out.print()
        print_table(("REPORT OF", "NUMBER", "KIND", "SIZE", "TITLE"), reports[:_REPORTS_SHOWN])
        if len(reports) > _REPORTS_SHOWN:
            out.print(f"and {len(reports) - _REPORTS_SHOWN:,} more")


def _report_rows(tasks: Mapping[str, TaskDocument]) -> Iterator[Sequence[str]]:
    for name, task in tasks.items():
        for number, report in enumerate(task.reports, 1):
            kind = {MARKDOWN: "Markdown", TABLE: "table"}.get(report.media_type, "image")
            yield name, str(number), kind, describe_size(report.size), report.title
        yield from _report_rows(task.items or {})


def print_report(report: Report) -> None:
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(report.content)
    elif report.media_type == MARKDOWN:
        print(*map(plain, report.content.decode(errors="replace").split("\n")), sep="\n")
    elif report.media_type == TABLE:
        table = msgspec.json.decode(report.content, type=ReportTable)
        if table.columns:
            print_table(list(map(plain, table.columns)), table.rows)
        print(f"{len(table.rows):,} of {table.total_rows:,} rows")
    else:
        raise UsageError(
            f"The report is an image ({report.media_type}). Write it to a file with >."
        )


def _tables_of(tasks: Mapping[str, TaskDocument]) -> Iterator[tuple[str, TableReference]]:
    for name, task in tasks.items():
        yield from islice(tables_in(task.result, name), _TABLES_SHOWN_PER_TASK)
        yield from islice(tables_in(task.values, f"{name}.values"), _TABLES_SHOWN_PER_TASK)


def _task_rows(
    name: str, task: TaskDocument, explains_sizes: bool = False
) -> list[Sequence[str | Text]]:
    is_success = task.state is TaskState.SUCCESS
    result = brief(task.result) if task.result is not None else ""
    if explains_sizes and isinstance(task.result_bytes, int):
        result = f"a result of {describe_size(task.result_bytes)}, which --json prints"
    detail = result if is_success and not task.error else _joined(task.error, task.reason)
    if is_success and (task.reason or "").startswith(CACHED):
        detail = _joined(detail, task.reason)
    first_line, _, rest = detail.partition("\n")  # the log has all of a long error
    detail = f"{first_line} ..." if rest else first_line
    attempts = str(task.attempts or "")
    rows: list[Sequence[str | Text]] = [
        (name, state(task.state), attempts, took(task.started_at, task.ended_at), detail)
    ]
    if items := task.items:
        # Of many items, those that went wrong matter most.
        shown = set(sorted(items, key=lambda name: not items[name].error)[:_ITEMS_SHOWN])
        rows += [
            row
            for n in items
            if n in shown
            for row in _task_rows(f"  {n}", items[n], explains_sizes)
        ]
        if hidden := len(items) - len(shown):
            rows.append((f"  and {hidden:,} more", "", "", "", ""))
    return rows


def _joined(*parts: str | None) -> str:
    return "; ".join(filter(None, parts))


def status_line(status: Status) -> Text:
    subject = " ".join(filter(None, (status.workflow, status.run_id, status.task)))
    detail = _joined(status.error, status.reason).replace("\n", " ")
    line = Text.assemble((moment(status.time), "dim"), f"  {subject}  ", state(status.state))
    return line.append(f"  {plain(detail)}") if detail else line
