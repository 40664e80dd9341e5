"""Writes the reference pages that come from the code: python -m tests.docs.make_reference"""

import ast
import inspect
import re
from datetime import timedelta
from unittest.mock import Mock

import typer

import headrace
from headrace.client.verb_decorator import Verb
from headrace_cli.app import add_commands
from headrace_cli.display.help import SECTIONS
from headrace_cli.framework import app
from headrace_console.api.routing import describe
from headrace_console.app import create_app
from headrace_events.config.settings import Settings
from headrace_model.durations import describe_duration
from tests.docs.pages import DOCS

MARK = "<!-- From here on, `python -m tests.docs.make_reference` writes this page. -->\n"
_BUS_OPTIONS = ("bus", "namespace", "target", "url")
# Headrace's own packages call these, so they have no underscore.
_INTERNAL = (
    *("acknowledged", "awaited_assets", "open_logs", "submit", "calendar_of", "clocks"),
    *("parse_approval_params", "parse_params", "parse_run_params", "stored_params"),
)


def commands():
    add_commands()
    found = typer.main.get_command(app).commands
    for title, modules in SECTIONS.items():
        yield f"## {title}"
        for module in modules:
            for name, command in found.items():
                if command.callback.__module__ == f"headrace_cli.commands.{module}":
                    yield from _command(name, command)


def _command(name, command):
    context = command.make_context(name, [], resilient_parsing=True)
    yield f"### `{name}`"
    yield _one_line(command.help)
    yield f"```sh\n{command.epilog.partition('Example: ')[2]}\n```"
    own = (each for each in command.params if each.name not in _BUS_OPTIONS)
    if rows := list(filter(None, (each.get_help_record(context) for each in own))):
        yield _table(("Argument or option", "Meaning"), [(f"`{a}`", b) for a, b in rows])


def settings():
    """Each field's meaning is the string that follows it."""
    _, *body = ast.parse(inspect.getsource(Settings)).body[0].body
    pairs = zip(body, [*body[1:], None], strict=True)
    rows = [
        (f"`{field.target.id}`", after.value.value, _default(field))
        for field, after in pairs
        if isinstance(field, ast.AnnAssign)
    ]
    yield _table(("Setting", "Meaning", "Default"), rows)


def _default(field):
    value = getattr(Settings(), field.target.id)
    if isinstance(value, timedelta):
        return f"`{describe_duration(value)}`"
    is_text = value and isinstance(value, str | tuple)
    return f"`{value if isinstance(value, str) else ','.join(value)}`" if is_text else "unset"


def http_api():
    create_app(Mock(partitions=lambda topic: []), Mock(), None, probe=Mock())  # adds the routes
    document = describe()
    for path, methods in sorted(document["paths"].items()):
        for method, operation in methods.items():
            *meaning, role = operation["description"].split("\n\n")
            yield f"### `{method.upper()} {path}`"
            yield f"{role} {_one_line(meaning[0])}"
            query = [it for it in operation.get("parameters", ()) if it["in"] == "query"]
            if query:
                yield _names("Query", {it["name"]: it.get("required") for it in query})
            if body := operation.get("requestBody"):
                name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                schema = document["components"]["schemas"][name]
                yield _names("Body", {it: it in schema["required"] for it in schema["properties"]})


def _names(where, is_required):
    names = (f"`{name}`{' (required)' * bool(needed)}" for name, needed in is_required.items())
    return f"{where}: {', '.join(names)}."


def python_api():
    classes = (headrace.Client, headrace.AsyncClient, headrace.Context)
    names = {name: getattr(headrace, name) for name in sorted(headrace.__all__, key=str.lower)}
    yield "## In `headrace`"
    yield _members({name: each for name, each in names.items() if each not in classes})
    yield "## `context()`"
    yield "It has the attributes `run_id`, `workflow`, `task`, `attempt`, `code_dir` and these:"
    yield _members(vars(headrace.Context))
    yield "## `Client` and `AsyncClient`"
    verbs = inspect.getmembers_static(headrace.AsyncClient, lambda each: isinstance(each, Verb))
    yield _members({name: getattr(headrace.AsyncClient, name) for name, _ in verbs})


def _members(members):
    rows = [
        (f"`{name}{_parameters(each)}`", (inspect.getdoc(each) or "").partition("\n\n")[0])
        for name, each in members.items()
        if not name.startswith("_") and name not in _INTERNAL
    ]
    return _table(("Name", "Meaning"), rows)


def _parameters(function):
    if not callable(function) or (
        inspect.isclass(function) and issubclass(function, BaseException)
    ):
        return ""
    plain = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return re.sub(r"<[^=,]*>", "...", str(inspect.Signature(plain)))


def _table(heads, rows):
    cells = [[_one_line(cell).replace("|", r"\|") for cell in row] for row in (heads, *rows)]
    first, *rest = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([first, "|---" * len(heads) + "|", *rest])


def _one_line(text):
    return " ".join(text.split())


PAGES = {
    DOCS / "reference/commands.md": commands,
    DOCS / "reference/settings.md": settings,
    DOCS / "reference/http-api.md": http_api,
    DOCS / "reference/python-api.md": python_api,
}


def render(page):
    """What comes before the mark is written by hand."""
    return "\n".join([page.read_text().partition(MARK)[0] + MARK, "\n\n".join(PAGES[page]()), ""])


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render(page))
