"""Finds the jobs in a request to the Jobs API, or in a response."""

from headrace.databricks.parsing.documents import Value
from headrace_model.errors import DefinitionError

_PAGE_MARKERS = ("has_more", "next_page_token", "prev_page_token")


def holds_a_task(value: Value) -> bool:
    """Anywhere in it, other than in the record of a run."""
    if "run_id" in value.entries:
        return False
    is_task = "task_key" in value.entries and _has_a_type(value)
    return is_task or any(map(holds_a_task, (*value.items, *value.entries.values())))


def _has_a_type(task: Value) -> bool:
    return any(key.endswith("_task") for key in task.entries)


def jobs_in(document: Value) -> list[tuple[Value, Value]]:
    """The id and the settings of each job."""
    jobs, items = [], document.at("jobs").items or document.items or [document]
    for item in items:
        for settings in (item, item.at("settings"), item.at("new_settings")):
            if "run_id" not in item.entries and any(map(_has_a_type, settings.at("tasks").items)):
                jobs.append((item.at("job_id"), settings))
    if jobs:
        _refuse_partial_response(document, items)
    return jobs


def _refuse_partial_response(document: Value, items: list[Value]) -> None:
    """The API answers in pages, and one page must not pass for a whole job, or for all jobs."""
    for item in (document, *items):
        for key in _PAGE_MARKERS:
            if (mark := item.at(key)).data not in (None, "", "false"):
                missing = "tasks" if "settings" in item.entries else "jobs"
                raise DefinitionError(
                    f"{key} says that this is one page of an answer, so {missing} may be missing. "
                    f"Fetch the other pages with page_token, join their lists, and remove {key}.",
                    mark.where,
                )
    for item in items:
        if (settings := item.at("settings")).entries and not settings.at("tasks").items:
            raise DefinitionError(
                "This job has no tasks. Fetch it with `get`, or `list` with expand_tasks, in Jobs "
                "API 2.1 or later. If it really has none, remove it.",
                settings.where,
            )
