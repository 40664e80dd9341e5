"""Queries about alerts."""

from collections.abc import Collection
from typing import NamedTuple

from headrace.history.sql import JSON_LIST, Queries, json_list
from headrace_events.messages.public import CLOCK_JUMPED

_DAY_SECONDS = 24 * 3600


class OpenAlert(NamedTuple):
    workflow: str
    time: float
    reason: str
    run_id: str | None


class Alerts(Queries):
    def stale_assets(self) -> dict[str, OpenAlert]:
        """Those that are past their `max_age`, of whatever project."""
        rows = self._rows(
            "SELECT asset, workflow, time, reason FROM freshness WHERE state = 'stale'"
        )
        return {asset: OpenAlert(workflow, time, why, None) for asset, workflow, time, why in rows}

    def open(self, workflows: Collection[str]) -> list[OpenAlert]:
        """A missed deadline counts until a run succeeds, and a slow run until it ends."""
        rows = self._rows(
            "SELECT workflow, time, reason, run_id FROM ("
            " SELECT workflow, state, max(time) AS time, reason, run_id FROM alerts"
            f" WHERE state IN ('late', 'slow') AND workflow IN {JSON_LIST} GROUP BY workflow, state"
            ") AS alert WHERE iif(state = 'slow',"
            " EXISTS (SELECT 1 FROM runs WHERE id = alert.run_id AND ended_at IS NULL),"
            " NOT EXISTS (SELECT 1 FROM runs WHERE workflow = alert.workflow AND state = 'success'"
            "  AND backfill IS NULL AND ended_at > alert.time)"
            ") ORDER BY time DESC",
            json_list(workflows),
        )
        return [OpenAlert(*row) for row in rows]

    def clock_jumps(self, now: float) -> list[str]:
        """The last one, for a day. It is found by its place, as jumps put times out of order."""
        rows = self._rows(
            "SELECT time, reason FROM alerts WHERE workflow = '' AND state = ?"
            " ORDER BY rowid DESC LIMIT 1",
            CLOCK_JUMPED,
        )
        return [reason for time, reason in rows if abs(now - time) < _DAY_SECONDS]
