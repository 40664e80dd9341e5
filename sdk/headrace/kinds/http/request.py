"""Sends one HTTP request. Its result is the response's body."""

import json
import re
import time
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from headrace.extending import (
    Call,
    Completion,
    Fail,
    Retry,
    Task,
    add_task,
    checks,
    task_defaults,
    without_none,
)
from headrace.templating.locations import is_web, to_url
from headrace.templating.pieces import as_text
from headrace_events.messages.task_queries import SaveNotes
from headrace_model import limits
from headrace_model.bindings import Dict, List
from headrace_model.durations import Duration
from headrace_model.errors import BadValue, DefinitionError, HeadraceError, suggest

if TYPE_CHECKING:
    from httpx import Response

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_NOT_IDEMPOTENT = ("POST", "PATCH")
_BODIES = ("json", "form", "body")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_QUOTED_BYTES = 1000  # of the body of an unexpected response
_LONGEST_RETRY_AFTER = 3600
_UNAVAILABLE = 503
_GAVE_UP_WAITING = (408, 499)  # a proxy may send these while its server is still at work
_OPTIONS = {
    "expect": lambda value: [checks.integer(100, 599)(each) for each in checks.as_list(value)],
    "keep_body": checks.boolean,
    "silence": lambda value: checks.positive_duration(value).total_seconds(),
}

Fields = Mapping[str, Any] | None


def http(
    url: Any,
    method: str | None = None,
    *,
    query: Fields = None,
    headers: Fields = None,
    auth: tuple[Any, Any] | None = None,
    json: Any = None,
    form: Fields = None,
    body: Any = None,
    expect: int | Sequence[int] = (),
    keep_body: bool = True,
    silence: Duration = "5m",
    idempotent: bool | None = None,
    **options: Any,
) -> Any:
    """Send a request: a POST if it has a body, and else a GET. The result is the response's body.

    It fails on a status other than 2xx, or than those to `expect`. A request that the server may
    have acted on is retried only if it is `idempotent`. A POST or a PATCH is not, unless it has
    an Idempotency-Key header.
    """
    bodies = without_none(json=json, form=form, body=body)
    inputs = without_none(url=url, query=query, headers=headers, auth=auth) | bodies
    config = config_of(method or ("POST" if bodies else "GET"), expect, keep_body, silence)
    if checks.option("idempotent", idempotent, checks.optional(checks.boolean)) is None:
        idempotent = config["method"] not in _NOT_IDEMPOTENT or _has_idempotency_key(headers)
    has_retries = bool((task_defaults("http") | options).get("retries"))
    config["at_most_once"] = has_retries and not idempotent
    return add_task("http", inputs, config, keeps_notes=config["at_most_once"], **options)


def _has_idempotency_key(headers: Fields) -> bool:
    names = without_none(**headers) if isinstance(headers, Mapping) else ()
    return any(name.lower().endswith("idempotency-key") for name in names)


def config_of(method: str, expect: object, keep_body: bool, silence: Duration) -> dict[str, Any]:
    options = {"expect": expect, "keep_body": keep_body, "silence": silence}
    return checks.checked(options, _OPTIONS) | {"method": str(method).upper()}


def validate(task: Task, root: Path) -> None:
    url, method = checks.static_pieces(task, "url"), task.config["method"]
    if isinstance(url[0], str) and not is_web(url[0].lstrip()):
        raise DefinitionError(f"The URL must start with https:// or http://, not {url[0]!r:.12}.")
    checks.refuse_password_in(url, """Write auth=("user", "{{ secret('name') }}").""")
    checks.require_dicts(task, "headers", "query", "form")
    if method not in _METHODS:
        raise DefinitionError(f"{method!r} is not an HTTP method. {suggest(method, _METHODS)}")
    if len(bodies := [name for name in _BODIES if name in task.inputs]) > 1:
        raise DefinitionError(f"A request has one body. Give only one of {' and '.join(bodies)}.")
    if isinstance(task.inputs.get("body"), Dict | List):
        raise DefinitionError("body= is text. Send data with json= or form=.")
    if isinstance(headers := task.inputs.get("headers"), Dict):
        for name in (name for name in headers.entries if not _HEADER_NAME.fullmatch(name)):
            raise DefinitionError(f"{name!r} cannot be the name of a header.")
    if (auth := task.inputs.get("auth")) and not (isinstance(auth, List) and len(auth.items) == 2):
        raise DefinitionError("""auth= is a pair, such as ("user", "{{ secret('name') }}").""")


def execute(call: Call) -> Completion:
    from headrace.connections.web import NoResponse, NotConnected

    _record_sending(call)
    try:
        with sending(call) as response:
            if is_expected(response, call):
                call.context.set("status", response.status_code)
                return body_of(response) if call.task.config["keep_body"] else Completion()
            message, wait = describe_response(response), _retry_after(response)
    except NoResponse as error:
        _allow_retry(call, str(error), had_no_effect=isinstance(error, NotConnected))
        raise
    _allow_retry(call, message, had_no_effect=_was_rejected(response, call))
    if wait is not None:
        raise Retry(message, after=min(wait, _LONGEST_RETRY_AFTER))
    raise HeadraceError(message)


