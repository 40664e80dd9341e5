"""Notices when two imports of a DAG hand out the same callables or arguments in another order.

A loop over a set of objects does that: `load__1` gets one table in this worker and another in the
next, so one is loaded twice and one never. Arguments may also differ for good reasons, such as the
clock or a variable. So this looks only for the same values in other places, among the tasks that
one line makes and among the items of a list that is expanded over.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from airflow.sdk import DAG, TaskGroup, XComArg

from headrace.airflow.internals import PARAMS_CLASS, group_of
from headrace.airflow.load.importing import SourceLocations
from headrace.airflow.load.task_graph import lists_of, name_of
from headrace.airflow.secret_detection import may_hold_secret
from headrace.authoring.fingerprints import attributes_of
from headrace_model.names import derive_id

# For one task. Each key is a digest of all tasks' values in a field, and its value a digest of
# this task's. Specs store them under "shares".
OrderDigests = dict[str, str]

_PRINTABLE = (str, bytes, int, float, type(None), Enum, PurePath, date, time, timedelta, Decimal)
_GRAPH = ("task_id", "upstream_task_ids", "downstream_task_ids", "task_group", "dag")
# As datetime.now() prints it. It differs in each import, and would change the stored spec.
_CLOCK_READING = re.compile(r"\d\d:\d\d:\d\d\.\d{6}")
_MOST_FIELDS = 500
_DIGITS = 10


class _Field(NamedTuple):
    """A field, such as op_kwargs["table"], and what each task or item has there."""

    path: tuple[str, ...]
    values: list[tuple[str, Any]]  # each with the id of its task or mapped group


def order_digests(
    dag: Any, locations: SourceLocations, *, to_store: bool = False
) -> dict[str, OrderDigests]:
    """By task. `to_store` leaves out secrets, as a digest would let someone test a guess."""
    digests: dict[str, OrderDigests] = defaultdict(dict)
    for path, values in (
        each for top in _compared_fields(dag, locations) for each in _nested_fields(top)
    ):
        texts = [_text(value).replace(str(locations.root), "") for _, value in values]
        if len(set(texts)) < 2 or (to_store and may_hold_secret(dict.fromkeys(path, texts))):
            continue
        of_field, own = derive_id(*path, *sorted(texts))[:_DIGITS], defaultdict(list)
        for (owner, _), text in zip(values, texts, strict=True):
            own[owner].append(text)
        for owner, its_texts in own.items():
            digests[owner][of_field] = derive_id(of_field, *its_texts)[:_DIGITS]
    return {
        name_of(task): digests[name_of(task)] | (digests[group.group_id] if group else {})
        for task in dag.tasks
        for group in [group_of(task)]
    }


def is_reordered(deployed: OrderDigests, found: OrderDigests) -> bool:
    return any(found.get(of_field, own) != own for of_field, own in deployed.items())


def _compared_fields(dag: Any, locations: SourceLocations) -> Iterator[_Field]:
    by_line, mapped = defaultdict(list), {}
    for task in dag.tasks:
        fields = {k: v for k, v in attributes_of(task).items() if k not in _GRAPH and k[0] != "_"}
        by_line[locations.where(task)].append((name_of(task), fields))
        if task.is_mapped:
            mapped[name_of(task)] = task
        if group := group_of(task):
            mapped[group.group_id] = group
    yield from (_Field((), tasks) for tasks in by_line.values())
    for name, each in mapped.items():
        for number, items in enumerate(lists_of(each)):
            if not isinstance(items, XComArg):
                listed = items.items() if isinstance(items, Mapping) else items
                yield _Field((f"list {number}",), [(name, item) for item in listed])


def _nested_fields(top: _Field) -> Iterator[_Field]:
    """It and the fields below it, nearest first, but none that hold one shared object."""
    pending = deque([top])
    for _ in range(_MOST_FIELDS):
        if not pending:
            return
        yield (field := pending.popleft())
        parts = [(owner, _parts(value)) for owner, value in field.values]
        for name in sorted(set[str]().union(*(each for _, each in parts))):
            if len({id(each[name]) for _, each in parts if name in each}) > 1:
                values = [(owner, each[name]) for owner, each in parts if name in each]
                pending.append(_Field((*field.path, name), values))


def _text(value: Any) -> str:
    """Text that identifies it in any process, leaving out its parts."""
    kind = type(value)  # isinstance would evaluate a lazy proxy
    if issubclass(kind, _PRINTABLE) and not issubclass(kind, datetime):  # often the import's time
        return _CLOCK_READING.sub("", repr(value))
    if kind is FunctionType:
        code = value.__code__
        return str(
            [code.co_qualname, code.co_firstlineno, *map(_text, code.co_consts), code.co_names]
        )
    if issubclass(kind, type | ModuleType):
        return str(value.__name__)
    if issubclass(kind, dict | set | frozenset):
        return " ".join(sorted(map(_text, value)))
    return kind.__name__


def _parts(value: Any) -> dict[str, Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return {key if type(key) is str else _text(key): each for key, each in value.items()}
    if issubclass(kind, list | tuple):
        return {str(index): each for index, each in enumerate(value)}
    if kind is FunctionType:
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        return cells | {"=": value.__defaults__, "*=": value.__kwdefaults__}
    if kind is MethodType:
        return {"self": value.__self__, "function": value.__func__}
    if kind is partial:
        return {"function": value.func, "args": value.args, "keywords": value.keywords}
    if kind is CellType:
        with suppress(ValueError):  # it is empty
            return {"": value.cell_contents}
    if kind.__name__ == PARAMS_CLASS:
        return {name: value.get_param(name).value for name in value}
    if issubclass(kind, (*_PRINTABLE, type, ModuleType, DAG, TaskGroup)):
        return {}
    if hasattr(kind, "task_type"):  # another task, which is checked by itself
        return {}
    return attributes_of(value)
