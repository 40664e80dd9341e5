"""The Jobs API answers in pages, and one page must not pass for a whole job, or for all jobs."""

from headrace.databricks.parsing.documents import Value
from headrace_model.errors import DefinitionError

_MARKS = ("has_more", "next_page_token", "prev_page_token")


def require_whole(document: Value, holders: list[Value]) -> None:
    """`holders` are the jobs in it, each with its id and settings."""
    for holder in (document, *holders):
        for key in _MARKS:
            if (mark := holder.at(key)).data not in (None, "", "false"):
                missing = "tasks" if "settings" in holder.entries else "jobs"
                raise DefinitionError(
                    f"{key} says that this is one page of an answer, so {missing} may be missing. "
                    f"Fetch the other pages with page_token, join their lists, and remove {key}.",
                    mark.where,
                )
    for holder in holders:
        if (settings := holder.at("settings")).entries and not settings.at("tasks").items:
            raise DefinitionError(
                "This job has no tasks. Fetch it with `get`, or `list` with expand_tasks, in Jobs "
                "API 2.1 or later. If it really has none, remove it.",
                settings.where,
            )
