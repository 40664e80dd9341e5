"""What the requests and answers of the HTTP API have in common."""

from typing import Generic, TypeVar

from msgspec import Struct

Item = TypeVar("Item")


class Body(Struct, forbid_unknown_fields=True):
    pass


class Page(Struct, Generic[Item]):
    """For the next page, pass `next` as the `cursor`. It is null on the last."""

    items: list[Item]
    next: str | None


class Problem(Struct):
    """Why a request was refused."""

    detail: str


class RequestsRuns(Struct):
    """An answer that names new runs, which the console may not be able to show yet."""

    def unacknowledged_runs(self) -> list[str]:
        raise NotImplementedError
