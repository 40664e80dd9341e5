"""Finds what other packages add to Headrace through entry points."""

from importlib import import_module
from typing import Any

from headrace_model.errors import DefinitionError


def load_plugin(name: str, built_in: dict[str, str], group: str, what: str, *, needs: str) -> Any:
    """A built-in module, or else an entry point, which must have the function that it `needs`."""
    if name in built_in:
        return import_module(built_in[name])
    from importlib.metadata import entry_points

    found = {each.value: each for each in entry_points(group=group, name=name)}
    if not found:
        raise DefinitionError(
            f"The {what} {name!r} is not known here. Install the package that has it among its "
            f"{group!r} entry points, or upgrade Headrace if it is one of Headrace's own."
        )
    if len(found) > 1:
        raise DefinitionError(
            f"Several packages add the {what} {name!r}: {', '.join(sorted(found))}. Keep one."
        )
    ((place, entry_point),) = found.items()
    try:
        plugin = entry_point.load()
    except Exception as error:
        raise DefinitionError(
            f"The {what} {name!r} cannot be imported from {place}: {type(error).__name__}: {error}"
        ) from None
    if not callable(getattr(plugin, needs, None)):
        raise DefinitionError(f"The {what} {name!r}, at {place}, has no function {needs!r}.")
    return plugin
