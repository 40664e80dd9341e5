"""Changes pyspark for the time of a task, once the code imports it. Importing it takes a second."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module, metadata
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Settings = Callable[[Mapping[str, str]], dict[str, str]]

# The methods of spark.catalog whose first argument is a schema, if they have at least this many.
_TAKE_A_SCHEMA = {
    **dict.fromkeys(("getDatabase", "databaseExists", "createDatabase", "dropDatabase"), 1),
    **dict.fromkeys(("listTables", "listViews", "listFunctions"), 1),
    **dict.fromkeys(("tableExists", "functionExists", "listColumns"), 2),
}


def delta_coordinate() -> str | None:
    """The Maven coordinate of the JAR that fits delta-spark, if that is installed."""
    if not any(metadata.distributions(name="delta-spark")):
        return None
    builder = import_module("pyspark.sql").SparkSession.Builder()
    import_module("delta").configure_spark_with_delta_pip(builder)
    return str(builder._options["spark.jars.packages"])


@contextmanager
def adapting(display: Callable[..., None], settings: Settings | None) -> Iterator[None]:
    """Gives DataFrames `display`, and starts Spark with `settings`, whoever starts it."""
    with ExitStack() as stack:

        def replace(owner: type, name: str, value: Any) -> None:
            stack.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, value)

        def adapt(pyspark: Any) -> None:
            sql = import_module("pyspark.sql")
            sql.DataFrame.display = display
            if settings:
                context, catalog = pyspark.SparkContext, sql.Catalog
                replace(context, "_ensure_initialized", _starting_with(pyspark, settings))
                replace(catalog, "__init__", _with_three_part_names(catalog.__init__))

        if "pyspark" in sys.modules:
            adapt(sys.modules["pyspark"])
        else:
            sys.meta_path.insert(0, finder := _AfterImport("pyspark", adapt))
            stack.callback(sys.meta_path.remove, finder)
        yield


class _AfterImport:
    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._then = then

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name) if name == self._name else None
        if not (spec and spec.loader):
            return None
        execute = spec.loader.exec_module

        def execute_and_tell(module: ModuleType) -> None:
            execute(module)
            self._then(module)

        spec.loader.exec_module = execute_and_tell
        return spec  # type: ignore[no-any-return]


def _starting_with(pyspark: Any, settings: Settings) -> Any:
    initialize = pyspark.SparkContext._ensure_initialized

    def start(instance: Any = None, gateway: Any = None, conf: Any = None) -> None:
        with pyspark.SparkContext._lock:
            if not (pyspark.SparkContext._gateway or gateway):
                of_code = dict(conf.getAll()) if conf else {}
                chosen = settings(of_code)
                for name in of_code:  # pyspark sets these again once Java runs
                    conf.set(name, chosen[name])
                conf = pyspark.SparkConf().setAll(list(chosen.items()))
            initialize(instance, gateway, conf)

    return staticmethod(start)


def _with_three_part_names(initialize: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    def initialize_and_wrap(catalog: Any, session: Any) -> None:
        initialize(catalog, session)
        if session.conf.get("spark.headrace.catalog", None):
            catalog._jcatalog = _JavaCatalog(catalog._jcatalog, session)

    return initialize_and_wrap


class _JavaCatalog:
    """Spark's parser is not told that these are schemas' names, and would take them for tables."""

    def __init__(self, catalog: Any, session: Any) -> None:
        self._catalog = catalog
        self._session = session

    def _names(self) -> Any:
        return self._session._jvm.headrace.spark.Names.current(self._session._jsparkSession)

    def currentCatalog(self) -> Any:
        return self._names().catalog()

    def currentDatabase(self) -> Any:
        return self._names().schema()

    def setCurrentCatalog(self, name: str) -> None:
        self._session.sql(f"USE CATALOG `{name}`")

    def setCurrentDatabase(self, name: str) -> None:
        self._session.sql(f"USE {name}")

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._catalog, name)

        def call(*args: Any) -> Any:
            if len(args) >= _TAKE_A_SCHEMA[name]:
                args = (self._names().databaseNamed(args[0]), *args[1:])
            return method(*args)

        return call if name in _TAKE_A_SCHEMA else method
