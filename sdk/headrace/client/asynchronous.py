"""The client. It only reads topics and publishes to them, as any other program could."""

import asyncio
import getpass
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from datetime import date
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, overload

from headrace.authoring.triggers import Asset, asset_name, workflow_name
from headrace.bundles import root_of
from headrace.client import following
from headrace.client.deploying import DeployResult, Draft, require_workflows
from headrace.client.requests import manual_request
from headrace.history.documents import LogLine, RunDocument, RunSummary, Status
from headrace.history.view import History
from headrace.loaders.project import load_project
from headrace_events import topics
from headrace_events.asset_updates import new_update
from headrace_events.installation import Installation, connect
from headrace_events.messages.public import DeadLetter, RunStatus
from headrace_events.messages.runs import ApprovalGiven, CancelRun
from headrace_events.records import Positions
from headrace_events.settings import Settings, load_settings
from headrace_events.tasks import cancel_and_wait
from headrace_model.errors import NoInstallation, UsageError, suggest
from headrace_model.params import parse_params
from headrace_model.spec import Approval, Workflow
from headrace_model.states import TaskState

Files = Sequence[str | os.PathLike[str]]


class Connection(NamedTuple):
    installation: Installation
    history: History


class AsyncClient:
    """Connects on first use. Settings not given come from HEADRACE_* and headrace.toml."""

    def __init__(
        self, bus: str | os.PathLike[str] | None = None, namespace: str | None = None
    ) -> None:
        self._flags = {"bus": bus and os.fspath(bus), "namespace": namespace}
        self._settings: Settings | None = None
        self._holding: asyncio.Task[None] | None = None
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._starting_watches: set[asyncio.Task[Positions]] = set()
        self._requested: dict[str, str] = {}  # runs that the planner may not have shown yet

    @classmethod
    def over(cls, installation: Installation, history: History) -> Self:
        """A client that shares a connection, which stays its owner's to close."""
        client = cls()
        client._connection = Connection(installation, history)
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        holding, self._holding, self._connection = self._holding, None, None
        if holding:
            await cancel_and_wait(holding)

    async def connect(self, *, create: bool = False) -> Connection:
        if self._starting_watches:  # what is done after a call of `watch` must be seen by it
            await asyncio.wait(self._starting_watches)
        return await self._connect(create)

    async def _connect(self, create: bool) -> Connection:
        async with self._connecting:
            if self._connection is None:
                settings = self._settings or load_settings(None, **self._flags)
                opened = asyncio.Future[Connection]()
                self._holding = asyncio.create_task(_hold_open(settings, create, opened))
                self._connection = await opened
            return self._connection

    async def deploy(
        self,
        path: str | os.PathLike[str],
        *,
        project: str | None = None,
        dry_run: bool = False,
        allow_empty: bool = False,
    ) -> DeployResult:
        """Replace the project's workflows with those at `path`, all or nothing."""
        settings = load_settings(root_of(Path(path)), project=project, **self._flags)
        self._settings = self._settings or settings
        loaded = await load_project(Path(path), settings.include)
        loaded.require_valid() if allow_empty else require_workflows(loaded)
        try:
            installation, history = await self.connect(create=not dry_run)
        except NoInstallation:
            return Draft(loaded, settings.project, None).result()
        await history.catch_up(topics.DEPLOYMENTS)
        draft = Draft(loaded, settings.project, history)
        return draft.result() if dry_run else await draft.publish(installation, history)

    async def spec(self, workflow: str) -> Workflow:
        """The workflow as it is deployed now."""
        _, history = await self.connect()
        await history.catch_up(topics.DEPLOYMENTS)
        return await history.spec(history.workflow(workflow).definition.release.version)

    async def parse_params(self, workflow: str, texts: Mapping[str, str]) -> dict[str, Any]:
        """Read parameters that were typed as text, each by its declared type."""
        return parse_params((await self.spec(workflow)).params, texts)

    @overload
    async def start(
        self,
        workflow: Any,
        params: Mapping[str, Any] | None = ...,
        *,
        wait: Literal[True],
        **more: Any,
    ) -> RunDocument: ...
    @overload
    async def start(
        self, workflow: Any, params: Mapping[str, Any] | None = ..., **more: Any
    ) -> str: ...
    async def start(  # type: ignore[misc]
        self,
        workflow: Any,
        params: Mapping[str, Any] | None = None,
        *,
        at: date | str | None = None,
        partition: str | None = None,
        files: Files = (),
        wait: bool = False,
    ) -> str | RunDocument:
        """Request a run. Gives its id, or with `wait` its document once it has ended."""
        installation, history = await self.connect()
        spec = await self.spec(workflow_name(workflow))
        definition = history.workflow(spec.name).definition
        request = await manual_request(
            installation, definition, spec, params or {}, at, partition, files
        )
        await installation.publish(request)
        self._requested[request.run_id] = request.workflow
        return await self.wait(request.run_id) if wait else request.run_id

    async def wait(self, run: str) -> RunDocument:
        """The run's document, once it has ended."""
        status = await self._find(run)
        await following.await_status(
            *await self.connect(), status.workflow, status.run_id, lambda now: now.state.ended
        )
        return await self.show(status.run_id)

    async def emit(
        self,
        asset: Asset | str,
        data: Any = None,
        *,
        id: str | None = None,
        partition: str | None = None,
    ) -> None:
        """Publish an asset update. A repeated `id` for that asset is ignored."""
        update = new_update(asset_name(asset), id, partition, data)
        await (await self.connect()).installation.publish(update)

    def watch(
        self,
        workflow: str | None = None,
        *,
        from_start: bool = False,
        tasks: bool = False,
        triggers: bool = False,
    ) -> AsyncIterator[Status]:
        """Run status and `late` alerts, without end, from this call on.

        `tasks` adds task status, and `triggers` the errors of sources that cannot be read.
        """
        watched = [topics.RUN_STATUS, topics.ALERTS, *([topics.TASK_STATUS] if tasks else [])]

        async def find_start() -> Positions:
            installation, _ = await self._connect(create=False)
            partitions = [each for topic in watched for each in installation.partitions(topic)]
            ends = await installation.bus.ends(partitions)
            return dict.fromkeys(ends, 0) if from_start else ends

        async def follow() -> AsyncIterator[Status]:
            start = await starting
            source = following.statuses((await self.connect()).installation, start, workflow)
            async with aclosing(source) as statuses:
                async for status in statuses:
                    if triggers or not status.state.startswith("trigger_"):
                        yield status

        starting = asyncio.create_task(find_start())
        self._starting_watches.add(starting)
        starting.add_done_callback(self._starting_watches.discard)
        return follow()

    async def runs(self, workflow: str | None = None, *, limit: int = 50) -> list[RunSummary]:
        """Newest first."""
        _, history = await self.connect()
        await history.catch_up(topics.RUN_STATUS)
        if workflow is not None:
            await history.catch_up(topics.DEPLOYMENTS)
            history.require_known_workflow(workflow)
        return await history.runs(workflow, limit)

    async def show(self, run: str) -> RunDocument:
        """One run, whole. `run` is its id, or enough of the start of it."""
        status = await self._find_with_tasks(run)
        return await (await self.connect()).history.run(status.run_id)

    async def logs(
        self, run: str, task: str | None = None, *, follow: bool = False
    ) -> AsyncIterator[LogLine]:
        """What a run's tasks printed. A map's name stands for all its items."""
        status = await self._find_with_tasks(run)
        installation, history = await self.connect()
        spec = await history.spec(status.version)
        names = {node.name for node in spec.root.all_nodes()}
        names |= {each.task for each, *_ in history.task_statuses(status.run_id)}

        def wanted(name: str) -> bool:
            return task is None or name == task or name.startswith((f"{task}[", f"{task}."))

        is_item_to_come = follow and task and task.partition("[")[0] in names
        if task and not any(map(wanted, names)) and not is_item_to_come:
            raise UsageError(f"The run has no task {task!r}. {suggest(task, names)}")
        async for line in following.log_lines(installation, history, status, wanted, follow=follow):
            yield line

    async def cancel(self, run: str) -> None:
        """Ask for a run to be stopped, with its processes and the child runs it waits for."""
        status = await self._find(run)
        if status.state.ended:
            raise UsageError(f"Run {status.run_id} has already ended as {status.state}.")
        request = CancelRun(status.workflow, status.run_id, f"Cancelled by {_user()}.")
        await (await self.connect()).installation.publish(request)

    async def approve(
        self, run: str, task: str | None = None, *, reject: bool = False, comment: str | None = None
    ) -> str:
        """Answer an approval, and give its name. `task` may be left out if only one waits."""
        status = await self._find_with_tasks(run)
        installation, history = await self.connect()
        nodes = (await history.spec(status.version)).root.all_nodes()
        approvals = {node.name for node in nodes if isinstance(node.body, Approval)}
        waiting = [
            each.task
            for each, *_ in history.task_statuses(status.run_id)
            if each.state is TaskState.WAITING and each.task.partition("[")[0] in approvals
        ]
        if not waiting:
            raise UsageError(f"Run {status.run_id} is not waiting for an approval.")
        if (task := task or (waiting[0] if len(waiting) == 1 else "")) not in waiting:
            raise UsageError(f"Name an approval that is waiting. {suggest(task, waiting)}")
        answer = ApprovalGiven(status.workflow, status.run_id, task, not reject, _user(), comment)
        await installation.publish(answer)
        return task

    async def dead_letters(self) -> list[DeadLetter]:
        """Records that a service could not act on, oldest first."""
        installation, _ = await self.connect()
        ends = await installation.bus.ends(installation.partitions(topics.DEAD_LETTERS))
        async with installation.bus.read(dict.fromkeys(ends, 0)) as reader:
            batches = [following.decode_ours(batch) async for batch in reader.until(ends)]
        return [each for batch in batches for each in batch if isinstance(each, DeadLetter)]

    async def _find(self, run: str) -> RunStatus:
        installation, history = await self.connect()
        await history.catch_up(topics.RUN_STATUS)
        if workflow := self._requested.get(run):
            await following.await_status(installation, history, workflow, run, lambda _: True)
            self._requested.pop(run, None)
        if (status := history.find_run(run)) is None:
            raise UsageError(f"There is no run {run!r}. `headrace runs` lists them.")
        return status

    async def _find_with_tasks(self, run: str) -> RunStatus:
        status = await self._find(run)
        installation, history = await self.connect()
        await history.catch_up(topics.DEPLOYMENTS)
        await history.catch_up_on([installation.partition_for(topics.TASK_STATUS, status.workflow)])
        return status


async def _hold_open(settings: Settings, create: bool, opened: asyncio.Future[Connection]) -> None:
    """In a task of its own, so that the end of the event loop closes a client in good order."""
    try:
        async with (
            connect(settings, create=create) as installation,
            History.open(installation) as history,
        ):
            if not opened.cancelled():
                opened.set_result(Connection(installation, history))
                await asyncio.Future()
    except Exception as error:
        if not opened.done():
            opened.set_exception(error)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"
