"""The client. It only reads topics and publishes to them, as any other program could."""

import asyncio
import os
from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Any, Literal, overload

from headrace.authoring.triggers import Asset, asset_name, workflow_name
from headrace.bundles import root_of
from headrace.client.audit import action, new_id, request_fields
from headrace.client.backfilling import (
    BackfillPlan,
    left_to_do,
    publish_requests,
    request_for,
    slots_between,
)
from headrace.client.deploy.draft import (
    DeployResult,
    Draft,
    record_failure,
    require_workflows,
    source_of,
)
from headrace.client.deploy.git import Origin, origin_of
from headrace.client.deploy.shipped_settings import (
    not_deployed,
    with_variables,
    without_credentials,
)
from headrace.client.deploy.submissions import received, submission_of
from headrace.client.explaining import Explaining
from headrace.client.http.bodies import Submission
from headrace.client.operating import Operating
from headrace.client.remote import Params, RemoteClient, or_through_a_console
from headrace.client.requests import Files, manual_request
from headrace.client.tokens import KeepingTokens
from headrace.history.documents import RunDocument
from headrace.history.pacing import paced
from headrace.history.runs import RunFilter
from headrace.loaders.project import LoadedProject, load_project
from headrace_events import topics
from headrace_events.config.settings import DEFAULT_BUS, Settings
from headrace_events.messages.asset_updates import new_update
from headrace_events.messages.operations import AskPlanner
from headrace_events.messages.runs import Backfill
from headrace_model.errors import HeadraceError, NoInstallation, UsageError
from headrace_model.params import Parameter, parse_params, resolve_params
from headrace_model.times import parse_span


