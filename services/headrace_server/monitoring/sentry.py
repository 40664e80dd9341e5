"""Sends the services' own errors to Sentry. A task's failure is not one of them."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import sentry_sdk
from structlog.typing import EventDict, Processor

from headrace_events.config.masking import MASK, URL_LOGIN, Masker
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_model.errors import HeadraceError

_TAGS = ("service", "partition", "runner", "workflow", "run_id", "task")
_SENSITIVE_NAME = re.compile(r"PASSWORD|SECRET|TOKEN|_KEY$")
# A partition that keeps failing does so every second.
_REPEAT_SECONDS = 60


@contextmanager
def reporting(settings: Settings) -> Iterator[Processor]:
    """Gives a hook for the log, and reports an error that ends the process."""
    store = SecretStore(settings)

    def scrub(event: Any, hint: object) -> Any:
        ambient = [value for name, value in os.environ.items() if _SENSITIVE_NAME.search(name)]
        masker = Masker([*store.available_values(), *ambient, settings.kafka_password or ""])
        return _scrubbed(event, lambda text: URL_LOGIN.sub(f"{MASK}@", masker.mask(text)))

    # Integrations would add the command line, other libraries' logs and their requests.
    sentry_sdk.init(
        release=os.environ.get("SENTRY_RELEASE") or f"headrace@{version('headrace')}",
        default_integrations=False,
        auto_enabling_integrations=False,
        before_send=scrub,
    )
    try:
        yield _Reporter()
    except Exception as error:
        if not isinstance(error, HeadraceError):
            sentry_sdk.capture_exception(error)
        raise
    finally:
        sentry_sdk.flush()


class _Reporter:
    def __init__(self) -> None:
        self._quiet_until: dict[tuple[object, ...], float] = {}

    def __call__(self, logger: object, level: str, line: EventDict) -> EventDict:
        if line["level"] == "error" and "service" in line:
            error = sys.exception() if line.get("exc_info") else None
            kind, now = (line["service"], line["event"], type(error)), time.monotonic()
            if now >= self._quiet_until.get(kind, now):
                self._quiet_until[kind] = now + _REPEAT_SECONDS
                tags = {name: str(line[name]) for name in _TAGS if name in line}
                if error:
                    sentry_sdk.capture_exception(error, tags=tags)
                else:
                    text = f"{line['event']}: {line.get('error') or line.get('reason', '')}"
                    sentry_sdk.capture_message(text, "error", tags=tags)
        return line


def _scrubbed(value: Any, mask: Callable[[str], str]) -> Any:
    """Without the frames' variables, which each version of the SDK turns off differently."""
    if isinstance(value, dict):
        return {key: _scrubbed(each, mask) for key, each in value.items() if key != "vars"}
    if isinstance(value, list):
        return [_scrubbed(each, mask) for each in value]
    return mask(value) if isinstance(value, str) else value
