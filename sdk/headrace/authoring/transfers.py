"""Nodes that send, fetch or wait for something elsewhere: requests, e-mail and files."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.authoring.add_task import add_sensor, add_task, without_none
from headrace.authoring.builder import current_builder
from headrace.authoring.option_checks import (
    as_list,
    boolean,
    checked,
    integer,
    optional,
    positive_duration,
)
from headrace_model.durations import Duration, parse_duration

NOT_IDEMPOTENT = ("POST", "PATCH")

_Fields = Mapping[str, Any] | None
_REQUEST = {
    "expect": lambda value: [integer(100, 599)(each) for each in as_list(value)],
    "idempotent": optional(boolean),
    "keep_body": boolean,
    "silence": lambda value: positive_duration(value).total_seconds(),
}


def http(
    url: Any,
    method: str | None = None,
    *,
    query: _Fields = None,
    headers: _Fields = None,
    auth: tuple[Any, Any] | None = None,
    json: Any = None,
    form: _Fields = None,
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
    config = _request(method or ("POST" if bodies else "GET"), expect, keep_body, silence)
    if checked({"idempotent": idempotent}, _REQUEST)["idempotent"] is None:
        idempotent = config["method"] not in NOT_IDEMPOTENT or _has_idempotency_key(headers)
    has_retries = bool((current_builder("http").defaults | options).get("retries"))
    config["at_most_once"] = has_retries and not idempotent
    return add_task("http", inputs, config, remembers=config["at_most_once"], **options)


def _has_idempotency_key(headers: _Fields) -> bool:
    names = without_none(**headers) if isinstance(headers, Mapping) else ()
    return any(name.lower().endswith("idempotency-key") for name in names)


def wait_for_http(
    url: Any,
    method: str | None = None,
    *,
    containing: Any = None,
    query: _Fields = None,
    headers: _Fields = None,
    auth: tuple[Any, Any] | None = None,
    json: Any = None,
    expect: int | Sequence[int] = (),
    keep_body: bool = True,
    silence: Duration = "30s",
    **options: Any,
) -> Any:
    """Poll until a request succeeds, with a body `containing` this text or these JSON fields."""
    inputs = without_none(
        url=url, query=query, headers=headers, auth=auth, json=json, containing=containing
    )
    config = _request(method or ("GET" if json is None else "POST"), expect, keep_body, silence)
    return add_sensor("http_sensor", inputs, config, called="wait_for_http", **options)


def _request(method: str, expect: object, keep_body: bool, silence: Duration) -> dict[str, Any]:
    config = checked({"expect": expect, "keep_body": keep_body, "silence": silence}, _REQUEST)
    return config | {"method": str(method).upper()}


def send_email(
    to: Any,
    subject: Any,
    body: Any = None,
    *,
    connection: str = "smtp",
    html: Any = None,
    sender: Any = None,
    cc: Any = None,
    bcc: Any = None,
    reply_to: Any = None,
    attachments: Any = None,
    **options: Any,
) -> Any:
    """Send an e-mail through the server whose `smtp://` URL is in the secret `connection`."""
    people = without_none(to=to, cc=cc, bcc=bcc, sender=sender, reply_to=reply_to)
    inputs = people | without_none(subject=subject, body=body, html=html, attachments=attachments)
    return add_task("email", inputs, {"connection": connection}, called="send_email", **options)


def copy_file(
    source: Any,
    target: Any,
    *,
    source_secret: str | None = None,
    target_secret: str | None = None,
    **options: Any,
) -> Any:
    """Copy a file between paths or URLs. The target appears whole or not at all.

    Each secret holds a JSON object of options for that end's file system.
    """
    inputs = {"source": source, "target": target}
    config = without_none(source_secret=source_secret, target_secret=target_secret)
    return add_task("copy", inputs, config, called="copy_file", **options)


def wait_for_file(
    path: Any,
    pattern: Any = None,
    *,
    settle: Duration | None = None,
    secret: str | None = None,
    **options: Any,
) -> Any:
    """Poll until a path or URL exists or, with `pattern`, until that folder has such files.

    They must stay unchanged for `settle`. By default that is 2 seconds, or a minute where
    nothing else shows that their writer has finished.
    """
    seconds = None if settle is None else parse_duration(settle).total_seconds()
    config = without_none(settle=seconds, secret=secret)
    inputs = without_none(path=path, pattern=pattern)
    options |= {"called": "wait_for_file", "remembers": seconds != 0}
    return add_sensor("file_sensor", inputs, config, **options)
