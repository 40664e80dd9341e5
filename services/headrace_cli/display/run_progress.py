"""Shows a run as it happens: each task's output and end, over a live line of what is active."""

import re
import shlex
import time
from collections import Counter
from contextlib import nullcontext
from datetime import datetime
from itertools import islice

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from headrace.client.bus.readers import decode_messages
from headrace.history.documents import LogLine
from headrace.history.log_lines import LineAssembler
from headrace.values.references import in_brief
from headrace_cli.display import formatting
from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_events.messages.base import Message
from headrace_events.messages.public import RunStatus, TaskLog, TaskStatus
from headrace_model.approvals import FOR_APPROVAL
from headrace_model.states import RunState, TaskState

_FOLLOWED = (topics.TASK_LOGS, topics.TASK_STATUS, topics.RUN_STATUS)
_ITEM_ENDS_SHOWN = 20
_SUMMARY_SECONDS = 0.1
_NAMES_SHOWN = 4
_RESULT_WIDTH = 70
_AWAITED = re.compile(r"for an event .*?from (?P<kind>topic|asset) (?P<name>.+?) (where|key_by)\(")
_SENT_WITH = {"topic": "produce", "asset": "emit"}


class Progress:
    """For an installation that holds nothing but this run and those that it starts."""

    def __init__(self, out: Console, run_id: str, *, spins: bool = True) -> None:
        self._out = out
        self._spins = spins and out.is_terminal
        self._run_id = run_id
        self._bus_options = ""
        self._lines = LineAssembler()
        self._started: dict[tuple[str, str | None], datetime] = {}
        self._active: dict[str, TaskState] = {}
        self._items_shown = Counter[str]()
        self._ended = 0
        self._open_runs = {run_id}
        self._unprinted: list[Text] = []

    async def follow(self, installation: Installation) -> None:
        """Returns once the run, and every run that it started, has ended."""
        settings = installation.settings
        self._bus_options = f"--bus {settings.bus} --namespace {settings.namespace}"
        partitions = [each for topic in _FOLLOWED for each in installation.partitions(topic)]
        spinner, summary_due = Spinner("dots"), 0.0
        live = Live(spinner, console=self._out, transient=True)
        async with installation.bus.read(dict.fromkeys(partitions, 0)) as reader:
            with live if self._spins else nullcontext():
                while self._open_runs:
                    batch = await reader.read(_SUMMARY_SECONDS)
                    async for more in reader.until(await installation.bus.ends(partitions)):
                        batch += more
                    self._show(decode_messages(batch))
                    if self._spins and time.monotonic() >= summary_due:
                        spinner.update(text=self._summary())
                        summary_due = time.monotonic() + _SUMMARY_SECONDS

    def _show(self, messages: list[Message]) -> None:
        known = [each for each in messages if isinstance(each, TaskLog | TaskStatus | RunStatus)]
        # All from this machine's clock, which puts a task's output before its end.
        for message in sorted(known, key=lambda message: message.time):
            if isinstance(message, TaskLog):
                for line in self._lines.add(message):
                    self._on_line(message.workflow, message.run_id, line)
            elif isinstance(message, TaskStatus):
                self._on_task(message)
            else:
                self._on_run(message)
        if self._unprinted:
            self._out.print(Text("\n").join(self._unprinted), soft_wrap=True)
            self._unprinted.clear()

    def _on_line(self, workflow: str, run_id: str, line: LogLine) -> None:
        name = self._name(workflow, run_id, line.task)
        self._unprinted.append(Text.assemble((f"{name} | ", "dim"), formatting.plain(line.text)))

    def _on_task(self, status: TaskStatus) -> None:
        name = self._name(status.workflow, status.run_id, status.task)
        self._active[name] = status.state
        if status.state is TaskState.RUNNING:
            self._started.setdefault((status.run_id, status.task), status.time)
        if status.state in (TaskState.QUEUED, TaskState.RUNNING):
            return
        for line in self._lines.finish(status.run_id, status.task):
            self._on_line(status.workflow, status.run_id, line)
        if status.state.ended:
            self._ended += 1
            del self._active[name]
        took = formatting.took(self._started.pop((status.run_id, status.task), None), status.time)
        if status.within and not status.error:
            self._items_shown[status.within[0]] += 1
            if self._items_shown[status.within[0]] > _ITEM_ENDS_SHOWN:
                return
        result = status.result and status.result != "null" and f"-> {in_brief(status.result)}"
        if result and len(result) > _RESULT_WIDTH:
            result = f"{result[:_RESULT_WIDTH]}..."
        self._add_line(status.state, name, took, result or None, status.error, status.reason)
        if (status.reason or "").startswith(FOR_APPROVAL):
            hint = f"  To answer: headrace approve {status.run_id} {self._bus_options}"
            self._unprinted.append(Text(hint, "dim"))
        elif (awaited := _AWAITED.match(status.reason or "")) and " on " not in awaited["name"]:
            command = f"{_SENT_WITH[awaited['kind']]} {shlex.quote(awaited['name'])}"
            hint = f"  To send one: headrace {command} --data JSON {self._bus_options}"
            self._unprinted.append(Text(hint, "dim"))

    def _on_run(self, status: RunStatus) -> None:
        name = f"{status.workflow} (run {status.run_id})"
        if not status.state.ended:
            self._open_runs.add(status.run_id)
        if status.state is RunState.RUNNING:
            self._started[status.run_id, None] = status.time
            self._add_line(status.state, name)
        elif status.state.ended:
            self._open_runs.discard(status.run_id)
            took = formatting.took(self._started.get((status.run_id, None)), status.time)
            self._add_line(status.state, name, took, status.reason)

    def _add_line(self, state: str, name: str, *details: str | None) -> None:
        label = formatting.state(state)
        label.pad_right(max(0, len("cancelled") - len(label)))
        detail = "".join(f"  {formatting.plain(each)}" for each in details if each)
        self._unprinted.append(Text.assemble(label, " ", (name, "bold"), detail))

    def _name(self, workflow: str, run_id: str, task: str) -> str:
        return task if run_id == self._run_id else f"{workflow}/{task}"

    def _summary(self) -> Text:
        counts = Counter(self._active.values())
        running = (name for name, state in self._active.items() if state is TaskState.RUNNING)
        parts = [f"{self._ended:,} ended", *(f"{n:,} {state}" for state, n in counts.items())]
        names = ", ".join(islice(running, _NAMES_SHOWN))
        return Text(f"{', '.join(parts)}  {names}", "dim", no_wrap=True, overflow="ellipsis")
