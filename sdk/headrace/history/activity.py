"""Queries about how busy a workflow is, by the minute and by key. Times are seconds since 1970."""

from collections import Counter
from typing import NamedTuple

from headrace.history.sql import IS_ACTIVE, Queries

# The runs of the workflow ?1 that were requested since ?2, and those before that are still active.
_RECENT = (
    "(SELECT run_key, state, queued_at FROM runs WHERE workflow = ?1 AND requested_at >= ?2"
    f" UNION ALL SELECT run_key, state, queued_at FROM runs WHERE {IS_ACTIVE}"
    " AND workflow = ?1 AND +requested_at < ?2)"
)


class KeyActivity(NamedTuple):
    key: str
    runs: int
    queued: int
    running: int
    failed: int
    queued_since: float | None


class Activity(Queries):
    def requested_by_minute(self, workflow: str, since: float) -> Counter[int]:
        """Each minute is numbered from `since`."""
        rows = self._rows(
            "SELECT CAST((requested_at - ?2) / 60 AS INTEGER), count(*) FROM runs "
            "WHERE workflow = ?1 AND requested_at >= ?2 GROUP BY 1",
            *(workflow, since),
        )
        return Counter(dict(rows))

    def count_ended(self, workflow: str, since: float) -> int:
        query = "SELECT count(*) FROM runs WHERE workflow = ? AND ended_at >= ?"
        return int(self._rows(query, workflow, since)[0][0])

    def count_keys(self, workflow: str, since: float) -> int:
        query = f"SELECT count(DISTINCT run_key) FROM {_RECENT}"
        return int(self._rows(query, workflow, since)[0][0])

    def busiest_keys(
        self, workflow: str, since: float, offset: int, limit: int
    ) -> list[KeyActivity]:
        """Those with most runs queued come first, and then those with most runs."""
        rows = self._rows(
            "SELECT run_key, count(*), sum(state = 'queued'), sum(state = 'running'), "
            f"sum(state = 'failed'), min(iif(state = 'queued', queued_at, NULL)) FROM {_RECENT} "
            "WHERE run_key IS NOT NULL GROUP BY run_key ORDER BY 3 DESC, 2 DESC, 1 LIMIT ?3, ?4",
            *(workflow, since, offset, limit),
        )
        return [KeyActivity(*row) for row in rows]
