"""The command for values that all tasks and templates can read."""

from typing import Annotated, Literal

import typer

from headrace_cli import display
from headrace_cli.framework import Client, command, parse_json
from headrace_model.errors import UsageError, suggest


@command("variables set region eu")
async def variables(
    client: Client,
    verb: Annotated[
        Literal["list", "get", "set", "delete"],
        typer.Argument(metavar="VERB", help="list, get, set or delete."),
    ] = "list",
    name: Annotated[
        str | None, typer.Argument(help="The variable's name. Case is ignored.")
    ] = None,
    value: Annotated[
        str | None, typer.Argument(help="The value to set. It is text, unless you give --json.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Read and print values as JSON.")] = False,
) -> None:
    """Keep values that all tasks and templates can read. Not for secrets."""
    if (name is None) != (verb == "list") or (value is None) == (verb == "set"):
        raise UsageError("Write: variables list, get NAME, set NAME VALUE, or delete NAME.")
    known = await client.variables()
    if name is None and as_json:
        display.print_json(known)
    elif name is None:
        rows = ((key, display.brief(each)) for key, each in sorted(known.items()))
        display.print_table(("NAME", "VALUE"), rows)
    elif value is not None:
        await client.set_variable(name, parse_json(value, "The value") if as_json else value)
    elif verb == "delete":
        await client.delete_variable(name)
    elif name.lower() not in known:
        raise UsageError(f"No variable {name!r} is set. {suggest(name, known)}")
    elif isinstance(found := known[name.lower()], str) and not as_json:
        print(found)
    else:
        display.print_json(found)
