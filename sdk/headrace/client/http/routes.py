"""A verb as an operation of the HTTP API. The HTTP back end and the console both read this."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Generic, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct

from headrace_events.installation.tokens import Role

Item = TypeVar("Item")

REQUIRED: Any = inspect.Parameter.empty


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


def _unchanged(value: Any) -> Any:
    return value


@dataclass(frozen=True, eq=False)
class Sent:
    """How an argument is sent, where that differs from its Python type. Put it in `Annotated`."""

    type: Any
    encode: Callable[[Any], Any] = _unchanged  # in the client
    decode: Callable[[Any], Any] = _unchanged  # in the console
    default: Any = REQUIRED  # if it is not the parameter's own
    query: str | None = None  # the query parameter that it is sent as


@dataclass(frozen=True)
class Route:
    """Arguments that the path does not name go in the query of a GET, or else in a JSON body."""

    function: Callable[..., Awaitable[Any]]
    method: str
    path: str
    role: Role
    all_projects: bool  # a token that is limited to one project is refused
    operation: str  # its id in OpenAPI
    body_name: str | None  # in OpenAPI, if the operation's name will not do
    answer: type | None  # a struct whose first field holds the verb's result
    # The list is sent in pages. A verb that takes `limit` and `before` cuts them itself.
    paged: bool

    @cached_property
    def signature(self) -> inspect.Signature:
        signature = inspect.signature(self.function)
        return signature.replace(parameters=list(signature.parameters.values())[1:])

    def arguments(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    @property
    def is_paged_by_id(self) -> bool:
        return self.paged and "before" in self.signature.parameters

    @cached_property
    def fields(self) -> dict[str, Sent]:
        """By parameter, without those for paging."""
        fields = {}
        for name, parameter in self.signature.parameters.items():
            extras = (
                get_args(parameter.annotation)
                if get_origin(parameter.annotation) is Annotated
                else ()
            )
            sent = next((it for it in extras if isinstance(it, Sent)), Sent(parameter.annotation))
            if sent.default is REQUIRED:
                sent = replace(sent, default=parameter.default)
            if self.method == "GET" and not self.is_in_path(name):
                sent = replace(sent, query=sent.query or name)
            if not (self.is_paged_by_id and name in ("limit", "before")):
                fields[name] = sent
        return fields

    def is_in_path(self, name: str) -> bool:
        return f"{{{name}}}" in self.path

    @cached_property
    def body_fields(self) -> dict[str, Sent]:
        fields = self.fields.items()
        return {name: it for name, it in fields if not (it.query or self.is_in_path(name))}

    @cached_property
    def whole_body(self) -> str | None:
        """The parameter that is itself a Body, if there is one."""
        classes = (
            (name, it.type) for name, it in self.body_fields.items() if inspect.isclass(it.type)
        )
        return next((name for name, each in classes if issubclass(each, Body)), None)

    @cached_property
    def body_type(self) -> type[Body] | None:
        if self.whole_body:
            whole: type[Body] = self.fields[self.whole_body].type
            return whole
        fields: list[Any] = [
            (name, it.type) if it.default is REQUIRED else (name, it.type, it.default)
            for name, it in self.body_fields.items()
        ]
        name = self.body_name or self.operation.title().replace("_", "")
        made: Any = msgspec.defstruct(name, fields, bases=(Body,), kw_only=True)
        return made if fields else None

    @cached_property
    def answer_type(self) -> Any:
        result = self.signature.return_annotation
        return Page[get_args(result)[0]] if self.paged else self.answer or result  # type: ignore[misc]


def as_list(texts: Iterable[str] | None) -> list[str]:
    """For an argument that takes several texts, where a lone one must not count as its letters."""
    return [texts] if isinstance(texts, str) else list(texts or ())
