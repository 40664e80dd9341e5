"""One HTTP request, with redirects that neither leak its headers nor lose its body."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from email.utils import mktime_tz, parsedate_tz

import httpx

from headrace_events.system.certificates import trusted_authorities
from headrace_model.errors import BadValue, HeadraceError

# Of the other 2xx, 202 says that the file is being made, 204 has no content, and 206 only a part.
WHOLE_FILE = (200, 203)

_CONNECT_SECONDS = 30
_REDIRECTS = 10
_KEEP_THE_METHOD = (307, 308)
_SEE_OTHER = 303
_FOR_ANY_HOST = ("accept", "accept-encoding", "host")
_CANNOT_CONNECT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)


class NoResponse(HeadraceError):
    """The server could not be reached, or broke off."""


class NotConnected(NoResponse):
    """Nothing was sent."""


@contextmanager
def requesting(
    method: str,
    url: str,
    headers: Mapping[str, str],
    read_timeout: float = 300,
    body: str | None = None,
) -> Iterator[httpx.Response]:
    """The response, with its body still to be read."""
    timeout = httpx.Timeout(read_timeout, connect=min(read_timeout, _CONNECT_SECONDS))
    encoded = {name.encode(): _header(name, value) for name, value in headers.items()}
    try:
        with httpx.Client(timeout=timeout, verify=trusted_authorities()) as client:
            request = client.build_request(method, url, headers=encoded, content=body)
            with closing(_follow(client, request, headers)) as response:
                yield response
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
        raise BadValue(f"Cannot send a request to {url!r:.200}: {error}") from None
    except httpx.HTTPError as error:
        # After a redirect, it is another request that could not connect.
        is_unsent = isinstance(error, _CANNOT_CONNECT) and error.request is request
        message = f"No answer from {httpx.URL(url).host}. {type(error).__name__}: {error}"
        raise (NotConnected if is_unsent else NoResponse)(message) from None


def requesting_file(url: str, headers: Mapping[str, str]) -> AbstractContextManager[httpx.Response]:
    """Uncompressed, so that the body and its length are those of the file."""
    return requesting("GET", url, {"accept-encoding": "identity", **headers})


def time_in_header(response: httpx.Response, name: str) -> float | None:
    """In seconds since 1970, or None if the header holds no date."""
    try:
        date = parsedate_tz(response.headers.get(name, ""))
        return mktime_tz(date) if date else None
    except (ValueError, OverflowError):
        return None


def _header(name: str, value: str) -> bytes:
    if not value.strip().replace("\t", " ").isprintable():
        raise BadValue(f"The header {name!r} cannot hold a line break or a control character.")
    return value.strip().encode()


def _follow(client: httpx.Client, request: httpx.Request, own: Mapping[str, str]) -> httpx.Response:
    for _ in range(_REDIRECTS):
        response = client.send(request, stream=True)
        if (redirect := response.next_request) is None:
            return response
        is_same_site = _is_same_site(request.url, redirect.url)
        # After 301 or 302 a POST would become a GET, which succeeds with nothing done.
        if not (
            request.method in ("GET", "HEAD")
            or response.status_code == _SEE_OTHER
            or can_resend(response.status_code, request.url, redirect.url)
        ):
            return response
        response.close()
        for name in () if is_same_site else own:
            if name.lower() not in _FOR_ANY_HOST:
                redirect.headers.pop(name, None)
        request = redirect
    raise NoResponse(f"{request.url.host} redirected more than {_REDIRECTS} times.")


def can_resend(status: int, here: httpx.URL, there: httpx.URL) -> bool:
    """Whether a redirect keeps a request's method and body, and shows them to no other site."""
    return status in _KEEP_THE_METHOD and _is_same_site(here, there)


def _is_same_site(here: httpx.URL, there: httpx.URL) -> bool:
    """The same origin, or its upgrade to TLS."""
    before, after = (here.scheme, here.port), (there.scheme, there.port)
    is_upgrade = before == ("http", None) and after == ("https", None)
    return here.host == there.host and (before == after or is_upgrade)


def describe(response: httpx.Response) -> str:
    said = f"{response.url.host} answered {response.status_code} {response.reason_phrase}".strip()
    return f"{said}, to {response.headers['location']}" if response.next_request else said
