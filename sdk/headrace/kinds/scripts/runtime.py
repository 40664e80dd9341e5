"""Sets this process up as a script, wheel or notebook expects to find it, and then puts it back."""

import atexit
import builtins
import gc
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

from headrace.extending import Call, CommandFailed
from headrace.kinds.scripts import FILES, SECRET_REFERENCE, spark
from headrace.kinds.scripts.dbutils import DBUtils, NotebookExit, Secrets
from headrace.kinds.scripts.local_spark import pyspark_internals
from headrace.kinds.scripts.local_spark.settings import LocalSpark
from headrace.kinds.scripts.packages import Packages
from headrace.kinds.scripts.workspace import enter_working_folder
from headrace.templating.pieces import as_text

_RUNTIME, _OF_PYSPARK = "databricks.sdk.runtime", "pyspark.dbutils"


@dataclass
class Runtime:
    dbutils: DBUtils
    packages: Packages
    runner_folder: Path
    names: dict[str, Any]  # built in, and also global, as code looks for them in `globals()`
    result: str | None = None  # given to dbutils.notebook.exit


def text_of(value: Any, call: Call) -> str:
    return as_text(value).replace(FILES, str(call.context.code_dir))


def arguments_of(call: Call) -> list[str]:
    return [text_of(each, call) for each in call.input("args", [])]


def job_parameters(call: Call) -> dict[str, Any]:
    """They beat a task's own. One that only a parent job passes has no value in other runs."""
    params = call.context.params if call.task.config.get("is_of_a_job") else {}
    return {name: value for name, value in params.items() if value is not None}


def job_variables(call: Call) -> dict[str, str]:
    """The environment variables that a job gives the task, with their secrets filled in."""
    secret = Secrets(call.context).get
    return {
        name: SECRET_REFERENCE.sub(lambda found: secret(found[1], found[2]), text_of(value, call))
        for name, value in call.task.config.get("env", {}).items()
    }


def job_spark_options(call: Call) -> list[str]:
    return spark.as_options(_job_spark_conf(call))


def _job_spark_conf(call: Call) -> dict[str, str]:
    settings = call.task.config.get("spark_conf", {}).items()
    return {key: text_of(value, call) for key, value in settings}


