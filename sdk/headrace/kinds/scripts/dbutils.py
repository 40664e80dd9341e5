"""The parts of Databricks' `dbutils` that mean something here. Arguments keep its names."""

import importlib
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from headrace.extending import Context
from headrace.kinds.scripts.dbutils_fs import Files
from headrace.kinds.scripts.mapped_paths import MappedPaths
from headrace.kinds.scripts.notebook_context import NotebookContext
from headrace.templating.pieces import as_text
from headrace_model.bindings import ALL_VALUES
from headrace_model.errors import BadValue, UsageError

# Runs a notebook, given its path, a timeout in seconds and its parameters.
RunNotebook = Callable[[str, float, dict[str, str]], str | None]


class NotebookExit(BaseException):
    """Not an Exception, so that no `except Exception` takes it for a failure."""

    def __init__(self, value: str) -> None:
        self.value = value


class Unavailable(UsageError, AttributeError):
    pass


class _Namespace:
    _name = "dbutils"

    def __getattr__(self, name: str) -> Any:
        raise Unavailable(
            f"{self._name}.{name} is not available outside Databricks. dbutils has "
            "fs, jobs.taskValues, widgets, secrets.get, notebook.run and notebook.exit here."
        )


class TaskValues(_Namespace):
    _name = "dbutils.jobs.taskValues"

    def __init__(self, context: Context, for_each: Collection[str]) -> None:
        self._context = context
        self._for_each = for_each

    def set(self, key: str, value: Any) -> None:
        self._context.set(key, value)

    def get(self, taskKey: str, key: str, default: Any = None, debugValue: Any = None) -> Any:
        if taskKey in self._for_each:  # it has no values itself, and a default would hide that
            raise ValueError(
                f"{taskKey!r} is a for_each_task. For the list of its items' values, give this "
                f"task the parameter {{{{tasks.{taskKey}.values.{key}}}}}."
            )
        try:
            values = self._context.get(taskKey, ALL_VALUES) or {}
        except BadValue as error:
            raise ValueError(str(error)) from None
        if key not in values and default is None:
            raise ValueError(f"The task {taskKey!r} set no value {key!r}, and there is no default.")
        return values.get(key, default)


class Jobs(_Namespace):
    _name = "dbutils.jobs"

    def __init__(self, context: Context, for_each: Collection[str]) -> None:
        self.taskValues = TaskValues(context, for_each)


class Widgets(_Namespace):
    """A parameter beats the default with which a widget is declared."""

    _name = "dbutils.widgets"

    def __init__(self, given: dict[str, str]) -> None:
        self.given = given
        self._defaults: dict[str, str] = {}

    def text(self, name: str, defaultValue: str = "", *_: Any, **__: Any) -> None:
        self._defaults.setdefault(name, defaultValue)

    dropdown = combobox = multiselect = text

    def getAll(self) -> dict[str, str]:
        return self._defaults | self.given

    def get(self, name: str) -> str:
        if name not in (values := self.getAll()):
            raise ValueError(f"No widget or parameter is named {name!r}.")
        return values[name]

    def getArgument(self, name: str, defaultValue: str | None = None) -> str:
        return self.get(name) if defaultValue is None else self.getAll().get(name, defaultValue)

    def remove(self, name: str) -> None:
        self._defaults.pop(name, None)

    def removeAll(self) -> None:
        self._defaults.clear()


class Secrets(_Namespace):
    _name = "dbutils.secrets"

    def __init__(self, context: Context) -> None:
        self._context = context

    def get(self, scope: str, key: str) -> str:
        return self._context.secret(f"{scope}_{key}")

    def getBytes(self, scope: str, key: str) -> bytes:
        return self.get(scope, key).encode(errors="surrogateescape")


class FileSystem(Files, _Namespace):
    _name = "dbutils.fs"


class Notebooks(_Namespace):
    _name = "dbutils.notebook"

    def __init__(self, entry_point: NotebookContext) -> None:
        self.entry_point = entry_point
        self.getContext = entry_point.getContext
        self.runner: RunNotebook | None = None

    def run(
        self, path: str, timeout_seconds: float = 0, arguments: Mapping[str, Any] | None = None
    ) -> str | None:
        if not self.runner:
            raise Unavailable("dbutils.notebook.run works in a notebook or a script, not a wheel.")
        parameters = {name: as_text(value) for name, value in (arguments or {}).items()}
        return self.runner(path, timeout_seconds, parameters)

    def exit(self, value: object = "") -> None:
        raise NotebookExit(str(value))


class Library(_Namespace):
    _name = "dbutils.library"

    def restartPython(self) -> None:
        """What `%pip` installs can be imported at once, so nothing is restarted."""
        importlib.invalidate_caches()


class DBUtils(_Namespace):
    def __init__(
        self,
        context: Context,
        config: Mapping[str, Any],
        parameters: dict[str, str],
        file: Path | None,
    ) -> None:
        self.jobs = Jobs(context, config.get("for_each", ()))
        self.secrets = Secrets(context)
        self.library = Library()
        self.fs = FileSystem(MappedPaths(config.get("paths", {})))
        self._widgets = Widgets(parameters)
        self._notebook = Notebooks(NotebookContext(context, file, config.get("workspace", {})))

    @property
    def widgets(self) -> Widgets:
        return OF_CALLED_NOTEBOOK.get(self)._widgets  # noqa: SLF001

    @property
    def notebook(self) -> Notebooks:
        return OF_CALLED_NOTEBOOK.get(self)._notebook  # noqa: SLF001

    @property
    def entry_point(self) -> NotebookContext:
        return self.notebook.entry_point


# Set under dbutils.notebook.run, so that a `dbutils` which is imported there has the right widgets.
OF_CALLED_NOTEBOOK: ContextVar[DBUtils] = ContextVar("dbutils")