@or_through_a_console
class AsyncClient(Operating, Explaining, KeepingTokens):
    """Connects on first use. Settings not given come from HEADRACE_* and headrace.toml.

    With a `url` and a `token` it goes through that console, and needs no access to the bus.
    """

    _remote: RemoteClient | None = None

    def _console(self) -> RemoteClient | None:
        if self._remote is None and self._connection is None:
            settings = self._own_settings()
            if settings.url:
                from headrace.client.http.connection import Link

                self._remote = RemoteClient(Link(settings.url, settings.token))
        return self._remote

    async def close(self) -> None:
        await super().close()
        remote, self._remote = self._remote, None
        if remote:
            await remote._link.close()

    async def _watches_started(self) -> None:
        await (console._watches_started() if (console := self._console()) else self.connect())

    async def deploy(
        self,
        path: str | os.PathLike[str],
        *,
        ref: str | None = None,
        subdir: str | None = None,
        project: str | None = None,
        dry_run: bool = False,
        allow_empty: bool = False,
        var: Mapping[str, str] | None = None,
    ) -> DeployResult:
        """Replace the project's workflows with those at a path or git URL, all or nothing.

        `var` sets variables of a Databricks bundle.
        """
        async with origin_of(os.fspath(path), ref, subdir) as origin:
            settings = self._read_settings(root := root_of(origin.path), var, project)
            if origin.commit and settings.bus.startswith(str(root)):
                raise UsageError("That repository keeps its bus inside itself. Pass --bus.")
            self._adopt(settings)
            loaded = await load_project(origin.path, settings)
            loaded = with_variables(without_credentials(loaded, settings), settings)
            loaded.warnings.extend(not_deployed(root, settings))
        if not loaded.errors and not allow_empty:
            require_workflows(loaded)
        try:
            if self._console():
                return await self.submit(submission_of(loaded, settings.project, origin, dry_run))
            return await self._publish(loaded, settings.project, origin, dry_run)
        except HeadraceError:
            loaded.require_valid()  # whatever became of the report, its errors come first
            raise

    def _adopt(self, settings: Settings) -> None:
        """Take a project's settings, which may name the installation to deploy to."""
        is_connected = self._connection or self._remote
        if is_connected and self._settings and _place(self._settings) != _place(settings):
            raise UsageError(
                f"That project's settings name {_place(settings)}, but this client is connected "
                f"to {_place(self._settings)}. Use a new client, or give this one `bus` or `url`."
            )
        # In CI, an address that was left unset would make a deploy to nowhere look like a success.
        has_login = settings.token or settings.kafka_username or settings.kafka_cert_file
        is_unset = not (settings.url or self._flags["bus"]) and settings.bus == DEFAULT_BUS
        if has_login and is_unset and not is_connected and not os.path.exists(DEFAULT_BUS):
            raise UsageError(
                "Credentials are set, but no console or bus to use them on. Set HEADRACE_URL or "
                f"HEADRACE_BUS. To create an installation here, pass --bus {DEFAULT_BUS}."
            )
        if not is_connected:
            self._settings = settings

    async def submit(self, submission: Submission) -> DeployResult:
        """Deploy a project that was loaded elsewhere."""
        loaded, origin = await asyncio.to_thread(received, submission)
        return await self._publish(loaded, submission.source.project, origin, submission.dry_run)

    async def _publish(
        self, loaded: LoadedProject, project: str | None, origin: Origin, dry_run: bool
    ) -> DeployResult:
        if loaded.errors and not dry_run:
            source = source_of(loaded.path, project, origin)
            await record_failure(*await self.connect(), source, "\n".join(loaded.errors))
        loaded.require_valid()
        try:
            installation, history = await self.connect(create=not dry_run)
        except NoInstallation:
            return Draft(loaded, project, None, origin).result()
        await history.catch_up(topics.DEPLOYMENTS)
        history = history.limited_to(None)  # no name may clash with any project's
        loaded.warnings.extend(installation.ignored_settings())
        draft = Draft(loaded, project, history, origin)
        if dry_run:
            return draft.result()
        result = await draft.publish(installation, history)
        await draft.wait_until_armed()
        return result

    async def parse_params(self, workflow: str, texts: Mapping[str, str]) -> dict[str, Any]:
        """Read parameters that were typed as text, each by its declared type."""
        return parse_params(await self.parameters(workflow), texts)

    async def parameters(self, workflow: str) -> list[Parameter]:
        """Those that a run of the workflow takes."""
        return list((await self.spec(workflow)).params)

    @overload
    async def start(
        self, workflow: Any, params: Params = ..., *, wait: Literal[True], **more: Any
    ) -> RunDocument: ...
    @overload
    async def start(self, workflow: Any, params: Params = ..., **more: Any) -> str: ...
    async def start(  # type: ignore[misc]
        self,
        workflow: Any,
        params: Params = None,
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
        detail = request.params if params else None
        await installation.publish(request, action("start", request.run_id, spec.name, detail))
        self._requested[request.run_id] = request.workflow
        return await self.wait(request.run_id) if wait else request.run_id

    async def emit(
        self,
        asset: Asset | str,
        data: Any = None,
        *,
        id: str | None = None,
        partition: str | None = None,
        by_hand: bool = False,
    ) -> None:
        """Publish an asset update. A repeated `id` for that asset is ignored.

        `by_hand` also puts it in the audit trail.
        """
        update = new_update(asset_name(asset), id, partition, data)
        record = [action("emit", update.asset, None, id)] if by_hand else []
        await (await self.connect()).installation.publish(update, *record)

    async def backfill(
        self,
        workflow: Any,
        start: date | str,
        end: date | str,
        params: Params = None,
        *,
        concurrency: int = 1,
        outlets: bool = True,
        include_succeeded: bool = False,
        dry_run: bool = False,
    ) -> BackfillPlan:
        """Request a run for each tick, or else each date, from `start` to `end` inclusive."""
        if not 1 <= concurrency <= 10_000:
            raise UsageError(f"The concurrency must be from 1 to 10,000, not {concurrency}.")
        spec = await self.spec(workflow_name(workflow))
        resolved = resolve_params(spec.params, params or {})
        first, last = parse_span(start, end, spec.trigger.timezone)
        assert first
        assert last
        # What is still to come belongs to the schedule, which would run it a second time.
        if first > (now := datetime.now(UTC)):
            raise UsageError(f"{start} is in the future. A backfill is for times that have passed.")
        slots = await asyncio.to_thread(slots_between, spec.trigger, first, min(last, now))
        if not dry_run:  # history lacks what the planner has not read, such as an earlier try
            await self._ask(AskPlanner(*request_fields(spec.name)))
        installation, history = (await self.connect()).installation, await self._history()
        states = ("queued", "running", *(() if include_succeeded else ("success",)))
        done = await history.runs.every_status(RunFilter(workflows=[spec.name], states=states))
        wanted = left_to_do(slots, done)
        plan = BackfillPlan(None, wanted, len(slots) - len(wanted), [])
        if dry_run or not wanted:
            return plan

        backfill = Backfill(new_id(), outlets, concurrency)
        release = history.workflow(spec.name).definition.release
        requests = [
            request_for(slot, spec.name, release, resolved, backfill)
            async for slot in paced(wanted)
        ]
        detail = f"{len(wanted):,} runs from {start} to {end}"
        await installation.publish(action("backfill", backfill.id, spec.name, detail))
        await publish_requests(installation, backfill, requests)
        plan.id, plan.runs = backfill.id, [request.run_id for request in requests]
        self._requested |= dict.fromkeys(plan.runs, spec.name)
        return plan


def _place(settings: Settings) -> str:
    """The installation, without the token that a sign-in link holds."""
    if settings.url:
        return settings.url.partition("?")[0].rstrip("/")
    bus = settings.bus if "://" in settings.bus else os.path.abspath(settings.bus)
    return f"the namespace {settings.namespace!r} of {bus}"
