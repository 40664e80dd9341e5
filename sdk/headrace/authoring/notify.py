"""The `notify` option. No error here repeats a target, which may be a credential."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from headrace_model.errors import BadValue, suggest
from headrace_model.spec import Notify

_TASK_EVENTS = ("start", "success", "failure", "retry", "warn_after")
_WORKFLOW_EVENTS = (*_TASK_EVENTS, "late", "trigger_error", "stale", "fresh")

_SECRET_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
# Nearly every other service has a token somewhere in its URL, so the safe ones are listed.
_PLAIN_SCHEME = re.compile(r"(mailto|json|form|xml)s?")
_SENSITIVE_KEY = re.compile(r"pass|pwd|secret|token|key|credential|auth|sig|\bcode", re.IGNORECASE)
_LIKE_A_TOKEN = re.compile(r"(?=[a-z]*\d)[a-z\d]{20,}|[a-f\d]{8}(-[a-f\d]{4}){3}", re.IGNORECASE)
_USE_A_SECRET = (
    "Workflows are stored on the bus, so put the URL in a secret, such as "
    'HEADRACE_SECRET_ONCALL for the notifier, and name that here: "oncall".'
)


def workflow_notify(value: Any) -> Notify:
    return _by_event(value, _WORKFLOW_EVENTS, default=("failure", "late", "stale", "fresh"))


def task_notify(value: Any) -> Notify:
    return _by_event(value, _TASK_EVENTS, default=("failure",))


def _by_event(value: Any, events: Sequence[str], default: Sequence[str]) -> Notify:
    given = value if isinstance(value, Mapping) else dict.fromkeys(default, value)
    for event in given:
        if event in _WORKFLOW_EVENTS and event not in events:
            raise BadValue(f"Only a workflow has the event {event!r}: put it in @workflow(...).")
        if event not in events:
            if not _SECRET_NAME.fullmatch(str(event)):
                raise BadValue('Its keys must be events, as in {"failure": "oncall"}.')
            raise BadValue(f"There is no event {event!r}. {suggest(str(event), events)}")
    return {event: targets for event in given if (targets := _targets(given[event]))}


def _targets(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    return tuple(dict.fromkeys(map(_target, value if isinstance(value, list | tuple) else [value])))


def _target(target: Any) -> str:
    if isinstance(target, str) and _SECRET_NAME.fullmatch(target):
        return target
    if not isinstance(target, str) or not re.fullmatch(r"\w+://\S+", target):
        raise BadValue(
            "Each target must be the name of a secret, or one Apprise URL, such as "
            '"mailto://smtp.example.com?from=headrace@example.com&to=ops@example.com".'
        )
    scheme = target.partition("://")[0].lower()
    if scheme in ("http", "https"):
        plain = scheme.replace("http", "json")
        raise BadValue(
            f"A webhook with no token is written {plain}://host/path. One with a token, such as "
            f"Slack's, cannot be written here. {_USE_A_SECRET}"
        )
    if not _PLAIN_SCHEME.fullmatch(scheme):
        raise BadValue(
            f"A {scheme}:// URL may hold a token: only mailto, json, form and xml URLs can be "
            f"written here. {_USE_A_SECRET}"
        )
    if _has_credentials(target):
        raise BadValue(f"The {scheme}:// URL seems to hold a password or token. {_USE_A_SECRET}")
    return target


def _has_credentials(url: str) -> bool:
    try:
        parts = urlsplit(url, allow_fragments=False)
        _ = parts.port  # raises where a slash in the password has cut the address short
    except ValueError:
        return True
    # In a mailto URL, a user alone is just the sender.
    login = parts.password if parts.scheme.startswith("mailto") else parts.username
    return bool(
        login
        or parts.password
        or url.count("://") > 1
        or any(_SENSITIVE_KEY.search(key) for key, _ in parse_qsl(parts.query))
        or _LIKE_A_TOKEN.search(f"{parts.path}?{parts.query}")
    )
