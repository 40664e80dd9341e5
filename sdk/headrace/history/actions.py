"""Queries about the audit trail: who did what by hand."""

import msgspec

from headrace.history.sql import Queries
from headrace_events.messages.operations import Action

_decode_action = msgspec.json.Decoder(Action).decode
_MATCHES = (
    "?1 = '' OR instr(lower(verb || ' ' || subject || ' ' || ifnull(workflow, '') || ' ' || "
    "json_extract(CAST(action AS TEXT), '$.by')), lower(?1))"
)


class Actions(Queries):
    def exists(self, id: str) -> bool:
        return bool(self._rows("SELECT 1 FROM actions WHERE id = ?", id))

    def about(self, subject: str | None, limit: int, before: str | None = None) -> list[Action]:
        """Newest first. `subject` is a workflow, a run or a verb, and `before` an action's id."""
        rows = self._rows(
            "SELECT action FROM actions WHERE (?1 IS NULL OR ?1 IN (subject, workflow, verb)) "
            "AND (?2 IS NULL OR rowid < (SELECT rowid FROM actions WHERE id = ?2)) "
            "ORDER BY rowid DESC LIMIT ?3",
            *(subject, before, limit),
        )
        return [_decode_action(row) for (row,) in rows]

    def search(self, text: str, offset: int, limit: int) -> list[Action]:
        """Newest first. `text` is part of a verb, a subject, a workflow or a person's name."""
        query = f"SELECT action FROM actions WHERE {_MATCHES} ORDER BY rowid DESC LIMIT ?, ?"
        return [_decode_action(row) for (row,) in self._rows(query, text, offset, limit)]

    def count(self, text: str) -> int:
        return int(self._rows(f"SELECT count(*) FROM actions WHERE {_MATCHES}", text)[0][0])
