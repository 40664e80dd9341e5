"""The verbs that change a run, a workflow or the installation after the fact."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Literal

from headrace.client.audit import action, request_fields
from headrace.client.bus.rpc import QUICK_SECONDS, NoReply
from headrace.client.pruning import Pruned, Pruner, age_of
from headrace.client.reading import Moment, Reading
from headrace.client.requests import params_as_json
from headrace.history.runs import RunFilter
from headrace_events import topics
from headrace_events.messages.operations import (
    AnswerApproval,
    CancelBackfill,
    CancelByHand,
    DiscardEvents,
    RepairRun,
    SetPaused,
    TaskAddress,
    VariableSet,
)
from headrace_events.messages.public import RunStatus
from headrace_events.records import Partition, Record
from headrace_model import limits
from headrace_model.durations import Duration
from headrace_model.errors import NotFound, UsageError, suggest
from headrace_model.names import require_name
from headrace_model.params import Parameter, parse_params
from headrace_model.spec import Approval
from headrace_model.states import TaskState
from headrace_model.times import parse_span
from headrace_model.values import to_json

REPLAYABLE_TOPICS = (topics.ASSET_UPDATES.name, topics.TRIGGER_INBOX.name)


class Operating(Reading):
    async def repair(
        self, run: str, params: Mapping[str, Any] | None = None, *, original_code: bool = False
    ) -> str:
        """Run again what failed, and what follows it. Gives the run's id."""
        status = await self._find(run)
        return await self._redo(status, params, original_code)

    async def rerun(
        self,
        run: str,
        task: str,
        params: Mapping[str, Any] | None = None,
        *,
        downstream: bool = False,
        original_code: bool = False,
    ) -> str:
        """Run a task, item, map or group again, whatever became of it."""
        status = await self._find(run)
        tasks = await self._addresses(status, task)
        return await self._redo(status, params, original_code, tasks=tasks, downstream=downstream)

    async def runs_between(self, workflow: str, start: Moment, end: Moment) -> list[str]:
        """The latest ended run of each logical time in the range, oldest first."""
        span = parse_span(start, end, (await self.spec(workflow)).trigger.timezone)
        ended = RunFilter(
            workflows=[workflow],
            states=("success", "failed", "cancelled"),
            logical=span,
            has_started=True,
        )
        runs = await (await self._history()).runs.every_status(ended)
        latest = {each.logical_time: each.run_id for each in reversed(runs)}
        return [latest[time] for time in sorted(latest)]

    async def mark(self, run: str, task: str, state: Literal["success", "skipped"]) -> str:
        """End a task so without running it, and let what follows it go on."""
        if state not in ("success", "skipped"):
            raise UsageError(f"A task can be marked as success or skipped, not {state!r}.")
        status = await self._find(run)
        tasks = await self._addresses(status, task)
        return await self._redo(
            status, None, original_code=True, tasks=tasks, mark=TaskState(state)
        )

    async def parse_run_params(
        self, run: str, texts: Mapping[str, str], *, original_code: bool = False
    ) -> dict[str, Any]:
        """Read parameters that were typed as text, for the code that a repair would use."""
        return parse_params(await self.repair_parameters(run, original_code=original_code), texts)

    async def repair_parameters(self, run: str, *, original_code: bool = False) -> list[Parameter]:
        status, history = await self._find(run), (await self.connect()).history
        spec = await (history.spec(status.version) if original_code else self.spec(status.workflow))
        return list(spec.params)

    async def _redo(
        self, status: RunStatus, params: Mapping[str, Any] | None, original_code: bool, **what: Any
    ) -> str:
        deployed = (await self.connect()).history.deployed().get(status.workflow)
        if not original_code and deployed is None:
            raise UsageError(f"{status.workflow} is no longer deployed. Pass --original-code.")
        release = None if original_code or deployed is None else deployed.definition.release
        given = params_as_json(params).decode()
        await self._ask(
            RepairRun(*request_fields(status.workflow), status.run_id, release, given, **what)
        )
        return status.run_id

    async def _addresses(self, status: RunStatus, task: str) -> tuple[TaskAddress, ...]:
        _, history = await self.connect()
        seen = await history.runs.tasks(status.run_id)
        if task in seen:
            return (TaskAddress(seen[task].node, seen[task].indexes),)
        top = [node.id for node in (await history.spec(status.version)).root.nodes]
        if found := [node for node in top if node == task or node.startswith(f"{task}.")]:
            return tuple(TaskAddress(node, ()) for node in found)
        raise NotFound(f"The run has no task {task!r}. {suggest(task, {*top, *seen})}")

    async def cancel(self, run: str) -> None:
        """Stop a run with its processes and the children it waits for, or a whole backfill."""
        history = await self._history()
        for member in history.runs.statuses(RunFilter(backfill=run), 1) if run.isalnum() else ():
            await self._ask(CancelBackfill(*request_fields(member.workflow), run))
            return
        status = await self._find(run)
        if status.state.ended:
            raise UsageError(f"Run {status.run_id} has already ended as {status.state}.")
        with suppress(NoReply):  # the request is stored, and the run will not outlast it
            await self._ask(
                CancelByHand(*request_fields(status.workflow), status.run_id), QUICK_SECONDS
            )

    async def approve(
        self, run: str, task: str | None = None, *, reject: bool = False, comment: str | None = None
    ) -> str:
        """Answer an approval, and give its name. `task` may be left out if only one waits."""
        status = await self._find(run)
        _, history = await self.connect()
        nodes = (await history.spec(status.version)).root.all_nodes()
        approvals = {node.id for node in nodes if isinstance(node.body, Approval)}
        waiting = [
            each.task
            for each in (await history.runs.tasks(status.run_id)).values()
            if each.state is TaskState.WAITING and each.node in approvals
        ]
        if not waiting:
            raise UsageError(f"Run {status.run_id} is not waiting for an approval.")
        if (task := task or (waiting[0] if len(waiting) == 1 else "")) not in waiting:
            raise UsageError(f"Name an approval that is waiting. {suggest(task, waiting)}")
        comment = comment and comment[:1000]
        fields = request_fields(status.workflow)
        await self._ask(AnswerApproval(*fields, status.run_id, task, not reject, comment))
        return task

    async def pause(self, workflow: str) -> None:
        """Hold the workflow's events. Active runs go on, and it can still be started by hand."""
        await self.spec(workflow)
        await self._ask(SetPaused(*request_fields(workflow), paused=True))

    async def resume(self, workflow: str) -> None:
        """Deliver the events that were held, in order."""
        await self.spec(workflow)
        await self._ask(SetPaused(*request_fields(workflow), paused=False))

    async def discard(
        self, workflow: str, events: Collection[str] | None = None, *, asset: str | None = None
    ) -> int:
        """Drop these pending events, or given no list all. History shows them as a skipped run.

        With `asset`, only its updates are dropped. An id that several assets share needs it.
        """
        await self.spec(workflow)
        if events is not None and not events:  # on the bus, no ids stand for all
            return 0
        return int(
            await self._ask(DiscardEvents(*request_fields(workflow), tuple(events or ()), asset))
        )

    async def replay(
        self, letter: str, value: bytes | None = None, *, dismiss: bool = False
    ) -> None:
        """Put a dead letter back on its topic, as it was or as `value`, or just dismiss it."""
        if dismiss and value is not None:
            raise UsageError("A dismissed letter is not published. Correct it or dismiss it.")
        letters = {each.id: each for each in await self.dead_letters()}
        if letter not in letters:
            raise NotFound(f"There is no dead letter {letter!r}. {suggest(letter, letters)}")
        installation, found = (await self.connect()).installation, letters[letter]
        records = [installation.record(action("dismiss" if dismiss else "replay", letter))]
        if not dismiss:
            if found.source_topic not in REPLAYABLE_TOPICS:
                raise UsageError(
                    "Only a trigger's events can be replayed. If this one failed a run, repair "
                    "the run; then dismiss the letter."
                )
            original = (
                await installation.blobs.get(found.value_blob) if found.value_blob else found.value
            )
            partition = Partition(found.source_topic, found.source_partition or 0)
            records.insert(0, Record(partition, None, original if value is None else value))
        await installation.bus.publish(records)

    async def set_variable(self, name: str, value: Any) -> None:
        """For all tasks and templates. Not for secrets: it is stored on the bus."""
        json = to_json(value, f"The variable {name!r}", limits.INLINE_BYTES).decode()
        await self._change_variable(
            VariableSet(require_name("variable", name).lower(), json), "set"
        )

    async def delete_variable(self, name: str) -> None:
        if name.lower() not in (known := await self.variables()):
            raise NotFound(f"No variable {name!r} is set. {suggest(name, known)}")
        await self._change_variable(VariableSet(name.lower()), "delete")

    async def _change_variable(self, change: VariableSet, verb: str) -> None:
        installation, _ = await self.connect()
        await installation.publish(change, action(f"{verb} variable", change.name))

    async def prune(self, older_than: Duration, *, dry_run: bool = False) -> Pruned:
        """Remove the runs that ended longer ago than this, with their logs and data."""
        age = age_of(older_than)
        await self._history(topics.TASK_STATUS, topics.TASK_LOGS)
        pruner = Pruner(*await self.connect())
        return await pruner.prune(age, await self.dead_letters(), dry_run)
