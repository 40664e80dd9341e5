"""How services log: lines for a person at a terminal, and JSON for anything else."""

import logging
import sys

import structlog

from headrace_events.config.settings import Settings


class _LibraryWarnings(logging.Handler):
    """What a library would print as bare text, which would break a stream of JSON."""

    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().warning(
            record.getMessage(), library=record.name, exc_info=record.exc_info
        )


def configure_logs(settings: Settings, *hooks: structlog.typing.Processor) -> None:
    """`hooks` see each line before it is rendered."""
    as_text = settings.log_format == "text" or (
        settings.log_format == "auto" and sys.stderr.isatty()
    )
    render: list[structlog.typing.Processor] = (
        [
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(),
                sort_keys=False,
                exception_formatter=structlog.dev.plain_traceback,
            ),
        ]
        if as_text
        else [
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(default=str),
        ]
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, *hooks, *render],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.lastResort = _LibraryWarnings(logging.WARNING)
