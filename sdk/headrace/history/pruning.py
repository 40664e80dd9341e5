"""Queries for `prune`: which runs are old, and what the others still need."""

from datetime import datetime

from headrace.history.sql import Queries
from headrace_events.topics import RUN_STATUS, TASK_LOGS, TASK_STATUS, Topic

_FIRST_OFFSETS = {
    RUN_STATUS: "SELECT workflow, min(first_offset) FROM runs GROUP BY 1",
    TASK_STATUS: (
        "SELECT workflow, min(attempts.first_offset) FROM attempts "
        "JOIN runs ON id = run_id GROUP BY 1"
    ),
    TASK_LOGS: "SELECT run_id, first FROM log_spans JOIN runs ON id = run_id",
}
# Each record of these topics belongs to a run.
RUN_TOPICS = tuple(_FIRST_OFFSETS)


class Pruning(Queries):
    def runs_ended_before(self, time: datetime) -> set[str]:
        """Without those that are pruned already."""
        ended = self._ids("SELECT id FROM runs WHERE ended_at < ?", time.timestamp())
        return ended - self._ids("SELECT id FROM pruned_runs")

    def partners_of_active_runs(self) -> set[str]:
        """Those that share their logical time, key or partition with a run that has not ended."""
        tests = (
            f"{column} IN (SELECT {column} FROM runs WHERE ended_at IS NULL)"
            for column in ("logical_time", "run_key", "partition")
        )
        return self._ids(f"SELECT id FROM runs WHERE {' OR '.join(tests)}")

    def first_offsets(self, topic: Topic) -> dict[str, int]:
        """For each record key of one of `RUN_TOPICS`, the first offset that a run still needs."""
        return dict(self._rows(_FIRST_OFFSETS[topic]))

    def deployment_blobs(self) -> set[str]:
        return self._ids("SELECT blob FROM deployments")

    def oldest_request(self) -> float | None:
        time: float | None = self._rows("SELECT min(requested_at) FROM runs")[0][0]
        return time

    def _ids(self, query: str, *arguments: object) -> set[str]:
        return {id for (id,) in self._rows(query, *arguments)}
