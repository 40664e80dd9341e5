"""The command that finds where the bus is not what it was, and repairs it."""

import sys
import textwrap
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from headrace_cli import display, options
from headrace_cli.framework import UNREACHABLE, Client, command
from headrace_model.errors import UsageError

if TYPE_CHECKING:
    from headrace.client.verbs.doctor import Finding


@command("doctor --repair")
async def doctor(
    client: Client,
    repair: Annotated[
        bool, typer.Option("--repair", help="Ask how to repair each problem, and repair it.")
    ] = False,
    choose: Annotated[
        str | None,
        typer.Option(metavar="WAY", help="With --repair, choose this way wherever it is offered."),
    ] = None,
    topic: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --repair, repair only this topic.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Find where the bus has lost what the services relied on. Exits with 3 if that stops work."""
    if (choose or topic) and not repair:
        raise UsageError("--choose and --topic go with --repair.")
    if repair:
        for each in await client.repair_bus(choose, topic=topic) if choose else []:
            print(f"Took the way {choose} for {each.topic}.", file=sys.stderr)
        if not choose:
            await _ask_and_repair(client, topic)
    findings = await client.doctor()
    if as_json:
        display.print_json(findings)
    else:
        print("\n".join(map(_describe, findings)) or "The bus and the services agree.")
        if any(each.ways for each in findings):
            print("Take a way out with `headrace doctor --repair`.")
    if any(each.stops_work for each in findings):
        raise typer.Exit(UNREACHABLE)


async def _ask_and_repair(client: Client, topic: str | None) -> None:
    import asyncio

    findings = [each for each in await client.doctor() if each.ways and topic in (None, each.topic)]
    if findings and not sys.stdin.isatty():
        raise UsageError("\n".join([*map(_describe, findings), "Choose one with --choose WAY."]))
    for each in findings:
        print(_describe(each), file=sys.stderr)
        names = [way.name for way in each.ways]
        answer = None
        while answer not in (*names, ""):
            question = f"Which way ({', '.join(names)}), or Enter to leave it"
            ask = partial(typer.prompt, question, default="", show_default=False, err=True)
            answer = (await asyncio.to_thread(ask)).strip()  # so that Ctrl-C can end the command
        if answer:
            await client.repair_bus(
                answer, topic=each.topic, service=each.service, partition=each.partition
            )


def _describe(finding: "Finding") -> str:
    ways = (
        textwrap.fill(it.effect, 100, initial_indent=f"  {it.name:<8}", subsequent_indent=" " * 10)
        for it in finding.ways
    )
    return "\n".join([finding.problem, *ways])
