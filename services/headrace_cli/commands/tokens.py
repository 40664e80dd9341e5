"""The command that says who may use the console."""

import sys
from typing import Annotated, Literal

import typer

from headrace_cli import display, options
from headrace_cli.framework import Client, command
from headrace_model.errors import UsageError


@command("token create ci --role admin --project shop")
async def token(
    client: Client,
    verb: Annotated[
        Literal["list", "create", "revoke"],
        typer.Argument(metavar="VERB", help="list, create or revoke."),
    ] = "list",
    name: Annotated[
        str | None, typer.Argument(help="The token's name, which the audit trail shows.")
    ] = None,
    role: Annotated[
        Literal["viewer", "operator", "admin"] | None,
        typer.Option(
            "--role",
            metavar="ROLE",
            help="The new token's role: viewer (the default), operator or admin.",
        ),
    ] = None,
    project: Annotated[
        str | None, typer.Option(metavar="NAME", help="Limit the new token to this project.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Keep the tokens of the console and its API."""
    if (name is None) != (verb == "list") or (verb != "create" and (role or project)):
        raise UsageError("Write: token list, create NAME [--role] [--project], or revoke NAME.")
    if name is None:
        display.print_list(
            await client.tokens(),
            as_json,
            token=lambda each: each.name,
            role=lambda each: each.role,
            project=lambda each: each.project,
            created=lambda each: each.created_at,
            by=lambda each: each.created_by,
            expires=lambda each: each.expires_at,
        )
    elif verb == "revoke":
        await client.revoke_token(name)
    else:
        issued = await client.create_token(name, role or "viewer", project=project)
        display.print_json(issued) if as_json else print(issued.token)
        print("Keep this token: it cannot be shown again.", file=sys.stderr)
