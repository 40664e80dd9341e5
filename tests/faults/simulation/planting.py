"""Plants a fault in the product's code for one test."""

import inspect
import textwrap


def plant(monkeypatch, function, old, new):
    source, mutated = textwrap.dedent(inspect.getsource(function)), {}
    assert source.count(old) == 1
    exec(source.replace(old, new), function.__globals__, mutated)
    monkeypatch.setattr(function, "__code__", mutated[function.__name__].__code__)
