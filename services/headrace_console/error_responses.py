"""Every refusal as a status and one sentence."""

from collections.abc import Mapping

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from headrace_console.wording import refusal_for_a_page
from headrace_model.errors import Forbidden, HeadraceError, NotFound, UsageError

_STATUSES = ((NotFound, 404), (Forbidden, 403), (UsageError, 400), (HeadraceError, 503))


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)


def status_of(error: HeadraceError) -> int:
    return next(status for kind, status in _STATUSES if isinstance(error, kind))


def describe_invalid(error: RequestValidationError) -> str:
    return " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in error.errors())


async def to_response(request: Request, error: Exception) -> Response:
    match error:
        case HeadraceError():
            is_from_a_page = "origin" in request.headers
            detail = refusal_for_a_page(str(error)) if is_from_a_page else str(error)
            return problem(status_of(error), detail)
        case HTTPException():
            return problem(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return problem(400, describe_invalid(error))
    raise error


HANDLED = (HeadraceError, HTTPException, RequestValidationError)
