"""The addresses of pages."""

from urllib.parse import quote, urlencode


def url(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "", [])}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def workflow_url(workflow: str) -> str:
    return f"/workflows/{quote(workflow)}"


def run_url(run_id: str, task: str | None = None) -> str:
    return url(f"/runs/{run_id}", task=task)
