"""Running a run or its tasks again, and marking tasks."""

from collections.abc import Mapping
from typing import Any, Literal

from headrace.client.audit import request_fields
from headrace.client.bus.backend import BusBackend
from headrace.client.failed_tasks import failed_inside
from headrace.client.http.routes import as_list
from headrace.client.run_selection import TaskInQuery, Versions
from headrace.client.verb_decorator import VerbGroup, composite, verb
from headrace.client.verbs.arguments import Label, Params, params_as_json
from headrace.client.verbs.runs import Started
from headrace.history.local_copy import History
from headrace.history.runs import DoneWith, RunFilter
from headrace_events.messages.operations import RepairRun, TaskAddress
from headrace_events.messages.public import RunStatus
from headrace_events.messages.runs import Release
from headrace_model.errors import NotFound, UsageError, suggest
from headrace_model.graph import Graph
from headrace_model.params import Parameter, parse_params
from headrace_model.states import TaskState


class RepairVerbs(VerbGroup):
    @verb("POST", "/runs/{run}/repair", role="operator", answer=Started)
    async def repair(self, run: str, params: Params = None, *, original_code: bool = False) -> str:
        """Run again what failed, and what follows it. Gives the run's id."""
        status = await self._bus.find_run(run)
        return await _repair(self._bus, status, params, original_code)

    @verb("POST", "/runs/{run}/rerun", role="operator", answer=Started)
    async def rerun(
        self,
        run: str,
        task: Label,
        params: Params = None,
        *,
        downstream: bool = False,
        outlets: bool = True,
        only_failed: bool = False,
        original_code: bool = False,
    ) -> str:
        """Run a task, item, map or group again, whatever became of it.

        With `only_failed`, just the tasks inside it that failed.
        """
        status = await self._bus.find_run(run)
        tasks = await (_failed_addresses if only_failed else _addresses)(self._bus, status, task)
        return await _repair(
            self._bus,
            status,
            params,
            original_code,
            tasks=tasks,
            downstream=downstream,
            outlets=outlets,
        )

    @verb("GET", "/workflows/{workflow}/successes", operation="list_successes")
    async def succeeded_with(
        self, workflow: str, task: TaskInQuery, versions: Versions, *, or_failed: bool = False
    ) -> list[str]:
        """The ids of the runs whose `task` has a result from one of these versions, oldest first.

        For a map, a loop or a group, one task inside it is enough. With `or_failed`, the runs of
        those versions that failed or were cancelled are among them. Runs that `cancel_on` ended
        never are.
        """
        await self._bus.spec(workflow)
        history = await self._bus.history()
        versions = as_list(versions)
        known = [each.version for each in history.versions(workflow)]
        for version in versions:
            if version not in known:
                raise NotFound(f"{workflow} has no version {version!r}. {suggest(version, known)}")
        done_with = DoneWith(task, versions, or_failed)
        wanted = RunFilter(workflows=[workflow], done_with=done_with, not_withdrawn=True)
        return history.runs.ids(wanted)[::-1]

    @verb("POST", "/runs/{run}/mark", role="operator", answer=Started)
    async def mark(self, run: str, task: Label, state: Literal["success", "skipped"]) -> str:
        """End a task as succeeded or skipped without running it, and let what follows it go on."""
        if state not in ("success", "skipped"):
            raise UsageError(f"A task can be marked as success or skipped, not {state!r}.")
        status = await self._bus.find_run(run)
        tasks = await _addresses(self._bus, status, task)
        return await _repair(
            self._bus, status, None, original_code=True, tasks=tasks, mark=TaskState(state)
        )

    @verb("GET", "/runs/{run}/parameters", operation="list_repair_parameters")
    async def repair_parameters(self, run: str, *, original_code: bool = False) -> list[Parameter]:
        """The parameters of the code that a repair or rerun would use."""
        status, history = await self._bus.find_run(run), (await self._bus.connect()).history
        spec = await (
            history.spec(status.version) if original_code else self._bus.spec(status.workflow)
        )
        return list(spec.params)

    @composite
    async def parse_run_params(
        self, run: str, texts: Mapping[str, str], *, original_code: bool = False
    ) -> dict[str, Any]:
        """Read parameters that were typed as text, for the code that a repair would use."""
        return parse_params(await self.repair_parameters(run, original_code=original_code), texts)


def release_for_repair(history: History, workflow: str, original_code: bool) -> Release | None:
    """None stands for each run's own."""
    if original_code:
        return None
    if (deployed := history.find_workflow(workflow)) is None:
        raise UsageError(f"{workflow} is no longer deployed. Pass --original-code.")
    return deployed.definition.release


async def _repair(
    bus: BusBackend, status: RunStatus, params: Params, original_code: bool, **options: Any
) -> str:
    release = release_for_repair((await bus.connect()).history, status.workflow, original_code)
    given = params_as_json(params).decode()
    await bus.ask(
        RepairRun(*request_fields(status.workflow), status.run_id, release, given, **options)
    )
    return status.run_id


async def _failed_addresses(
    bus: BusBackend, status: RunStatus, task: str
) -> tuple[TaskAddress, ...]:
    _, history = await bus.connect()
    graph = Graph(await history.spec(status.version))
    failed = failed_inside(history.attempts, graph, status.run_id, task)
    return tuple(TaskAddress(each.node, each.indexes) for each in failed)


async def _addresses(bus: BusBackend, status: RunStatus, task: str) -> tuple[TaskAddress, ...]:
    _, history = await bus.connect()
    seen = await history.runs.tasks(status.run_id)
    if task in seen:
        return (TaskAddress(seen[task].node, seen[task].indexes),)
    top = [node.id for node in (await history.spec(status.version)).root.nodes]
    if found := [node for node in top if node == task or node.startswith(f"{task}.")]:
        return tuple(TaskAddress(node, ()) for node in found)
    raise NotFound(f"The run has no task {task!r}. {suggest(task, {*top, *seen})}")
