"""Finds, at load, the annotations that cannot fit each other."""

import dataclasses
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import PurePath

from headrace.values.flow import TaskTypes
from headrace.values.passing import lost_type, not_rebuilt
from headrace.values.shapes import (
    EACH,
    SEQUENCES,
    TABLE_TYPES,
    TEXT_TYPES,
    Shape,
    describe,
    field_names,
    fields_of,
    library_type,
)
from headrace_model.errors import DefinitionError


def misfits(tasks: Iterable[TaskTypes]) -> Iterator[DefinitionError]:
    """Warnings, as an annotation may be wrong while the data is right."""
    for task in tasks:
        where = node.where if (node := task.flow.nodes.get(task.node)) else None
        for given, taking in task.meetings():
            is_literal = given.source and given.source.node is None
            if is_literal and not taking.sees_giver and (lost := lost_type(given, taking.wanted)):
                raise DefinitionError(f"The list to map over {not_rebuilt(lost, taking)}", where)
        for taking in task.takings(None):
            if not taking.sees_giver and (
                lost := lost_type(task.gives.at(*taking.path), taking.wanted)
            ):
                what = f"The result of {task.node.removesuffix('[]')!r}"
                yield DefinitionError(f"{what} {not_rebuilt(lost, taking)}", where)
        for name, wanted, given, _ in task.arguments.values():
            if not all(can_fit(each, wanted) for each in given.choices or [given]):
                giver = given.source and given.source.node
                origin = f" by {giver.removesuffix('[]')!r}" if giver else ""
                yield DefinitionError(
                    f"The parameter {name!r} of {task.node.removesuffix('[]')!r} is annotated "
                    f"{describe(wanted)}, but is given {describe(given)}{origin}. Correct one of "
                    "the two annotations.",
                    where,
                )


def can_fit(given: Shape, wanted: Shape, depth: int = 6) -> bool:
    """False only if no value of the one could be rebuilt as the other."""
    if given == wanted or not depth:
        return True
    if given.kind == "union":
        return any(can_fit(each, wanted, depth) for each in given.inner)
    if wanted.kind == "union":
        return any(can_fit(given, each, depth) for each in wanted.inner)
    form, wanted_form = _form(given), _form(wanted)
    if form is None or wanted_form is None:
        return True
    if form != wanted_form:
        return form == "number" and wanted.cls is Decimal
    if form == "text" and given.kind == wanted.kind == "typed":
        pair = given.cls, wanted.cls
        if any(issubclass(each, Enum | PurePath) for each in pair):
            return True
        return wanted.cls in given.cls.__mro__ or not any(issubclass(it, date) for it in pair)
    if form not in ("list", "object"):
        return True
    steps = _steps(given)
    if given.kind == "typed" and not _required(wanted) <= set(steps):
        return False
    return all(
        can_fit(given.inside(step), wanted.inside(step), depth - 1)
        for step in steps or _steps(wanted) or [EACH]
    )


def _steps(shape: Shape) -> list[str | int | None]:
    return list(fields_of(shape.cls) if shape.kind == "typed" else shape.parts)


def _required(shape: Shape) -> set[str]:
    if library_type(shape.cls) == "pydantic.BaseModel":
        fields = shape.cls.model_fields.items()
        return {each.alias or name for name, each in fields if each.is_required()}
    if shape.kind != "typed" or not dataclasses.is_dataclass(shape.cls):
        return set()
    return {
        each.name
        for each in dataclasses.fields(shape.cls)
        if each.init and each.default is each.default_factory is dataclasses.MISSING
    }


def _form(shape: Shape) -> str | None:
    """What it is in JSON, if that is known."""
    if shape.kind in SEQUENCES or shape.kind == "dict":
        return "object" if shape.kind == "dict" else "list"
    cls = shape.cls
    if cls is None or cls is type(None):  # which any parameter may get, from a skipped task
        return None
    if (library := library_type(cls)) in TABLE_TYPES:
        return "table"
    if issubclass(cls, (str, *TEXT_TYPES)):
        return "text"
    if issubclass(cls, int | float):
        return "number"
    if (library or "").startswith("numpy") or not field_names(cls) or "root" in fields_of(cls):
        return None
    return "list" if 0 in fields_of(cls) else "object"