def _retry_after(response: "Response") -> float | None:
    """In seconds. The header holds either those or a date."""
    from headrace.connections.web import time_in_header

    text = response.headers.get("retry-after", "")
    if text.isascii() and text.isdigit():
        return float(text)
    when = time_in_header(response, "retry-after")
    return None if when is None else max(0, when - time.time())


def _record_sending(call: Call) -> None:
    """The planner keeps the note, as a timeout or a lost runner leaves no time to say more."""
    if history := call.work.history:
        if call.host.load(history.notes) == history.repairs:
            raise _no_retry(call, "The attempt before this one was cut off.")
        call.host.query(SaveNotes(history.repairs))  # so a repair may send it again


def _allow_retry(call: Call, problem: str, *, had_no_effect: bool) -> None:
    """Raises Fail if a repeat could have the server act twice."""
    config = call.task.config
    if config.get("at_most_once", config["method"] in _NOT_IDEMPOTENT) and not had_no_effect:
        raise _no_retry(call, problem) from None
    if call.work.history:
        call.host.query(SaveNotes(None))


def _was_rejected(response: "Response", call: Call) -> bool:
    # A 303 turns a request that was carried out into a GET, and the status is then that one's.
    if response.request.method != call.task.config["method"]:
        return False
    # A proxy also sends 503 when it loses a server that has acted, but then with no Retry-After.
    if response.status_code == _UNAVAILABLE:
        return _retry_after(response) is not None
    return response.is_client_error and response.status_code not in _GAVE_UP_WAITING


def _no_retry(call: Call, problem: str) -> Fail:
    return Fail(
        f"The server may have acted on the {call.task.config['method']}, so it is not sent again. "
        f"If a repeat is harmless, give idempotent=True. {problem}"
    )


def sending(call: Call) -> AbstractContextManager["Response"]:
    from headrace.connections.web import requesting

    config, inputs = call.task.config, call.task.inputs
    url = to_url(call.pieces_of("url"))
    if query := _encoded(call, "query"):
        url = url.partition("#")[0]
        url += ("&" if "?" in url else "?") + query
    headers, body = {}, None
    if "json" in inputs:
        headers["content-type"] = "application/json"
        body = as_text([call.input("json")])[1:-1]  # in a list, so that text too is JSON
    elif "form" in inputs:
        headers["content-type"], body = "application/x-www-form-urlencoded", _encoded(call, "form")
    elif "body" in inputs:
        headers["content-type"], body = "text/plain; charset=utf-8", call.text("body")
    if auth := call.input("auth"):
        login = ":".join(map(as_text, auth)).encode()
        headers["authorization"] = f"Basic {b64encode(login).decode()}"
    headers |= {name.lower(): as_text(value) for name, value in _entries(call, "headers")}
    print(config["method"], url, flush=True)
    return requesting(config["method"], url, headers, config["silence"], body)


def _entries(call: Call, name: str) -> list[tuple[str, Any]]:
    if not isinstance(given := call.input(name, {}), dict):
        raise BadValue(f"{name!r} must be a dict, not {given!r:.60}.")
    return [(key, value) for key, value in given.items() if value is not None]


def _encoded(call: Call, name: str) -> str:
    return urlencode(
        [
            (key, as_text(each))
            for key, value in _entries(call, name)
            for each in (value if isinstance(value, list) else [value])
        ]
    )


def is_expected(response: "Response", call: Call) -> bool:
    expected = call.task.config["expect"]
    return response.status_code in expected if expected else response.is_success


def describe_response(response: "Response") -> str:
    from headrace.connections.web import describe

    start = next(response.iter_bytes(_QUOTED_BYTES), b"").decode(errors="replace")
    return f"{describe(response)}. {start}".strip()


def body_of(response: "Response") -> Completion:
    """Data if it is said to be JSON, and otherwise text."""
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > limits.VALUE_BYTES:
            raise BadValue(
                f"The response is past the limit of {limits.describe_size(limits.VALUE_BYTES)}. "
                "Download it with copy_file, or give keep_body=False."
            )
    if not content:
        return Completion()
    if response.headers.get("content-type", "").partition(";")[0].strip().lower().endswith("json"):
        with suppress(ValueError, RecursionError):
            return Completion(json.loads(content))
    encoding = response.encoding or "utf-8"
    try:
        return Completion(content.decode(encoding).removeprefix("\ufeff"))
    except UnicodeError:
        problem = f"The response of {response.url.host} is not {encoding} text."
        return Completion(result_error=f"{problem} To keep it, use copy_file.")
