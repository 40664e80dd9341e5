"""Queries about alerts."""

from collections.abc import Collection
from typing import NamedTuple

from headrace.history.sql import JSON_LIST, Queries, json_list


class OpenAlert(NamedTuple):
    workflow: str
    time: float
    reason: str
    run_id: str | None


class Alerts(Queries):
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
