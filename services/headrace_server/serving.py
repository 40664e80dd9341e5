"""The process behind `headrace up` and `headrace serve`: services, the console and monitoring."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import structlog

from headrace.client.bus.backend import Connection
from headrace.client.history_answers import keep_answering
from headrace.extras import importing
from headrace.history.local_copy import History
from headrace_console.hooks.deployed_hooks import DeployedHooks
from headrace_console.service import Console
from headrace_console.sign_on.setup import provider_in
from headrace_events.config.settings import NO_REGISTRY, Settings
from headrace_events.installation.installation import Installation, connect
from headrace_events.installation.layout import describe_mismatch, mismatched
from headrace_events.system.aio import run_together
from headrace_model.errors import Unreachable, UsageError, listed
from headrace_server.monitoring.setup import monitoring
from headrace_server.retention import keep_pruning, watch_disk
from headrace_server.wiring import Services, stop_signals

if TYPE_CHECKING:  # it imports the loaders, which only `up` needs
    from headrace_server.redeploy import Redeployer

_LAYOUT_SECONDS = 5


async def serve(
    settings: Settings,
    names: Sequence[str],
    host: str,
    port: int | None,
    *,
    has_link: bool | None,
    on_ready: Callable[[str, str], None],
    idle_limit: timedelta | None = None,
    deployer: "Redeployer | None" = None,
) -> None:
    """Runs until a signal. `on_ready` gets the bus's address and a description of what runs."""
    _check_status_format(settings, names)
    provider = provider_in(settings) if "console" in names else None
    _check_lineage_extra(settings, names)
    async with AsyncExitStack() as stack:
        monitor = stack.enter_context(monitoring(settings, names, host, port))
        console, history, summary = None, None, ", ".join(names)
        if "console" in names:
            is_proxied = bool(settings.console_hosts)
            console = stack.enter_context(
                Console.listening(host, port, has_link=has_link, is_proxied=is_proxied)
            )
            summary = f"console at {console.link}"
        # Before connecting, so that a project that does not load creates no installation.
        loaded = await deployer.load() if deployer else None
        signals = stack.enter_context(stop_signals())
        installation = await stack.enter_async_context(connect(settings, create=True))
        is_checked = await installation.bus.check_storage(quickly=True)
        if console or deployer:
            history = await stack.enter_async_context(History.open(installation))
        if deployer and loaded and history:
            await deployer.deploy(loaded, installation, history)
            summary = f"{listed([each.name for each in loaded.workflows])}; {summary}"
        elif console:
            await console.load()
            if len(names) > 1:
                summary = f"nothing was deployed, as no PATH was given; {summary}"
        own = [name for name in names if name != "console"]
        services = await stack.enter_async_context(
            Services.running(installation, own, monitor.listeners, idle_limit)
        )

        async def announce_and_watch() -> None:
            await monitor.attach(services, history)
            for warning in installation.ignored_settings():
                structlog.get_logger().warning(warning)
            on_ready(installation.bus.address, summary)
            await run_together(
                monitor.watch_bus(installation.bus),
                *_retention(services),
                _watch_storage(installation, is_checked),
                *([history.keep_up()] if history else []),
                *([keep_answering(Connection(installation, history))] if history else []),
                *([deployer.follow(installation, history)] if deployer and history else []),
            )

        work = [announce_and_watch(), services.until_signalled(signals)]
        if console and history:
            work.append(console.serve(installation, history, monitor.respond, provider))
            work.append(DeployedHooks(installation, history).keep_reporting())
        await services.run_beside(*work)


def _retention(services: Services) -> list[Coroutine[Any, Any, None]]:
    """One process prunes: the one that has the trigger service's first partition."""
    installation, health = services.installation, services.health.get("trigger")
    if health is None:
        return []
    work = [watch_disk(installation)]
    if retention := installation.settings.retention:
        work.append(keep_pruning(installation, retention, lambda: 0 in health.partitions))
    return work


def _check_status_format(settings: Settings, names: Sequence[str]) -> None:
    needs_registry = settings.status_format == "confluent" and {"trigger", "planner"} & {*names}
    if needs_registry and settings.schema_registry in (None, NO_REGISTRY):
        raise UsageError(
            'status_format = "confluent" needs a schema registry. Set schema_registry to its URL.'
        )


def _check_lineage_extra(settings: Settings, names: Sequence[str]) -> None:
    if settings.openlineage_url and "notifier" in names:
        with importing("openlineage"):
            import openlineage.client  # noqa: F401
            import openlineage_sql  # noqa: F401


async def _watch_storage(installation: Installation, is_checked: bool) -> None:
    """Finishes the check of a large bus, and then warns of each topic that is gone or has grown."""
    bus, count, before = installation.bus, installation.partition_count, set[str]()
    if not is_checked:
        await bus.check_storage(quickly=False)
    while True:
        await asyncio.sleep(_LAYOUT_SECONDS)
        with suppress(Unreachable):
            layout = await bus.layout()
            broken = mismatched(layout, count)
            warnings = {describe_mismatch(each, layout, count, bus.address) for each in broken}
            for warning in sorted(warnings - before):
                structlog.get_logger().warning(warning)
            before = warnings
