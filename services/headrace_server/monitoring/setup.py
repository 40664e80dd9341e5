"""Turns on the monitoring that is configured. The rest is never imported."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import structlog

from headrace.extras import importing
from headrace_events.config.settings import Settings
from headrace_events.system.logging import configure_logs
from headrace_model.errors import UsageError
from headrace_server.monitoring.monitor import Monitor


@contextmanager
def monitoring(
    settings: Settings, names: Sequence[str], host: str, port: int | None
) -> Iterator[Monitor]:
    """If the console is among `names`, it serves the monitor's endpoints on its own port."""
    configure_logs(settings)
    with ExitStack() as stack:
        listeners = []
        if os.environ.get("SENTRY_DSN"):
            with _or_else_warn("errors are not sent to Sentry"):
                with importing("sentry"):
                    from headrace_server.monitoring.sentry import reporting

                configure_logs(settings, stack.enter_context(reporting(settings)))
        exporters = os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"
        if "planner" in names and _otlp("ENDPOINT") and "otlp" in exporters:
            with _or_else_warn("traces are not sent"):
                with importing("otel"):
                    from headrace_server.monitoring.traces import tracing

                if _otlp("PROTOCOL") not in (None, "http/protobuf"):
                    raise ValueError("Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to http/protobuf.")
                listeners.append(stack.enter_context(tracing()))
        if port is None and "console" not in names:
            yield Monitor(names, None, listeners)
            return
        from headrace_server.monitoring.metrics import Metrics

        monitor = Monitor(names, Metrics(names), listeners)
        if port is not None and "console" not in names:
            from headrace_server.monitoring.server import listening

            stack.enter_context(listening(monitor, host, port))
        yield monitor


def _otlp(setting: str) -> str | None:
    names = f"OTEL_EXPORTER_OTLP_TRACES_{setting}", f"OTEL_EXPORTER_OTLP_{setting}"
    return next(filter(None, map(os.environ.get, names)), None)


@contextmanager
def _or_else_warn(consequence: str) -> Iterator[None]:
    """Only a warning: these variables may have been set for the tasks, and not for Headrace."""
    try:
        yield
    except (UsageError, ValueError) as error:
        structlog.get_logger().warning(consequence, error=str(error))
