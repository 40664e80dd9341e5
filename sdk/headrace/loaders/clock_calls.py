"""Finds where a project's code reads the clock, or draws a random value, as it is loaded.

It reads the source, so it may be wrong either way. What it finds is only a reason to load the
project a second time, at another date, and to see whether the workflows come out the same.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from headrace.execution.importing import imported_names
from headrace.loaders.report import ChangingValue

_CLOCK = re.compile(
    r"(datetime|pendulum|arrow|pandas|django)\b.*\.(now|utcnow|today|yesterday|tomorrow)"
    r"|time\.(time|time_ns|strftime|localtime|gmtime|ctime|asctime)"
)
_CLOCK_NAME = re.compile(r"(.*\.)?(now|utcnow|today)")  # whatever it was imported from
_RANDOM = re.compile(r"uuid\.uuid[1467]|(numpy\.)?random\.(?!seed)\w+|secrets\.\w+|os\.urandom")
_MENTION = re.compile(rb"now|today|yesterday|tomorrow|time|uuid|random|secrets")
_BUILD_THE_GRAPH = {"workflow", "group"}
_RUN_LATER = {"task", "branch", "sensor", "operator"}

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def find_changing_values(files: Iterable[Path], root: Path) -> list[ChangingValue]:
    sources = {file: file.read_bytes() for file in files}
    if not any(map(_MENTION.search, sources.values())):
        return []
    functions: dict[str, list[tuple[Path, _Function]]] = defaultdict(list)
    imported: dict[Path, dict[str, str]] = {}
    to_read: list[tuple[Path, list[ast.stmt]]] = []
    for file, source in sources.items():
        to_read.append((file, (module := ast.parse(source)).body))
        imported[file] = dict(imported_names(module))
        for node in ast.walk(module):
            if isinstance(node, ast.ClassDef):
                methods = (each for each in node.body if isinstance(each, _Function))
                functions[node.name] += [(file, each) for each in methods if "init__" in each.name]
            elif isinstance(node, _Function):
                decorators = {_last_part(_dotted(each, {})) for each in node.decorator_list}
                if decorators & _BUILD_THE_GRAPH:
                    to_read.append((file, node.body))
                elif not decorators & _RUN_LATER:
                    functions[node.name].append((file, node))
    found, own = [], set(functions)
    for file, statements in to_read:  # which grows, by the functions that they call
        for call in _calls_in(statements):
            name = _dotted(call.func, imported[file])
            may_be_clock = _CLOCK_NAME.fullmatch(name) and _last_part(name) not in own
            if may_be_clock or _CLOCK.fullmatch(name) or _RANDOM.fullmatch(name):
                where = f"{file.relative_to(root)}:{call.lineno}"
                found.append(ChangingValue(where, name, bool(_RANDOM.fullmatch(name))))
            called = [_last_part(name)]
            if called[0] in _BUILD_THE_GRAPH:  # as in workflow(name=...)(body)
                called += [each.id for each in call.args if isinstance(each, ast.Name)]
            to_read += [(at, f.body) for each in called for at, f in functions.pop(each, ())]
    return list(dict.fromkeys(found))


def is_surely_the_clock(value: ChangingValue) -> bool:
    return bool(_CLOCK.fullmatch(value.call))


def _calls_in(nodes: Iterable[ast.AST]) -> Iterator[ast.Call]:
    """Those that are made when the statements run, and so not those in a function's body."""
    pending = list(nodes)
    for node in pending:
        if isinstance(node, ast.Call):
            yield node
        if isinstance(node, _Function | ast.Lambda):
            pending += [node.args, *getattr(node, "decorator_list", ())]
        elif not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
            pending += ast.iter_child_nodes(node)


def _dotted(node: ast.expr, imported: Mapping[str, str]) -> str:
    match node:
        case ast.Name(name):
            return imported.get(name, name)
        case ast.Attribute(owner, name):
            return f"{_dotted(owner, imported)}.{name}"
        case ast.Call(function):
            return _dotted(function, imported)
    return ""


def _last_part(name: str) -> str:
    return name.rpartition(".")[2]
