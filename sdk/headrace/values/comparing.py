"""Finds where a rebuilt value differs from the one that was given."""

from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

from headrace.values.flattening import Place, Unfit
from headrace.values.shapes import TABLE_TYPES, field_names, library_type
from headrace_model.zoned_times import zone_name


def require_same(value: Any, back: Any, place: Place = ()) -> None:
    """A tuple may come back as a list, and a kind of text or number as the plain one."""
    if value is back:
        return
    cls = type(value)
    if issubclass(cls, list | tuple) and isinstance(back, list | tuple) and len(value) == len(back):
        for index, pair in enumerate(zip(value, back, strict=True)):
            require_same(*pair, (*place, index))
    elif issubclass(cls, dict) and isinstance(back, dict) and len(value) == len(back):
        for (key, each), (key_back, each_back) in zip(value.items(), back.items(), strict=True):
            if not _is_same(key, key_back):
                raise Unfit(place, f"has the key {key!r:.40}, which would be {key_back!r:.40}.")
            require_same(each, each_back, (*place, key))
    elif cls is type(back) and not issubclass(cls, Enum) and (names := field_names(cls)):
        extra = ("__pydantic_extra__", "__pydantic_private__")
        for name in (*names, *extra):
            require_same(getattr(value, name, None), getattr(back, name, None), (*place, name))
    elif not _is_same(value, back):
        if _loses_zone(value, back):
            raise Unfit(
                place,
                f"is a {cls.__name__} that would lose its time zone. Give it a fixed offset, as "
                "a datetime's .astimezone(UTC) does.",
            )
        if cls is type(back):  # the values are left out, as they may be secret
            raise Unfit(place, f"is a {cls.__name__} that would come back changed.")
        raise Unfit(place, f"is of type {cls.__name__}, but would be a {type(back).__name__}.")


def _is_same(value: Any, back: Any) -> bool:
    libraries = library_type(type(value)), library_type(type(back))
    if "numpy.ndarray" in libraries:
        from headrace.values import numpy_values

        return numpy_values.is_same(value, back)
    if any(each in TABLE_TYPES for each in libraries):
        return False
    if isinstance(value, datetime | time):
        is_same = isinstance(back, datetime | time) and value.isoformat() == back.isoformat()
        return is_same and not _loses_zone(value, back)
    if isinstance(value, Decimal):
        return isinstance(back, Decimal) and str(value) == str(back)
    if field_names(type(value)) == ():
        return type(value) is type(back)
    return bool(value == back) or (libraries[0] == libraries[1] == "numpy.generic" and back != back)


def _loses_zone(value: Any, back: Any) -> bool:
    """Only a zone whose offset changes has anything to lose."""
    if not (isinstance(value, datetime | time) and isinstance(back, datetime | time)):
        return False
    if value.tzinfo is None or value.tzinfo.utcoffset(None) is not None:
        return False
    return zone_name(back) is None or zone_name(back) != zone_name(value)
