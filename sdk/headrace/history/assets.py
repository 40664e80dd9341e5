"""Queries about assets and their updates."""

from typing import NamedTuple

import msgspec

from headrace.history.sql import Queries
from headrace_model.assets import Declaration
from headrace_model.periods import Calendar

_decode_declaration = msgspec.json.Decoder(Declaration).decode


class UpdatedAsset(NamedTuple):
    name: str
    updates: int
    updated_at: float
    partition: str | None


class PartitionUpdate(NamedTuple):
    partition: str | None
    time: float
    run_id: str | None
    started_at: float | None = None  # of that run


class Assets(Queries):
    def updated(self) -> list[UpdatedAsset]:
        """Those that have had an update, of whatever project."""
        rows = self._rows("SELECT name, updates, updated_at, partition FROM assets")
        return [UpdatedAsset(*row) for row in rows]

    def declared(self) -> dict[str, Declaration]:
        rows = self._rows("SELECT name, declaration FROM declarations")
        return {name: _decode_declaration(json) for name, json in rows}

    def calendar_of(self, asset: str) -> Calendar | None:
        rows = self._rows("SELECT declaration FROM declarations WHERE name = ?", asset)
        return _decode_declaration(rows[0][0]).calendar if rows else None

    def last_updaters(self) -> dict[str, str]:
        """By asset, the workflow that last updated it. Specs do not show `context().emit`."""
        rows = self._rows(
            "SELECT name, workflow FROM assets CROSS JOIN runs ON runs.id = (SELECT run_id FROM "
            "main.asset_updates WHERE asset = name AND run_id IS NOT NULL "
            "ORDER BY time DESC LIMIT 1)"
        )
        return dict(rows)

    def last_updates(self, asset: str) -> list[PartitionUpdate]:
        """The last of each partition, as it was written."""
        rows = self._rows(
            "SELECT partition, time, run_id, (SELECT started_at FROM runs WHERE id = run_id) FROM ("
            " SELECT partition, max(time) AS time, run_id FROM asset_updates WHERE asset = ?"
            " GROUP BY partition)",
            asset,
        )
        return [PartitionUpdate(*row) for row in rows]

    def partitions(self, asset: str, limit: int, offset: int = 0) -> list[PartitionUpdate]:
        """The latest update of each, latest first."""
        rows = self._rows(
            "SELECT partition, max(time), run_id FROM asset_updates WHERE asset = ? "
            "GROUP BY partition ORDER BY 2 DESC LIMIT ?, ?",
            *(asset, offset, limit),
        )
        return [PartitionUpdate(*row) for row in rows]

    def count_partitions(self, asset: str) -> int:
        query = "SELECT count(DISTINCT ifnull(partition, '')) FROM asset_updates WHERE asset = ?"
        return int(self._rows(query, asset)[0][0])
