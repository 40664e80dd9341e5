"""Every reach into `requests`, which Apprise posts with. Two of its defaults need correcting."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx
import requests

from headrace.connections.web import can_resend

# Set only in a thread that sends an alert, so other users of `requests` are not affected.
_refused: ContextVar[list[int] | None] = ContextVar("refused", default=None)
_usual_target = requests.Session.get_redirect_target


@contextmanager
def refusing_unsafe_redirects() -> Iterator[list[int]]:
    """Collects the statuses of the redirects that were not followed.

    After 301, 302 or 303, `requests` would send a GET with no message, and that would succeed.
    """
    token = _refused.set(statuses := list[int]())
    try:
        yield statuses
    finally:
        _refused.reset(token)


def _redirect_target(session: requests.Session, response: requests.Response) -> str | None:
    target: str | None = _usual_target(session, response)
    if target is None or (refused := _refused.get()) is None:
        return target
    here = httpx.URL(response.url)
    if can_resend(response.status_code, here, here.join(target)):
        return target
    refused.append(response.status_code)
    return None


requests.Session.get_redirect_target = _redirect_target  # type: ignore[method-assign,assignment]


@contextmanager
def authorities_file() -> Iterator[str | bool]:
    """A value for `verify` that adds the system's certificate authorities to the public ones."""
    system = ssl.get_default_verify_paths().cafile
    if not system or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"):
        yield True
        return
    with NamedTemporaryFile(suffix=".pem") as bundle:
        files = (requests.utils.DEFAULT_CA_BUNDLE_PATH, system)
        bundle.write(b"\n".join(Path(file).read_bytes() for file in files))
        bundle.flush()
        yield bundle.name