def _add_to_path(folder: Path) -> None:
    """Also for the processes that the code starts, such as Spark's."""
    sys.path.insert(0, str(folder))
    paths = (str(folder), os.environ.get("PYTHONPATH"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def display(value: Any = None, *_: Any, **__: Any) -> None:
    if spark.is_data_frame(value):
        value.show(truncate=False)
    else:
        print(value)


@contextmanager
def script_runtime(
    call: Call, argv: Sequence[str], root: Path, file: Path | None = None
) -> Iterator[Runtime]:
    """`file` is the script or notebook, below `root`. A successful exit ends the block."""
    context, config = call.context, call.task.config
    packages = Packages(context, (_RUNTIME, _OF_PYSPARK))
    folders = (root, file.parent) if file else (root,)
    of_workflow = {} if config.get("is_of_a_job") else context.params
    given = of_workflow | call.input("params", {}) | job_parameters(call)
    parameters = {name: text_of(value, call) for name, value in given.items()}
    dbutils = DBUtils(context, config, parameters, file)
    names = {
        "dbutils": dbutils,
        "spark": spark.LazyProxy(spark.session),
        "sc": spark.LazyProxy(lambda: spark.session().sparkContext),
        "display": display,
        "displayHTML": display,
    }
    runtime = Runtime(dbutils, packages, Path.cwd(), names)
    with ExitStack() as stack:
        works_in = enter_working_folder(stack, call, root, file) if file else Path.cwd()
        stack.callback(packages.restore)
        stack.callback(_forget_modules, set(sys.modules), (*folders, context.work_dir.parent))
        stack.enter_context(patched(vars(sys), {"argv": list(argv), "path": list(sys.path)}))
        stack.enter_context(patched(vars(builtins), names))
        for folder in (*folders, *packages.folders):
            _add_to_path(folder)
        os.environ.update(job_variables(call))
        packages.install_libraries(
            config.get("wheels", ()), config.get("requirements", ""), config.get("constraints", "")
        )
        stack.enter_context(patched(sys.modules, _modules_with(names, packages)))
        jars = [str(context.code_dir / jar) for jar in config.get("jars", ())]
        settings = None if spark.is_configured() else LocalSpark(config).settings
        stack.enter_context(pyspark_internals.adapting(display, settings))
        spark.configure(jars, job_spark_options(call))
        stack.enter_context(spark.configuring_remote(_job_spark_conf(call)))
        stack.enter_context(chdir(works_in))
        stack.enter_context(_interpreter_shutdown())
        try:
            yield runtime
        except NotebookExit as ending:
            runtime.result = ending.value
        except SystemExit as ending:
            if ending.code not in (None, 0):
                how = "with status" if isinstance(ending.code, int) else "saying:"
                raise CommandFailed(f"It exited {how} {ending.code}") from None
        except Exception as error:
            if (plain := spark.in_plain_words(error)) is error:
                raise
            raise plain from None


def _modules_with(names: dict[str, Any], packages: Packages) -> dict[str, Any]:
    """Where code that has no notebook around it imports these from."""
    contents = {_RUNTIME: names, _OF_PYSPARK: {"DBUtils": lambda *_, **__: names["dbutils"]}}
    try:
        has_sdk = find_spec("databricks.sdk")
    except ImportError:
        for_later_installs = [str(folder / "databricks") for folder in packages.folders]
        has_sdk, contents["databricks"] = None, {"__path__": for_later_installs}
    if not has_sdk:
        contents["databricks.sdk"] = {}
    modules = {name: module_from_spec(ModuleSpec(name, None, is_package=True)) for name in contents}
    for name, module in modules.items():
        vars(module).update(contents[name])
        parent, _, own = name.rpartition(".")
        if parent in modules:
            setattr(modules[parent], own, module)
    return modules


@contextmanager
def patched(names: dict[str, Any], values: dict[str, Any]) -> Iterator[None]:
    before = {name: names[name] for name in values if name in names}
    names.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            names.pop(name, None)
        names.update(before)


@contextmanager
def _interpreter_shutdown() -> Iterator[None]:
    """Wait for the code's threads, call its `atexit` functions, and flush its open files."""
    at_exit: list[Callable[[], object]] = []
    register_for_good, threads = atexit.register, set(threading.enumerate())

    def register(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any:
        module = getattr(function, "__module__", None) or ""
        if module.partition(".")[0] in ("weakref", "logging", "multiprocessing", "IPython"):
            return register_for_good(function, *args, **kwargs)  # the worker still needs it
        at_exit.append(partial(function, *args, **kwargs))
        return function

    with patched(vars(atexit), {"register": register}), _tracking_futures() as unfinished:
        try:
            yield
            while (running := _threads_since(threads)) or not all(map(Future.done, [*unfinished])):
                for thread in running:
                    thread.join()
                wait([*unfinished])
        finally:
            for function in reversed(at_exit):
                function()
            _flush_open_files()


@contextmanager
def _tracking_futures() -> Iterator[set[Future[Any]]]:
    """Gives the unfinished work of pools. They are not shut down, as a library may keep one."""
    unfinished: set[Future[Any]] = set()

    def noting(submit: Callable[..., Future[Any]]) -> Callable[..., Future[Any]]:
        def submit_and_note(*args: Any, **kwargs: Any) -> Future[Any]:
            unfinished.add(future := submit(*args, **kwargs))
            future.add_done_callback(unfinished.discard)
            return future

        return submit_and_note

    with ExitStack() as stack:
        for pool in (ThreadPoolExecutor, ProcessPoolExecutor):
            stack.callback(setattr, pool, "submit", pool.submit)
            setattr(pool, "submit", noting(pool.submit))  # noqa: B010
        yield unfinished


def _threads_since(earlier: set[threading.Thread]) -> list[threading.Thread]:
    new = set(threading.enumerate()) - earlier
    return [thread for thread in new if not thread.daemon and not _is_of_a_pool(thread)]


def _flush_open_files() -> None:
    """Collecting them would not do: in a cycle, a file may be closed before its buffer."""
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()


def _is_of_a_pool(thread: threading.Thread) -> bool:
    """A pool's threads end only when it is shut down."""
    return str((getattr(thread, "_target", None) or thread).__module__).startswith("concurrent.")


def _forget_modules(known: set[str], folders: Sequence[Path]) -> None:
    """In a test the process goes on, and the next task's modules may have the same names."""
    starts = tuple(f"{folder}{os.sep}" for folder in folders)
    for name in sys.modules.keys() - known:
        file = str(vars(sys.modules[name]).get("__file__")) if sys.modules[name] else ""
        if file.startswith(starts) and "site-packages" not in file:
            del sys.modules[name]
