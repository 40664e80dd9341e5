"""The parts of Databricks' `dbutils` that mean something here. Arguments keep its names."""

import importlib
from collections.abc import Collection
from typing import Any

from headrace.extending import Context
from headrace_model.bindings import ALL_VALUES
from headrace_model.errors import BadValue, UsageError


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
            "jobs.taskValues, widgets, secrets.get and notebook.exit here."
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


class Notebooks(_Namespace):
    _name = "dbutils.notebook"

    def exit(self, value: object = "") -> None:
        raise NotebookExit(str(value))


class Library(_Namespace):
    _name = "dbutils.library"

    def restartPython(self) -> None:
        """What `%pip` installs can be imported at once, so nothing is restarted."""
        importlib.invalidate_caches()


class DBUtils(_Namespace):
    def __init__(
        self, context: Context, parameters: dict[str, str], for_each: Collection[str]
    ) -> None:
        self.jobs = Jobs(context, for_each)
        self.widgets = Widgets(parameters)
        self.secrets = Secrets(context)
        self.notebook = Notebooks()
        self.library = Library()
