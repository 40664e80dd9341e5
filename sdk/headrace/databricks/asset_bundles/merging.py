"""Merges a bundle's included files into one tree, and then its target over that."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from headrace.databricks.parsing.documents import Value, read_document
from headrace.databricks.parsing.fields import Diagnostics
from headrace.databricks.parsing.unsupported_fields import UNUSED, WORKSPACE
from headrace_model.errors import DefinitionError, suggest

# These lists merge item by item. Others are joined.
_KEYS_OF_LISTS = {
    "tasks": "task_key",
    "job_clusters": "job_cluster_key",
    "parameters": "name",
    "environments": "environment_key",
}
_USED_KEYS = (
    "bundle",
    "include",
    "variables",
    "targets",
    "resources",
    "presets",
    "sync",
    "mode",
    "default",
)
_OTHER_RESOURCES = "Only jobs are loaded, so these resources are unused: {}."


class AssetBundle(NamedTuple):
    tree: Value
    target: str | None
    overrides: dict[str, Value]  # of variables, from the file that the Databricks CLI reads


def assemble(
    root: Path, documents: list[Value], target: str | None, diagnostics: Diagnostics
) -> AssetBundle:
    """`documents` start with the main one. Raises DefinitionError."""
    tree = documents[0]
    for document in documents[1:]:
        for key, job in document.at("resources", "jobs").entries.items():
            if first := tree.at("resources", "jobs").entries.get(key):
                diagnostics.error(f"The job {key!r} is also defined at {first.where}.", job.where)
        tree = merged(tree, document)
    if (older := tree.at("environments")).entries:
        raise DefinitionError(
            "`environments` is the former name of `targets`. Rename it.", older.where
        )
    for value in (tree.at(key) for key in ("include", "targets", "variables")):
        if value.conflict:
            raise DefinitionError(value.conflict, value.where)
    overrides: dict[str, Value] = {}
    if target := _choose_target(tree.at("targets"), target):
        tree = merged(tree, _with_variables_in_long_form(tree.at("targets", target)))
        file = overrides_file(documents[0].file, target)
        overrides = read_document(root, file).entries if (root / file).is_file() else {}
    name = tree._replace(data=target or "default")
    named = tree._replace(data={"target": name, "environment": name})
    tree = merged(tree, tree._replace(data={"bundle": named}))
    _report_unused(tree, diagnostics)
    return AssetBundle(tree, target, overrides)


def overrides_file(main: str, target: str) -> str:
    return str(Path(main).parent / ".databricks" / "bundle" / target / "variable-overrides.json")


def included_files(root: Path, main: Value, diagnostics: Diagnostics) -> Iterator[str]:
    include, folder = main.at("include"), Path(main.file).parent
    if include.data is not None and not isinstance(include.data, list):
        diagnostics.error("include must be a list, with a dash before each item.", include.where)
    for entry in include.items:
        pattern = entry.data if isinstance(entry.data, str) else ""
        found = sorted(glob.glob(pattern, root_dir=root / folder, recursive=True))
        if not found and entry.data is not None and not glob.has_magic(pattern):
            diagnostics.error(f"There is no file {pattern!r} to include.", entry.where)
        for name in found:
            if (root / folder / name).is_file():
                yield os.path.relpath(root / folder / name, root)


def merged(base: Value, over: Value, name: str = "") -> Value:
    if isinstance(base.data, dict) and isinstance(over.data, dict):
        own = base.data
        both = {k: merged(own[k], v, k) if k in own else v for k, v in over.data.items()}
        return base._replace(data=own | both, conflict=base.conflict or over.conflict)
    if isinstance(base.data, list) and isinstance(over.data, list):
        key, items = _KEYS_OF_LISTS.get(name, ""), list(base.data)
        ids = (item.at(key).data for item in items)
        positions = {id: index for index, id in enumerate(ids) if isinstance(id, str)}
        for item in over.data:
            if isinstance(id := item.at(key).data, str) and id in positions:
                items[positions[id]] = merged(items[positions[id]], item)
            else:
                items.append(item)
        return base._replace(data=items, conflict=base.conflict or over.conflict)
    return base if over.data is None else over


def _choose_target(targets: Value, asked: str | None) -> str | None:
    known = targets.entries
    if not known or asked in known:
        return asked
    if asked:
        raise DefinitionError(
            f"There is no target {asked!r}. {suggest(asked, known)}", targets.where
        )
    defaults = [name for name, each in known.items() if each.at("default").data == "true"]
    if len(choices := defaults or list(known)) > 1:
        problem = f"Say which target with --target, or make one the default: {', '.join(choices)}."
        raise DefinitionError(problem, targets.where)
    return choices[0]


def _with_variables_in_long_form(target: Value) -> Value:
    """A target may give just a variable's value, which replaces the default whole."""
    variables = {}
    for name, given in target.at("variables").entries.items():
        is_long_form = given.entries and given.entries.keys() <= {"default", "type", "description"}
        value = given.at("default") if is_long_form else given
        is_lookup = "lookup" in given.entries
        variables[name] = given if is_lookup else given._replace(data={"value": value})
    return target._replace(data=target.entries | {"variables": target._replace(data=variables)})


def _report_unused(tree: Value, diagnostics: Diagnostics) -> None:
    for value in (tree.at("python"), tree.at("experimental", "python")):
        if value.data is not None:
            problem = "Jobs that Python code defines or changes cannot be loaded."
            fix = "Load the output of `databricks bundle validate --output json` instead."
            diagnostics.error(f"{problem} {fix}", value.where)
    for key, value in tree.entries.items():
        if value.data and key not in _USED_KEYS:
            diagnostics.warn(UNUSED.get(key, WORKSPACE), key, value.where)
    for kind, resources in tree.at("resources").entries.items():
        if resources.data and kind != "jobs":
            diagnostics.warn(_OTHER_RESOURCES, kind, resources.where)
