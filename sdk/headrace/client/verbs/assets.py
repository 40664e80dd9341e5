"""Assets: listing them, and publishing an update of one."""

from datetime import UTC, date, datetime
from typing import Annotated, Any

from msgspec import Meta, Raw
from msgspec.structs import replace

from headrace.authoring.triggers import Asset, asset_name
from headrace.client.audit import action
from headrace.client.http.routes import Sent
from headrace.client.verb_decorator import VerbGroup, composite, verb
from headrace.history.documents import AssetDocument
from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.messages.asset_updates import new_update, normalised
from headrace_events.messages.cause import Cause
from headrace_model import limits
from headrace_model.errors import Forbidden
from headrace_model.names import require_label
from headrace_model.partitions import partition_text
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


_BY_HAND = Sent(
    Annotated[bool, Meta(description="Also put it in the audit trail.")], query="by_hand"
)


class AssetVerbs(VerbGroup):
    @verb("GET", "/assets", operation="list_assets", paged=True)
    async def assets(self) -> list[AssetDocument]:
        """Those that have had an update, and those that a deployed workflow names."""
        history = await self._bus.history(topics.ASSET_UPDATES)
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
        found = [assets[name] for name in sorted(assets)]
        return [
            each for each in found if history.only_project is None or each.updated_by or each.starts
        ]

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
        if history.only_project is not None:
            named = (
                updated | awaited for updated, awaited in _assets_by_workflow(history).values()
            )
            if not any(update.asset in names for names in named):
                raise Forbidden(
                    f"No workflow of {history.only_project!r} names the asset {update.asset!r}."
                )
        update = replace(normalised(update, calendar), cause=Cause(datetime.now(UTC)))
        audited = [action("emit", update.asset, None, id)] if by_hand else []
        await installation.publish(update, *audited)


def _assets_by_workflow(history: History) -> dict[str, tuple[set[str], set[str]]]:
    """Those that each workflow updates, and those that start it."""
    related = ((name, each.definition.relations) for name, each in history.deployed().items())
    return {name: (it.updated_assets, it.followed_assets) for name, it in related}
