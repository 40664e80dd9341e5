"""A bundle's `${...}` substitutions.

They are made as each field is read, so a variable that only a cluster needs may stay unset.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath

from headrace.databricks.asset_bundles.git_details import GIT_COMMANDS
from headrace.databricks.parsing.documents import MAX_DEPTH, Value
from headrace.databricks.parsing.fields import MAX_TEXT, TooLarge
from headrace.kinds.scripts import FILES
from headrace_events.config.databricks import DatabricksSettings
from headrace_model.errors import UsageError, suggest
from headrace_model.limits import describe_size

_SUBSTITUTION = re.compile(r"\$\{((?:var|variables|bundle|workspace|resources)\.[\w.\-\[\]]+)\}")
_OPEN_ENDED = re.compile(r"\$\{(var|resources)\.[\w.\-]*$")
_STEP = re.compile(r"[^.\[\]]+")


class Variables:
    """`given` overrides the bundle's defaults. `is_whole` says that `tree` is a whole bundle, so
    a reference to a resource that is not in it is an error."""

    def __init__(
        self,
        tree: Value,
        given: Mapping[str, Value],
        settings: DatabricksSettings,
        is_whole: bool,
        ask_git: Callable[[str], str],
    ) -> None:
        self._ask_git = ask_git
        self._tree = tree
        self._given = given
        self._settings = settings
        self._is_whole = is_whole
        self._known: dict[str, Value] = {}
        self._resolving: list[str] = []
        self._characters = 0

    def substitute(self, value: Value, depth: int = 0) -> Value:
        """Only the value itself: the parts of a list or mapping are substituted when read."""
        if not isinstance(value.data, str) or "${" not in value.data:
            return value
        text = re.sub(r"\$\{workspace.root_path\}/files\b", "${workspace.file_path}", value.data)
        if whole := _SUBSTITUTION.fullmatch(text):
            return value._replace(data=self._resolve(whole[1]).data)
        pieces = _SUBSTITUTION.split(text)
        for index in range(1, len(pieces), 2):
            name, data = pieces[index], self._resolve(pieces[index]).data
            if not isinstance(data, str):
                raise UsageError(f"${{{name}}} is not text, so it cannot be part of a text.")
            pieces[index] = data
            self._characters += len(data)
            if self._characters > MAX_TEXT:
                limit = describe_size(MAX_TEXT)
                raise TooLarge(f"${{{name}}} expands past the limit of {limit}.", value.where)
        joined = value._replace(data="".join(pieces))
        # As in ${var.size_${bundle.target}}.
        is_nested = any(_OPEN_ENDED.search(piece) for piece in pieces[:-1:2])
        if depth > MAX_DEPTH:
            raise UsageError(f"Its substitutions are nested more than {MAX_DEPTH} deep.")
        return self.substitute(joined, depth + 1) if is_nested else joined

    def _resolve(self, name: str) -> Value:
        if name in self._resolving or len(self._resolving) > MAX_DEPTH:
            chain = " -> ".join([*self._resolving, name][-6:])
            raise UsageError(f"These refer to each other without end: {chain}.")
        if name not in self._known:
            self._resolving.append(name)
            try:
                self._known[name] = self.substitute(_unambiguous(self._find(name)))
            finally:
                self._resolving.pop()
        return self._known[name]

    def _find(self, name: str) -> Value:
        match steps := _STEP.findall(name):
            case ["var", variable, *path] | ["variables", variable, "value", *path]:
                return self._descend(self._variable(variable), path, name)
            case ["resources", "jobs" | "pipelines" | "sql_warehouses" as kind, key, "id"]:
                known = self._tree.at("resources", kind).entries
                if self._is_whole and key not in known:
                    raise UsageError(f"The bundle has no {kind}.{key}. {suggest(key, known)}")
                return self._text(key)
            case ["bundle", "git", key] if key in GIT_COMMANDS and not self._tree.at(*steps).data:
                return self._text(self._ask_git(key))
            case ["workspace", "file_path"]:
                return self._text(str(PurePosixPath(FILES, self._tree.file).parent))
            case ["workspace", "current_user", "userName" | "short_name" as form]:
                user = workspace_setting(self._settings, "user", f"${{{name}}}")
                short_name = re.sub(r"\W+", "_", user.partition("@")[0])
                return self._text(user if form == "userName" else short_name)
            case ["workspace", key] if self._tree.at(*steps).data is None:
                return self._text(workspace_setting(self._settings, key, f"${{{name}}}"))
        return self._descend(self._tree, steps, name)

    def _variable(self, name: str) -> Value:
        if name in self._given:
            return self._given[name]
        declared = _unambiguous(self._tree.at("variables", name))
        # A lookup finds an id by a name. Here, things go by their names.
        choices = [declared.at("value"), *declared.at("lookup").entries.values()]
        for choice in (*choices, declared.at("default")):
            if choice.data is not None:
                return choice
        known = self._tree.at("variables").entries
        hint = f" {suggest(name, known)}" if known and name not in known else ""
        raise UsageError(
            f"The variable {name!r} has no value. Give it a default, pass --var {name}=VALUE, "
            f"or set BUNDLE_VAR_{name}.{hint}"
        )

    def _descend(self, value: Value, path: list[str], name: str) -> Value:
        for step in path:
            value = self.substitute(_unambiguous(value))
            is_index = step.isdecimal() and len(step) < 10 and int(step) < len(value.items)
            value = value.items[int(step)] if is_index else value.at(step)
        if value.data is None:
            raise UsageError(f"${{{name}}} has no value here. Use a variable in its place.")
        return value

    def _text(self, text: str) -> Value:
        return self._tree._replace(data=text)


def _unambiguous(value: Value) -> Value:
    if value.conflict:
        raise UsageError(value.conflict)
    return value


def workspace_setting(settings: DatabricksSettings, key: str, written: str) -> str:
    if key not in settings.workspace:
        raise UsageError(
            f"{written} has no value, as there is no workspace. Give it one in headrace.toml: "
            f'[databricks.workspace] {key} = "..."'
        )
    return settings.workspace[key]
