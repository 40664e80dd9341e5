"""The names that stored data and deployed code depend on, wherever their classes live."""

import pkgutil
from importlib import import_module

from msgspec import Struct, inspect

from headrace_events.processor.step import Table
from headrace_model.spec import Workflow

STORING = (
    *("headrace_model", "headrace_events", "headrace.sources"),
    *("headrace_trigger", "headrace_planner", "headrace_dispatcher", "headrace_notifier"),
)
DOCUMENTED = ("headrace", "headrace.airflow", "headrace.extending", "headrace.testing")


def stored_names():
    names = set(names_in(inspect.type_info(Workflow), "spec"))
    for value in module_values():
        if isinstance(value, Table):
            row = inspect.type_info(value.decode.__self__.type)
            names |= {f"table {value.prefix}", *names_in(row, f"table {value.prefix}")}
        elif is_tagged(value):
            struct = inspect.type_info(value)
            names |= {f"tag {struct.tag}", *fields_of(struct, f"tag {struct.tag}")}
    for module in DOCUMENTED:
        names |= {f"import {module}.{name}" for name in import_module(module).__all__}
    return names


def module_values():
    for package in map(import_module, STORING):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                yield from vars(import_module(module.name)).values()


def is_tagged(value):
    """Base classes are left out, as their own tags are never stored."""
    is_struct = isinstance(value, type) and issubclass(value, Struct)
    return is_struct and value.__struct_config__.tag and not value.__subclasses__()


def names_in(info, path, enclosing=()):
    match info:
        case inspect.StructType(tag=None) | inspect.NamedTupleType():
            if info.cls not in enclosing:
                yield from fields_of(info, path, (*enclosing, info.cls))
        case inspect.StructType():
            yield f"{path} = {info.tag}"
        case inspect.EnumType():
            yield from (f"{path} = {member.value}" for member in info.cls)
        case inspect.LiteralType():
            yield from (f"{path} = {value}" for value in info.values)
        case inspect.UnionType(types=parts) | inspect.TupleType(item_types=parts):
            for part in parts:
                yield from names_in(part, path, enclosing)
        case inspect.CollectionType(item_type=part) | inspect.DictType(value_type=part):
            yield from names_in(part, path, enclosing)


def fields_of(struct, path, enclosing=()):
    is_positional = getattr(struct, "array_like", True)
    for position, field in enumerate(struct.fields):
        # A position alone would not show that two fields have changed places.
        name = f"{position}:{field.encode_name}" if is_positional else field.encode_name
        yield f"{path} {name}"
        yield from names_in(field.type, f"{path} {name}", enclosing)


if __name__ == "__main__":
    print(*sorted(stored_names()), sep="\n")
