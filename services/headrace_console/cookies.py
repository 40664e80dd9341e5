"""The names and flags of the console's cookies."""

from fastapi import Request, Response

SECONDS = 30 * 24 * 3600


def name(request: Request) -> str:
    """A browser gives a host's cookies to all its ports, and two consoles may share a host."""
    port = request.headers["host"].rpartition(":")[2]
    return f"headrace_{port}" if port.isdigit() else "headrace"


def name_for_project(request: Request) -> str:
    return f"{name(request)}_project"


def is_behind_tls(request: Request) -> bool:
    """In a chain of proxies, the first is the one that the browser reached."""
    return request.headers.get("x-forwarded-proto", "").split(",")[0].strip().lower() == "https"


def put(response: Response, name: str, value: str, seconds: int, *, is_secure: bool) -> None:
    response.set_cookie(name, value, seconds, secure=is_secure, httponly=True, samesite="lax")
