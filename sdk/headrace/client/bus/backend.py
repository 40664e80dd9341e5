"""The connection to the bus, and the look-ups that several verbs share."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from headrace.client.audit import request_fields
from headrace.client.bus import readers, rpc
from headrace.client.bus.rpc import QUICK_SECONDS
from headrace.client.settings import ClientSettings
from headrace.history.excerpts import Excerpt
from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import Installation, connect
from headrace_events.messages.operations import AskDispatcher, AskTrigger, Request
from headrace_events.messages.public import RunStatus
from headrace_events.messages.replies import DispatchState, TriggerState
from headrace_events.records import Partition, Positions
from headrace_events.system.aio import cancel_and_wait, monotonic
from headrace_model.errors import NotFound, Unreachable, UsageError
from headrace_model.periods import Calendar
from headrace_model.spec import Workflow

# Reading this many records takes about as long as asking for an answer.
_RECORDS_PER_SHORT_CUT = 1000
_STATUS_TOPICS = (topics.RUN_STATUS, topics.TASK_STATUS)


class Connection(NamedTuple):
    installation: Installation
    history: History


class Requested(NamedTuple):
    workflow: str
    after: Positions  # no status of the run comes before these


class BusBackend:
    def __init__(
        self, settings: ClientSettings, shared: Connection | None = None, caller: str | None = None
    ) -> None:
        self._settings = settings
        self._connection = shared
        self._connecting = asyncio.Lock()
        self._holding: list[asyncio.Task[None]] = []
        self._starting_watches: set[asyncio.Task[Any]] = set()
        self._calendars_known_until = 0.0
        self.caller = caller  # in the console, the name of the request's token
        self.unacknowledged: dict[str, Requested] = {}  # the runs not yet seen, by id
        self.is_shared = shared is not None  # then its owner keeps history up to date
        # How far behind history may be, for the client to catch up and not take a short cut.
        self.reading_allowance = _RECORDS_PER_SHORT_CUT
        self._status_ends: Positions = {}
        self._status_ends_used_until = 0.0

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    @property
    def settings(self) -> Settings:
        connection = self._connection
        return connection.installation.settings if connection else self._settings.current

    async def close(self) -> None:
        await cancel_and_wait(*self._starting_watches)
        holding, self._holding, self._connection = self._holding, [], None
        await cancel_and_wait(*holding)

    async def connect(self, *, create: bool = False) -> Connection:
        if self._starting_watches:  # what is done after a call of `watch` must be seen by it
            await asyncio.wait(self._starting_watches)
        return await self._connect(create)

    async def _connect(self, create: bool) -> Connection:
        async with self._connecting:
            if self._connection is None:
                if (settings := self._settings.current).url:
                    raise UsageError("That needs the bus itself, and this client has a `url`.")
                opened = asyncio.Future[Connection]()
                self._holding = [asyncio.create_task(_hold_open(settings, create, opened))]
                self._connection = await opened
            return self._connection

    async def using(self, history: History) -> "BusBackend":
        """The same connection, with another view or copy of history."""
        installation, _ = await self.connect()
        other = BusBackend(self._settings, Connection(installation, history), self.caller)
        other.unacknowledged = self.unacknowledged
        return other

    @asynccontextmanager
    async def using_excerpt(self, excerpt: Excerpt) -> AsyncIterator["BusBackend"]:
        async with (await self.connect()).history.open_excerpt(excerpt) as history:
            yield await self.using(history)
            reached = history.positions(list(start := excerpt.positions))
            self.note_short_cut(max(0, sum(reached.values()) - sum(start.values())))

    def note_short_cut(self, records_read: int = 0) -> None:
        """A client that goes on asking catches up, once its short cuts have cost as much."""
        self.reading_allowance += _RECORDS_PER_SHORT_CUT + records_read

    async def before_request(self, workflow: str) -> Requested:
        """Call it before runs are requested, and list them with it in `unacknowledged`."""
        installation, _ = await self.connect()
        # Earlier ends will do, so a stream of requests asks for them once a second.
        if not self.is_shared and time.monotonic() >= self._status_ends_used_until:
            partitions = [each for it in _STATUS_TOPICS for each in installation.partitions(it)]
            self._status_ends = await installation.bus.ends(partitions)
            self._status_ends_used_until = time.monotonic() + 1
        return Requested(workflow, self._status_ends)

    async def status_partitions(self, workflow: str) -> list[Partition]:
        installation, _ = await self.connect()
        return [installation.partition_for(each, workflow) for each in _STATUS_TOPICS]

    async def excerpt_of_requested(self, run: str) -> Excerpt | None:
        """For a run that this client has requested, if history is far from where that begins."""
        if self.is_shared or not (requested := self.unacknowledged.get(run)):
            return None
        _, history = await self.connect()
        start = {it: requested.after[it] for it in await self.status_partitions(requested.workflow)}
        is_far = history.is_far_from(start, self.reading_allowance)
        return Excerpt.from_positions(start) if is_far else None

    def start_watching(self, watched: list[topics.Topic], from_start: bool) -> readers.WatchStart:
        """Where a watch begins. Later verbs wait until this is known."""

        async def find_start() -> tuple[Installation, Positions]:
            installation, _ = await self._connect(create=False)
            partitions = [each for topic in watched for each in installation.partitions(topic)]
            ends = await installation.bus.ends(partitions)
            return installation, dict.fromkeys(ends, 0) if from_start else ends

        starting = asyncio.create_task(find_start())
        self._starting_watches.add(starting)
        starting.add_done_callback(self._starting_watches.discard)
        return starting

    async def history(self, *more: topics.Topic) -> History:
        """With runs and deployments up to date, and these topics too."""
        _, history = await self.connect()
        await history.catch_up(topics.ACTIONS, topics.RUN_STATUS, topics.DEPLOYMENTS, *more)
        return history

    async def spec(self, workflow: str) -> Workflow:
        """The workflow as it is deployed now."""
        _, history = await self.connect()
        await history.catch_up(topics.DEPLOYMENTS)
        return await history.spec(history.workflow(workflow).definition.release.version)

    async def calendar_of(self, asset: str) -> Calendar | None:
        """So that a stream of plain updates is not slowed, None may be a second old.

        The trigger service checks each update again.
        """
        installation, history = await self.connect()
        known = history.assets.calendar_of(asset)
        if not known and time.monotonic() < self._calendars_known_until:
            return None
        # To catch up takes two requests even if nothing is new, and to see that takes one.
        log = installation.partitions(topics.DEPLOYMENTS)
        if known or await installation.bus.ends(log) != history.positions(log):
            await history.catch_up(topics.DEPLOYMENTS)
        self._calendars_known_until = time.monotonic() + 1
        return history.assets.calendar_of(asset)

    async def acknowledged(self, run: str, seconds: float | None) -> None:
        if requested := self.unacknowledged.get(run):
            excerpt = await self.excerpt_of_requested(run)
            async with self.using_excerpt(excerpt) if excerpt else nullcontext(self) as bus:
                await bus.await_status(requested.workflow, run, lambda _: True, seconds)

    async def await_status(
        self,
        workflow: str,
        run_id: str,
        condition: Callable[[RunStatus], bool],
        seconds: float | None = None,
    ) -> None:
        """Raises Unreachable if the planner does not even acknowledge the run."""
        installation, history = await self.connect()
        partition = installation.partition_for(topics.RUN_STATUS, workflow)
        await history.catch_up_on([partition])  # which may take long, and is not the planner's
        deadline = monotonic() + (seconds := seconds or rpc.ANSWER_SECONDS)
        async with aclosing(history.follow(partition, 1)) as changes:
            async for _ in changes:
                if (status := history.runs.find(run_id)) and condition(status):
                    return
                if status is None and monotonic() > deadline:
                    raise Unreachable(
                        f"No planner answered on {installation.bus.address} in {seconds} s. "
                        f"The request is stored, and run {run_id} starts once `headrace up` or "
                        "`headrace serve planner` does."
                    )

    async def find_run(self, run: str) -> RunStatus:
        """A run, with its tasks up to date in history."""
        installation, history = await self.connect()
        await self.acknowledged(run, None)
        self.unacknowledged.pop(run, None)
        if (status := (await self.history()).runs.find(run)) is None:
            raise NotFound(f"There is no run {run!r}. `headrace runs` lists them.")
        await history.catch_up_on([installation.partition_for(topics.TASK_STATUS, status.workflow)])
        return status

    async def ask(self, request: Request, seconds: float | None = None) -> Any:
        return await rpc.ask((await self.connect()).installation, request, seconds)

    async def ask_every_partition(self, request: Request) -> list[Any]:
        installation, _ = await self.connect()
        return await rpc.ask_every_partition(installation, request, QUICK_SECONDS)

    async def trigger_state(
        self, workflow: str, seconds: float | None = QUICK_SECONDS
    ) -> TriggerState | None:
        """With its pending events. None if the trigger service does not have the workflow."""
        answer = await self.ask(AskTrigger(*request_fields(workflow), with_events=True), seconds)
        _, history = await self.connect()
        states = msgspec.convert(answer, list[TriggerState])
        return next((replace(it, events=history.runs.as_seen(it.events)) for it in states), None)

    async def trigger_states(self) -> dict[str, TriggerState]:
        answers = await self.ask_every_partition(AskTrigger(*request_fields()))
        _, history = await self.connect()
        states = msgspec.convert([it for answer in answers for it in answer], list[TriggerState])
        return {state.workflow: state for state in states if history.may_see(state.workflow)}

    async def dispatch_state(
        self, run_id: str | None, seconds: float | None = QUICK_SECONDS
    ) -> DispatchState:
        answer = await self.ask(AskDispatcher(*request_fields(), run_id), seconds)
        state = msgspec.convert(answer, DispatchState)
        _, history = await self.connect()
        if history.only_project is None:
            return state
        # What follows the comma names those who hold the slots, of whatever project.
        reasons = {task: re.sub(", .*", ".", why) for task, why in state.reasons.items()}
        used = await _pools_of_running_runs(history) if state.pools else ()
        return replace(state, reasons=reasons, pools=[it for it in state.pools if it.name in used])


async def _pools_of_running_runs(history: History) -> set[str]:
    await history.catch_up(topics.RUN_STATUS)
    specs = [await history.spec(version) for version in history.runs.running_versions()]
    nodes = (node for spec in specs for node in spec.root.all_nodes())
    return {limit.name for node in nodes for limit in node.policy.limits}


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
