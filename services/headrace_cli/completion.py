"""What the shell offers at Tab for the names that only an installation knows."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

import typer

from headrace_model.errors import HeadraceError

if TYPE_CHECKING:
    from headrace.client.async_client import AsyncClient

Item = TypeVar("Item")

_TIMEOUT_SECONDS = 5


def workflows(ctx: typer.Context) -> list[str]:
    return [each.name for each in _ask(ctx, lambda client: client.workflows())]


def runs(ctx: typer.Context) -> list[str]:
    return [each.id for each in _ask(ctx, lambda client: client.runs())]


def workflows_and_runs(ctx: typer.Context) -> list[str]:
    return workflows(ctx) + runs(ctx)


def tasks(ctx: typer.Context) -> list[str]:
    async def names(client: "AsyncClient") -> Iterable[str]:
        return (await client.show(ctx.params.get("run") or "", large_values=False)).tasks

    return _ask(ctx, names)


def assets(ctx: typer.Context) -> list[str]:
    return _ask(ctx, lambda client: client.awaited_assets())


def _ask(
    ctx: typer.Context, question: Callable[["AsyncClient"], Awaitable[Iterable[Item]]]
) -> list[Item]:
    """Nothing if the installation does not answer: an error would spoil the line being typed."""
    import asyncio

    from headrace.client.async_client import AsyncClient

    async def answer() -> list[Item]:
        bus, namespace, target, url = map(ctx.params.get, ("bus", "namespace", "target", "url"))
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            AsyncClient(bus, namespace, target, url=url) as client,
        ):
            return list(await question(client))

    try:
        return asyncio.run(answer())
    except (HeadraceError, TimeoutError):
        return []
