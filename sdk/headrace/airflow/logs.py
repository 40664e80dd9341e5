"""Has Airflow's loggers write through the standard library, and so to the attempt's log."""

import logging
import re
from collections.abc import MutableMapping
from typing import Any

import structlog

RUNNER = "airflow.runner"


def configure() -> None:
    if not structlog.is_configured():
        structlog.configure(
            processors=[
                structlog.stdlib.filter_by_level,
                structlog.stdlib.PositionalArgumentsFormatter(),
                _as_record,
            ],
            wrapper_class=structlog.stdlib.BoundLogger,
            logger_factory=_logger,
            cache_logger_on_first_use=True,
        )
    runner_log = logging.getLogger(RUNNER)
    runner_log.setLevel(logging.WARNING)
    runner_log.addFilter(lambda record: record.msg != "Task failed with exception")  # we report it


def _logger(name: str = "airflow", *_: Any) -> logging.Logger:
    """An operator's or hook's is named after its whole module, which would fill each line."""
    return logging.getLogger(re.sub(r"^(airflow\.task)\..*\.", r"\1.", name))


def _as_record(logger: Any, level: str, event: MutableMapping[str, Any]) -> Any:
    message, failure = event.pop("event", ""), event.pop("exc_info", None)
    text = " ".join([str(message), *(f"{key}={value!r}" for key, value in event.items())])
    return (text,), {"exc_info": failure}
