"""Assets: listing them, and publishing an update of one."""

import asyncio
from datetime import UTC, date, datetime
from typing import Annotated, Any

from msgspec import Meta, Raw
from msgspec.structs import replace

from headrace.authoring.triggers import Asset, asset_name
from headrace.client import partition_history
from headrace.client.audit import action
from headrace.client.http.routes import Sent
from headrace.client.verb_decorator import VerbGroup, composite, verb
from headrace.history.documents import AssetDocument, PartitionDocument
from headrace.history.local_copy import History
from headrace.history.partition_states import of_labels
from headrace_events import topics
from headrace_events.messages.asset_updates import new_update, normalised
from headrace_events.messages.cause import Cause
from headrace_model import limits
from headrace_model.errors import Forbidden, NotFound, UsageError, suggest
from headrace_model.names import require_label
from headrace_model.partitions import partition_text, span_of
from headrace_model.values import to_json


def _text_or_number(what: str) -> Sent:
    """A webhook may send a number."""
    return Sent(
        str | int | None,
        encode=lambda value: require_label(what, partition_text(value)),
        decode=lambda value: None if value is None else str(value),
    )


def _data_as_json(data: Any) -> Raw:
    return Raw(to_json(data, "The data of an asset update", limits.EVENT_DATA_BYTES))


_BOUND = Sent(
    Annotated[str, Meta(description="A period, a date or a time.", examples=["2026-11"])] | None,
    partition_text,
)
_BY_HAND = Sent(
    Annotated[bool, Meta(description="Also put it in the audit trail.")], query="by_hand"
)


class AssetVerbs(VerbGroup):
    @verb("GET", "/assets", operation="list_assets", paged=True)
    async def assets(self) -> list[AssetDocument]:
        """Those that have had an update, and those that a deployed workflow names."""
        history = await self._bus.history(topics.ASSET_UPDATES, topics.ALERTS)
        assets = {
            name: AssetDocument(name, count, datetime.fromtimestamp(time, UTC), partition, [], [])
            for name, count, time, partition in history.assets.updated()
        }
        for workflow, (updated, awaited) in _assets_by_workflow(history).items():
            for name in updated | awaited:
                asset = assets.setdefault(name, AssetDocument(name, 0, None, None, [], []))
                asset.updated_by += [workflow] * (name in updated)
                asset.starts += [workflow] * (name in awaited)
        for name, workflow in history.assets.last_updaters().items():
            if name in assets and workflow not in assets[name].updated_by:
                assets[name].updated_by.append(workflow)
        stale = history.alerts.stale_assets()
        for name, declared in history.assets.declared().items():
            asset = assets.setdefault(name, AssetDocument(name, 0, None, None, [], []))
            if declared.calendar:
                asset.period, asset.timezone = declared.calendar.kind, declared.calendar.timezone
            if declared.max_age:
                asset.max_age, asset.stale = declared.max_age.total_seconds(), name in stale
        found = [assets[name] for name in sorted(assets)]
        return [
            each for each in found if history.only_project is None or each.updated_by or each.starts
        ]

    @verb("GET", "/partitions", operation="list_partitions")
    async def partitions(
        self,
        asset: Annotated[Asset | str, Sent(str, asset_name)],
        start: Annotated[date | str | None, _BOUND] = None,
        end: Annotated[date | str | None, _BOUND] = None,
    ) -> list[PartitionDocument]:
        """Each period from `start` to `end` inclusive, as present, missing, stale or failed."""
        name, history = asset_name(asset), await self._bus.history(topics.ASSET_UPDATES)
        require_known_asset(history, name)
        if (calendar := history.assets.calendar_of(name)) is None:
            if start is not None or end is not None:
                raise UsageError(
                    f"The asset {name!r} has no period, so its partitions have no range. "
                    f"Declare one, as in Asset({name!r}, period='day')."
                )
            return of_labels(history.assets.last_updates(name))
        first = None if start is None else span_of(partition_text(start), calendar)[0]
        last = None if end is None else span_of(partition_text(end), calendar)[1]
        if first and last and last <= first:
            raise UsageError("The range ends before it starts. Swap --from and --to.")
        installation, _ = await self._bus.connect()
        states = await partition_history.states_of(installation, history, name, calendar)
        return await asyncio.to_thread(states.listed, first, last, datetime.now(UTC))

    @composite
    async def awaited_assets(self) -> set[str]:
        """Those that start a deployed workflow. On the bus it reads no history, unlike `assets`."""
        if self._uses_console:
            return {each.name for each in await self.assets() if each.starts}
        _, history = await self._bus.connect()
        await history.catch_up(topics.DEPLOYMENTS)
        return {name for _, awaited in _assets_by_workflow(history).values() for name in awaited}

    @verb("POST", "/asset-updates", role="operator", body="Update")
    async def emit(
        self,
        asset: Annotated[Asset | str, Sent(str, asset_name)],
        data: Annotated[Any, Sent(Any, _data_as_json)] = None,
        *,
        id: Annotated[str | None, _text_or_number("An update's id")] = None,
        partition: Annotated[str | date | None, _text_or_number("A partition")] = None,
        by_hand: Annotated[bool, _BY_HAND] = False,
    ) -> None:
        """Publish an asset update. A repeated `id` for that asset is ignored.

        `by_hand` also puts it in the audit trail.
        """
        update = new_update(asset_name(asset), id, partition, data)
        installation, history = await self._bus.connect()
        calendar = await self._bus.calendar_of(update.asset)
        project, name = history.only_project, update.asset
        if project is not None and name not in _named_by_workflows(history, name):
            raise Forbidden(f"No workflow of {project!r} names the asset {name!r}.")
        update = replace(normalised(update, calendar), cause=Cause(datetime.now(UTC)))
        audited = [action("emit", update.asset, None, id)] if by_hand else []
        await installation.publish(update, *audited)


def require_known_asset(history: History, name: str) -> None:
    """To a caller who is limited to one project, an asset that it does not name is unknown."""
    if name not in _named_by_workflows(history, name):
        known = _named_by_workflows(history)
        if history.only_project is None:
            known |= {*history.assets.declared(), *(it.name for it in history.assets.updated())}
        if name not in known:
            raise NotFound(f"There is no asset {name!r}. {suggest(name, known)}")


def _named_by_workflows(history: History, mentioning: str = "") -> set[str]:
    pairs = _assets_by_workflow(history, mentioning).values()
    return {name for updated, awaited in pairs for name in updated | awaited}


def _assets_by_workflow(
    history: History, mentioning: str = ""
) -> dict[str, tuple[set[str], set[str]]]:
    """Those that each workflow updates, and those that start it."""
    deployed = history.deployed(mentioning=mentioning)
    related = ((name, each.definition.relations) for name, each in deployed.items())
    return {name: (it.updated_assets, it.followed_assets) for name, it in related}
