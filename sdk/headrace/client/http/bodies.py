"""What goes to and from the console's API, beside the documents of history."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta, Raw, Struct

from headrace_events.installation.tokens import Role
from headrace_model.limits import EVENT_DATA_BYTES, NAME_LENGTH

Item = TypeVar("Item")

Time = Annotated[
    str,
    Meta(
        description="A date or a time. One without an offset is in the workflow's time zone.",
        examples=["2026-03-01"],
    ),
]
_Label = Annotated[str, Meta(max_length=4 * NAME_LENGTH)]
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Page(Struct, Generic[Item]):
    """For the next page, pass `next` as the `cursor`. It is null on the last."""

    items: list[Item]
    next: str | None


class Problem(Struct):
    """Why a request was refused."""

    detail: str


class _Body(Struct, forbid_unknown_fields=True):
    pass


class ArrivedFile(_Body):
    """A file as runners can reach it: by an absolute path, or a URL."""

    path: Annotated[str, Meta(pattern=r"^(/|[\w+]+://)", max_length=4096)]
    size: _Count = 0
    modified_ns: _Count | None = None


class Start(_Body):
    params: dict[str, Any] = {}
    at: Time | None = None
    partition: str | None = None
    files: list[ArrivedFile] = []


class Started(Struct):
    """If no planner has acknowledged the run, it is stored, and shows once one runs."""

    id: str
    acknowledged: bool = True


class Backfill(_Body):
    start: Time
    end: Time
    params: dict[str, Any] = {}
    concurrency: int = 1
    outlets: bool = True
    include_succeeded: bool = False
    dry_run: bool = False


class Repair(_Body):
    params: dict[str, Any] = {}
    original_code: bool = False


class Rerun(_Body):
    task: _Label
    params: dict[str, Any] = {}
    downstream: bool = False
    original_code: bool = False


class Mark(_Body):
    task: _Label
    state: Literal["success", "skipped"]


class Approve(_Body):
    """`task` may be left out if only one approval waits."""

    task: _Label | None = None
    reject: bool = False
    comment: str | None = None


class Approved(Struct):
    task: str


class Discard(_Body, omit_defaults=True):
    """Pending events by id, or `all` of them. With `asset`, only its updates."""

    events: Annotated[list[_Label], Meta(max_length=200)] = []
    all: bool = False
    asset: _Label | None = None


class Discarded(Struct):
    events: int


class Update(_Body):
    """The fields of the asset-updates topic. A repeated `id` for that asset is ignored."""

    asset: str
    id: str | int | None = None
    partition: str | int | None = None
    data: Any = None


class Replay(_Body):
    value: Annotated[bytes, Meta(max_length=2 * EVENT_DATA_BYTES)] | None = None
    dismiss: bool = False


class Variable(_Body):
    value: Any


class Prune(_Body):
    older_than: Annotated[str, Meta(examples=["90d"])]
    dry_run: bool = False


class Explanation(Struct):
    text: str


class Source(_Body):
    """Where a project is from. `project` is its name if one was given, else `usual_name` is."""

    location: Annotated[str, Meta(min_length=1, max_length=4096)]
    usual_name: Annotated[str, Meta(min_length=1, max_length=255)]
    project: str | None = None
    commit: Annotated[str, Meta(max_length=64)] | None = None

    @property
    def name(self) -> str:
        return self.project or self.usual_name


class Submission(_Body):
    """A project as `headrace deploy` has loaded it: specs and a bundle, or else its errors."""

    source: Source
    workflows: list[Raw]
    bundle: bytes
    errors: list[str] = []
    warnings: list[str] = []
    dry_run: bool = False


class NewToken(_Body):
    name: str
    role: Role = "viewer"
    project: str | None = None


class TokenDocument(Struct):
    name: str
    role: str
    project: str | None
    created_at: datetime
    created_by: str


class IssuedToken(TokenDocument):
    """This is the only time that `token` is shown."""

    token: str


class Identity(Struct):
    name: str
    role: str
    project: str | None
