"""The verbs that change something, through a console, and how a client comes to use them."""

import inspect
from collections.abc import Callable, Collection, Mapping
from datetime import date
from functools import wraps
from types import NoneType
from typing import Any, Literal, TypeVar

import msgspec

from headrace.authoring.triggers import Asset, asset_name, workflow_name
from headrace.client.backfilling import BackfillPlan
from headrace.client.deploy.draft import DeployResult
from headrace.client.http import bodies
from headrace.client.pruning import Pruned, age_of
from headrace.client.remote_reading import RemoteReading, path_of
from headrace.client.requests import Files, look_at, params_as_json
from headrace.history.documents import RunDocument
from headrace_events.installation.tokens import Role
from headrace_events.messages.asset_updates import new_update
from headrace_model import limits
from headrace_model.durations import Duration
from headrace_model.values import to_json

Params = Mapping[str, Any] | None
OnTheBus = TypeVar("OnTheBus", bound=type)


class RemoteClient(RemoteReading):
    async def submit(self, submission: bodies.Submission) -> DeployResult:
        return await self._link.call("POST", "/deployments", DeployResult, submission)

    async def start(
        self,
        workflow: Any,
        params: Params = None,
        *,
        at: date | str | None = None,
        partition: str | None = None,
        files: Files = (),
        wait: bool = False,
    ) -> str | RunDocument:
        moment = None if at is None else str(at)
        body = bodies.Start(_plain(params), moment, partition, look_at(files))
        path = path_of("workflows", workflow_name(workflow), "runs")
        started = await self._link.call("POST", path, bodies.Started, body)
        if not started.acknowledged:
            self._requested.add(started.id)
        return await self.wait(started.id) if wait else started.id

    async def emit(
        self,
        asset: Asset | str,
        data: Any = None,
        *,
        id: str | None = None,
        partition: str | None = None,
        by_hand: bool = False,
    ) -> None:
        update = new_update(asset_name(asset), id, partition, data)
        body = bodies.Update(update.asset, id, partition, msgspec.Raw(update.data or "null"))
        await self._link.call("POST", "/asset-updates", NoneType, body, by_hand=by_hand)

    async def backfill(
        self, workflow: Any, start: date | str, end: date | str, params: Params = None, **how: Any
    ) -> BackfillPlan:
        body = bodies.Backfill(str(start), str(end), _plain(params), **how)
        path = path_of("workflows", workflow_name(workflow), "backfills")
        plan = await self._link.call("POST", path, BackfillPlan, body)
        self._requested.update(plan.runs)
        return plan

    async def repair(self, run: str, params: Params = None, **how: bool) -> str:
        return await self._redo(run, "repair", bodies.Repair(_plain(params), **how))

    async def rerun(self, run: str, task: str, params: Params = None, **how: bool) -> str:
        return await self._redo(run, "rerun", bodies.Rerun(task, _plain(params), **how))

    async def mark(self, run: str, task: str, state: Literal["success", "skipped"]) -> str:
        return await self._redo(run, "mark", bodies.Mark(task, state))

    async def _redo(self, run: str, verb: str, body: object) -> str:
        return (await self._link.call("POST", await self._run(run, verb), bodies.Started, body)).id

    async def cancel(self, run: str) -> None:
        await self._link.call("POST", await self._run(run, "cancel"), NoneType)

    async def approve(self, run: str, task: str | None = None, **answer: Any) -> str:
        path, body = await self._run(run, "approve"), bodies.Approve(task, **answer)
        return (await self._link.call("POST", path, bodies.Approved, body)).task

    async def pause(self, workflow: str) -> None:
        await self._link.call("POST", path_of("workflows", workflow, "pause"), NoneType)

    async def resume(self, workflow: str) -> None:
        await self._link.call("POST", path_of("workflows", workflow, "resume"), NoneType)

    async def discard(
        self, workflow: str, events: Collection[str] | None = None, *, asset: str | None = None
    ) -> int:
        path = path_of("workflows", workflow, "discard")
        body = bodies.Discard(list(events or ()), all=events is None, asset=asset)
        return (await self._link.call("POST", path, bodies.Discarded, body)).events

    async def replay(
        self, letter: str, value: bytes | None = None, *, dismiss: bool = False
    ) -> None:
        path = path_of("dead-letters", letter, "replay")
        await self._link.call("POST", path, NoneType, bodies.Replay(value, dismiss))

    async def set_variable(self, name: str, value: Any) -> None:
        body = bodies.Variable(
            msgspec.Raw(to_json(value, f"The variable {name!r}", limits.INLINE_BYTES))
        )
        await self._link.call("PUT", path_of("variables", name), NoneType, body)

    async def delete_variable(self, name: str) -> None:
        await self._link.call("DELETE", path_of("variables", name), NoneType)

    async def prune(self, older_than: Duration, *, dry_run: bool = False) -> Pruned:
        body = bodies.Prune(f"{age_of(older_than).total_seconds():f}s", dry_run)
        return await self._link.call("POST", "/prune", Pruned, body)

    async def create_token(
        self, name: str, role: Role = "viewer", *, project: str | None = None
    ) -> bodies.IssuedToken:
        body = bodies.NewToken(name, role, project)
        return await self._link.call("POST", "/tokens", bodies.IssuedToken, body)

    async def revoke_token(self, name: str) -> None:
        await self._link.call("DELETE", path_of("tokens", name), NoneType)


def _plain(params: Params) -> dict[str, Any]:
    return msgspec.json.decode(params_as_json(params), type=dict[str, Any])


def or_through_a_console(client: OnTheBus) -> OnTheBus:
    """Each verb that RemoteClient has goes there instead, if the settings name a `url`."""
    for name in dir(RemoteClient):
        if not name.startswith("_"):
            setattr(client, name, _either(getattr(client, name), getattr(RemoteClient, name)))
    return client


def _either(on_the_bus: Callable[..., Any], remote: Callable[..., Any]) -> Callable[..., Any]:
    async def ask(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if console := self._console():
            await console._watches_started()
            return await remote(console, *args, **kwargs)
        return await on_the_bus(self, *args, **kwargs)

    def follow(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if console := self._console():
            return self._stream(remote(console, *args, **kwargs))
        return on_the_bus(self, *args, **kwargs)

    return wraps(on_the_bus)(ask if inspect.iscoroutinefunction(on_the_bus) else follow)
