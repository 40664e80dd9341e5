"""numpy's scalars and arrays: plain numbers and lists where those lose nothing."""

import base64
import math
from typing import Any, get_args, get_origin

import numpy

from headrace_model.values import ARRAY


def flatten(value: Any) -> Any:
    kind = value.dtype.kind
    if isinstance(value, numpy.generic):
        if kind in "biuU" or (kind == "f" and value.itemsize <= 8):
            return value.item()
    elif type(value) is not numpy.ndarray:
        raise TypeError("only a plain ndarray can be.")
    if kind in "OVT":
        raise TypeError(f"its dtype is {value.dtype}. Use its .tolist(), or a table.")
    items = value.tolist() if kind in "biU" or value.dtype == float else None
    is_json = value.ndim and items is not None and (kind != "f" or numpy.isfinite(value).all())
    if is_json and is_same(value, numpy.array(items)):
        return items
    # Text stays text, so that a secret in it is found.
    data = value.ravel().tolist() if kind == "U" else base64.b64encode(value.tobytes()).decode()
    shape = None if isinstance(value, numpy.generic) else list(value.shape)
    return {ARRAY: {"dtype": value.dtype.str, "shape": shape, "data": data}}


def rebuild(data: Any, annotation: Any) -> Any:
    cls = get_origin(annotation) or annotation
    if isinstance(data, dict):
        dtype, shape, content = (data[ARRAY][key] for key in ("dtype", "shape", "data"))
        if isinstance(content, list):
            flat = numpy.array(content, dtype)
        else:  # numpy refuses to make objects from bytes
            flat = numpy.frombuffer(bytearray(base64.b64decode(content)), dtype)
        return flat[0] if shape is None else flat.reshape(shape)
    if cls is numpy.ndarray:
        if not isinstance(data, list):
            raise TypeError(f"Expected an array, got `{type(data).__name__}`")
        return numpy.array(data, _dtype_in(annotation))
    scalar = cls(data) if _is_concrete(cls) else numpy.array(data)[()]
    is_near = isinstance(scalar, numpy.floating) and math.isclose(scalar, data, rel_tol=1e-3)
    if not isinstance(scalar, cls) or not (is_near or scalar.item() == data):
        raise TypeError(f"Expected a {cls.__name__}, got `{type(data).__name__}`")
    return scalar


def is_same(value: Any, back: Any) -> bool:
    if not (isinstance(value, numpy.ndarray) and isinstance(back, numpy.ndarray)):
        return False
    same_layout = (value.dtype, value.shape) == (back.dtype, back.shape)
    return same_layout and value.tobytes() == back.tobytes()


def _dtype_in(annotation: Any) -> Any:
    """That of `NDArray[numpy.float32]`."""
    dtypes = [scalar for each in get_args(annotation)[1:] for scalar in get_args(each)]
    return next(filter(_is_concrete, dtypes), None)


def _is_concrete(cls: Any) -> bool:
    return cls in numpy.sctypeDict.values()
