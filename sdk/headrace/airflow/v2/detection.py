"""Which version of Airflow a file is written for, read from its source. This needs no Airflow."""

import ast
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from headrace.airflow.v2 import spellings
from headrace.airflow.v2.spellings import CONTEXT_KEYS, SQL_OPERATORS
from headrace.execution.importing import imported_names, module_in

_ANY_CALL = ("provide_context", "task_concurrency")
_OLD_RULES = ("none_failed_or_skipped", "NONE_FAILED_OR_SKIPPED")
_CONTEXTS = re.compile(r"(?i)\w*(context|ctx|kwargs|kw)\w*(\(\))?")
_RUNS = re.compile(r".*\b(ti|task_instance|dag_run)\W*")
# A key in a Jinja tag, unless it is quoted or an attribute of anything but a task or a run.
_IN_TEMPLATE = re.compile(
    r"\{[{%][^{}]*?(?:(?<![\w.'\"])|\bti\.|\btask_instance\.|\bdag_run\.)"
    rf"({'|'.join(CONTEXT_KEYS)})\b(?!\s*=[^=])"
)
_TEMPLATE_FILE = re.compile(r"[\w./-]{1,200}\.(sql|hql|sh|bash)")


class Dialect(NamedTuple):
    version: int
    reason: str
    is_guess: bool = False  # from the other files


class _Source(NamedTuple):
    shown: Dialect | None
    helpers: list[Path]  # the project's modules that it imports


