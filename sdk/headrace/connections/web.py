"""One HTTP request, with redirects that neither leak its headers nor lose its body."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import httpx

from headrace_model.errors import BadValue, HeadraceError

_CONNECT_SECONDS = 30
_REDIRECTS = 10
_KEEP_THE_METHOD = (307, 308)
_SEE_OTHER = 303
_FOR_ANY_HOST = ("accept", "accept-encoding")


class NoAnswer(HeadraceError):
    """The server could not be reached, or broke off."""


@contextmanager
def requesting(
    method: str,
    url: str,
    headers: Mapping[str, str],
    silence: float = 300,
    **content: Any,
) -> Iterator[httpx.Response]:
    """The response, with its body still to be read. `content` is as for httpx."""
    timeout = httpx.Timeout(silence, connect=min(silence, _CONNECT_SECONDS))
    encoded = {name.encode(): _header(name, value) for name, value in headers.items()}
    try:
        with httpx.Client(timeout=timeout) as client:
            request = client.build_request(method, url, headers=encoded, **content)
            with closing(_follow(client, request, headers)) as response:
                yield response
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
        raise BadValue(f"Cannot send a request to {url!r:.200}: {error}") from None
    except httpx.HTTPError as error:
        reason = f"{type(error).__name__}: {error}"
        raise NoAnswer(f"No answer from {httpx.URL(url).host}. {reason}") from None


def _header(name: str, value: str) -> bytes:
    if not value.strip().replace("\t", " ").isprintable():
        raise BadValue(f"The header {name!r} cannot hold a line break or a control character.")
    return value.strip().encode()


def _follow(client: httpx.Client, request: httpx.Request, own: Mapping[str, str]) -> httpx.Response:
    for _ in range(_REDIRECTS):
        response = client.send(request, stream=True)
        if (onward := response.next_request) is None:
            return response
        here, there = request.url, onward.url
        is_upgrade = (here.scheme, here.port, there.scheme, there.port) == (
            "http",
            None,
            "https",
            None,
        )
        stays = here.host == there.host and (
            is_upgrade or (here.scheme, here.port) == (there.scheme, there.port)
        )
        # After 301 or 302 a POST would become a GET, which succeeds with nothing done.
        if not (
            request.method in ("GET", "HEAD")
            or response.status_code == _SEE_OTHER
            or (stays and response.status_code in _KEEP_THE_METHOD)
        ):
            return response
        response.close()
        for name in () if stays else own:
            if name.lower() not in (*_FOR_ANY_HOST, "host"):
                onward.headers.pop(name, None)
        request = onward
    raise NoAnswer(f"{request.url.host} redirected more than {_REDIRECTS} times.")


def describe(response: httpx.Response) -> str:
    said = f"{response.url.host} answered {response.status_code} {response.reason_phrase}".strip()
    return f"{said}, to {response.headers['location']}" if response.next_request else said