class Dialects:
    """`setting` is the version of the files that do not show theirs."""

    def __init__(self, root: Path, dag_files: Collection[Path], setting: int | None) -> None:
        self._root = root
        self._dag_files = dag_files
        self._setting = setting
        self._sources: dict[Path, _Source] = {}

    def of(self, file: Path) -> Dialect:
        return self.shown_by(file) or self._default

    def shown_by(self, file: Path) -> Dialect | None:
        """By the file itself, or else by the modules that it imports, nearest first."""
        if own := self._source(file).shown:
            return own
        found = [
            Dialect(shown.version, f"it imports {each}, where {shown.reason}")
            for each in self.imported_by(file)
            if (shown := self._source(each).shown)
        ]
        return min(found, key=lambda each: each.version, default=None)

    def imported_by(self, file: Path) -> list[Path]:
        """The file and the project's modules that it imports, at any depth."""
        files, seen = [file], {file}
        for each in files:
            files += [helper for helper in self._source(each).helpers if helper not in seen]
            seen.update(self._source(each).helpers)
        return files

    @cached_property
    def _default(self) -> Dialect:
        if self._setting:
            return Dialect(self._setting, "the setting airflow_version says so")
        # One Airflow ran the whole folder, and only Airflow 2 could have run that file.
        for file in sorted(self._dag_files):
            if (shown := self.shown_by(file)) and shown.version == 2:
                return Dialect(2, f"{file} is Airflow 2 and airflow_version is not set", True)
        return Dialect(3, "nothing shows Airflow 2 and airflow_version is not set")

    def _source(self, file: Path) -> _Source:
        if file not in self._sources:
            self._sources[file] = _Source(None, [])
            with suppress(OSError, SyntaxError, ValueError):  # the import reports it
                tree = ast.parse((self._root / file).read_bytes())
                helpers = list(dict.fromkeys(self._helpers(file, tree)))
                self._sources[file] = _Source(self._shown_in(tree), helpers)
        return self._sources[file]

    def _shown_in(self, tree: ast.AST) -> Dialect | None:
        imported = [name for _, name in _required_imports(tree)]
        if argument := next(_old_dag_arguments(tree), None):
            return Dialect(2, f"a DAG is given {argument}")
        # Airflow 2 has no SDK, but its last versions can have the standard provider.
        if any(f"{name}.".startswith("airflow.sdk.") for name in imported):
            return Dialect(3, "airflow.sdk is imported")
        reasons = (*_old_imports(imported), *_old_uses(tree), *self._old_templates(tree))
        if reasons:
            return Dialect(2, reasons[0])
        if any(name.startswith("airflow.providers.standard.") for name in imported):
            return Dialect(3, "airflow.providers.standard is imported")
        return None

    def _old_templates(self, tree: ast.AST) -> Iterator[str]:
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(text := node.value, str):
                if found := _IN_TEMPLATE.search(text):
                    yield f"a template uses {found[1]}"
                for template in self._templates_named(text):
                    if found := _IN_TEMPLATE.search(template.read_text(errors="replace")):
                        yield f"{template.relative_to(self._root)} uses {found[1]}"

    def _templates_named(self, text: str) -> list[Path]:
        """In any folder near the top, as template_searchpath is known only once the file runs."""
        if not _TEMPLATE_FILE.fullmatch(text):
            return []
        return [file for each in self._folders if (file := each / text.lstrip("./")).is_file()]

    @cached_property
    def _folders(self) -> list[Path]:
        near_top = (each for depth in (1, 2, 3) for each in self._root.glob("[!._]*/" * depth))
        beside_dags = (self._root / file.parent for file in self._dag_files)
        return sorted({self._root, *near_top, *beside_dags})

    def _helpers(self, file: Path, tree: ast.AST) -> Iterator[Path]:
        above = [self._root / folder for folder in file.parents]
        usual = [*above, *(folder / "plugins" for folder in above)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level = getattr(node, "level", 0)
                package = (getattr(node, "module", None) or "").split(".")
                for folder in above[level - 1 : level] if level else usual:
                    for alias in node.names:
                        parts = [*filter(None, package), *alias.name.split(".")]
                        yield from (it.relative_to(self._root) for it in _modules(folder, parts))


def _modules(folder: Path, parts: list[str]) -> Iterator[Path]:
    """The files that importing this dotted name from this folder would run."""
    for part in parts:
        if not (found := module_in(folder, part)) and not (folder / part).is_dir():
            return
        if found and found.is_file():
            yield found
        folder /= part


def _required_imports(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Without those of code that is written for both versions."""
    is_guarded = isinstance(node, ast.Try) and any(
        isinstance(each, ast.Import | ast.ImportFrom)
        for handler in node.handlers
        for each in handler.body
    )
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from imported_names(node)
    elif not is_guarded and not isinstance(node, ast.If | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _required_imports(child)


def _old_dag_arguments(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _last_name(node.func) in ("DAG", "dag"):
            yield from (it.arg for it in node.keywords if it.arg in spellings.DAG_ARGUMENTS)


def _old_imports(imported: list[str]) -> list[str]:
    """Those with a new name come first, as they say the most."""
    reasons = {}
    for dotted in imported:
        name, newest = dotted.rpartition(".")[2], spellings.newest_name(dotted)
        new_name = "SQLExecuteQueryOperator" if name in SQL_OPERATORS else newest.rpartition(".")[2]
        if newest != dotted and new_name != name:
            reasons[f"{name} is imported (in Airflow 3, use {new_name})"] = 0
        elif newest != dotted or _is_removed_module(dotted):
            reasons[f"{dotted} is imported"] = 1
    return sorted(reasons, key=reasons.__getitem__)


def _is_removed_module(dotted: str) -> bool:
    return dotted in spellings.forwarded_modules() or dotted.startswith("airflow.contrib")


def _old_uses(tree: ast.AST) -> Iterator[str]:
    passed = passed_names(tree)
    for node in ast.walk(tree):
        match node:
            case ast.keyword(name) if name in _ANY_CALL:
                yield f"a task is given {name}"
            case ast.Attribute(_, name) | ast.Constant(name) if name in ("days_ago", *_OLD_RULES):
                yield f"{name} is used"
            case ast.Attribute(owner, "execution_date") if _RUNS.fullmatch(ast.unparse(owner)):
                yield "execution_date is used"
            case ast.Call(function, _, keywords) if _last_name(function) == "TriggerDagRunOperator":
                if any(each.arg == "execution_date" for each in keywords):
                    yield "TriggerDagRunOperator is given execution_date"
        if (key := context_key_read_by(node)) and key not in passed:
            yield f"{key} is read from the context"
    yield from (f"a task takes {name}" for name in _context_parameters(tree) if name not in passed)


def _context_parameters(tree: ast.AST) -> Iterator[str]:
    """The old keys that a task's function takes, and that its call is not seen to give."""
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    given = [(each.arg, each.value, call) for call in calls for each in call.keywords]
    callables = {
        _last_name(value)
        for name, value, call in given
        if name == "python_callable" and not any(it.arg == "op_args" for it in call.keywords)
    }
    called_with_arguments = {_last_name(call.func) for call in calls if call.args}
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.name not in called_with_arguments:
            decorators = map(ast.unparse, node.decorator_list)
            if node.name in callables or any(re.match(r"(\w+\.)?task\b", it) for it in decorators):
                parameters = (*node.args.args, *node.args.kwonlyargs)
                yield from (each.arg for each in parameters if each.arg in CONTEXT_KEYS)


def context_key_read_by(node: ast.AST) -> str | None:
    """The old key, if this is such as `context["execution_date"]` or `kwargs.get("next_ds")`."""
    match node:
        case ast.Subscript(owner, ast.Constant(str(key))) | ast.Call(
            ast.Attribute(owner, "get"), [ast.Constant(str(key))]
        ) if key in CONTEXT_KEYS and _CONTEXTS.fullmatch(ast.unparse(owner)):
            return key
    return None


def passed_names(tree: ast.AST) -> set[object]:
    """Projects that moved to Airflow 3 often pass execution_date themselves, as in op_kwargs."""
    nodes = list(ast.walk(tree))
    items = [
        *(
            (getattr(key, "value", None), value)
            for node in nodes
            if isinstance(node, ast.Dict)
            for key, value in zip(node.keys, node.values, strict=True)
        ),
        *((node.arg, node.value) for node in nodes if isinstance(node, ast.keyword)),
    ]
    return {name for name, value in items if not any(map(context_key_read_by, ast.walk(value)))}


def _last_name(node: ast.AST) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)
