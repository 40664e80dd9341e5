"""The process-wide state of the standard library that tasks commonly change.

Each setting belongs to a module, and is looked at only once that module is imported. Its value is
a copy that can be compared. Dicts and lists are for values whose parts change independently. All
are read after every task, so a reader is a built-in function wherever one will do.
"""

import gc
import locale
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from operator import attrgetter, methodcaller
from typing import Any
from weakref import WeakSet


@dataclass(frozen=True, eq=False, slots=True)
class Setting:
    module: str
    reader: Callable[[Any], Callable[[], Any]]  # given the module, a function that reads the value
    set: Callable[[Any, Any], object] | None = None  # None if a change cannot be undone


def _computed(
    module: str, get: Callable[[Any], Any], set: Callable[[Any, Any], object] | None = None
) -> Setting:
    return Setting(module, lambda m: partial(get, m), set)


def _accessors(module: str, getter: str, setter: str, *arguments: Any) -> Setting:
    return Setting(
        module,
        lambda m: partial(getattr(m, getter), *arguments) if arguments else getattr(m, getter),
        lambda m, to: getattr(m, setter)(*arguments, to),
    )


def _attribute(module: str, name: str) -> Setting:
    return Setting(
        module, lambda m: partial(getattr, m, name, None), lambda m, to: setattr(m, name, to)
    )


def _attributes(module: str, *names: str) -> list[Setting]:
    return [_attribute(module, name) for name in names]


def _contents(module: str, name: str) -> Setting:
    return _computed(
        module, lambda m: getattr(m, name).copy(), lambda m, to: _fill(getattr(m, name), to)
    )


def _fill(collection: Any, contents: Any) -> None:
    collection.clear()
    (collection.extend if isinstance(collection, list) else collection.update)(contents)


def _set_environment(os: Any, variables: dict[bytes, bytes]) -> None:
    for name in os.environb.keys() - variables.keys():
        del os.environb[name]
    os.environb.update(variables.items() - os.environ._data.items())


def _umask(os: Any) -> Any:
    os.umask(mask := os.umask(0o77))
    return mask


def _output_files(os: Any) -> tuple[int, int]:
    return os.fstat(1).st_ino, os.fstat(2).st_ino


def _text_formats(sys: Any) -> Any:
    output, errors = sys.__stdout__, sys.__stderr__
    return (output.encoding, output.errors), (errors.encoding, errors.errors)


def _set_text_formats(sys: Any, formats: Any) -> None:
    for stream, (encoding, errors) in zip((sys.__stdout__, sys.__stderr__), formats, strict=True):
        stream.reconfigure(encoding=encoding, errors=errors)


_SIGNALS = [
    int(getattr(signal, f"SIG{name}"))
    for name in ("HUP", "INT", "QUIT", "PIPE", "ALRM", "TERM", "CHLD", "USR1", "USR2", "PROF")
]
_LIMITS = [getattr(resource, f"RLIMIT_{name}") for name in ("AS", "CPU", "DATA", "FSIZE", "NOFILE")]
_DECIMAL_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


def _decimal_context(choose: Callable[[Any], Any]) -> Setting:
    fields = attrgetter(*_DECIMAL_FIELDS)

    def get(decimal: Any) -> tuple[Any, ...]:
        context = choose(decimal)
        return *fields(context), context.traps.copy()

    def set(decimal: Any, values: tuple[Any, ...]) -> None:
        for name, value in zip((*_DECIMAL_FIELDS, "traps"), values, strict=True):
            setattr(choose(decimal), name, value)

    return _computed("decimal", get, set)


_NEW_LOGGER = {"level": 0, "propagate": True, "disabled": False, "handlers": [], "filters": []}


def _loggers(logging: Any) -> dict[tuple[Any, str], Any]:
    """How each logger differs from a new one, and how its handlers are set."""
    found: dict[tuple[Any, str], Any] = {}
    for logger in (logging.root, *logging.root.manager.loggerDict.copy().values()):
        if "level" in (own := logger.__dict__) and not _NEW_LOGGER.items() <= own.items():
            for name, usual in _NEW_LOGGER.items():
                if (value := own[name]) != usual:
                    found[logger, name] = value[:] if isinstance(value, list) else value
            for handler in logger.handlers:
                found[handler, "level"] = handler.level
                found[handler, "formatter"] = handler.formatter
                found[handler, "filters"] = handler.filters[:]
    return found


def _set_loggers(logging: Any, wanted: dict[tuple[Any, str], Any]) -> None:
    values = {}
    for owner, name in _loggers(logging).keys() - wanted.keys():
        if isinstance(owner, logging.Logger):
            values[owner, name] = _NEW_LOGGER[name]
        elif name == "level":  # a handler that is being removed may still hold records
            with suppress(Exception):
                owner.flush()
    for (owner, name), value in (values | wanted).items():
        setattr(owner, name, value[:] if isinstance(value, list) else value)
    logging.disable(logging.root.manager.disable)  # which clears each logger's cache of levels


def _set_warning_filters(warnings: Any, filters: list[Any]) -> None:
    warnings.resetwarnings()  # which also forgets the warnings that were already shown
    warnings.filters.extend(filters)


def _after_each_call(module: Any, name: str, observe: Callable[..., object]) -> None:
    """Have a module's function pass its result and its arguments to `observe` as well."""
    if not hasattr(function := getattr(module, name), "is_observed"):

        @wraps(function)
        def observed(*args: Any, **kwargs: Any) -> Any:
            observe(result := function(*args, **kwargs), *args, *kwargs.values())
            return result

        vars(observed)["is_observed"] = True
        observed.__module__, observed.__qualname__ = module.__name__, name  # so that it pickles
        setattr(module, name, observed)


def _random_state(module: str, get_state: str, set_state: str) -> Setting:
    """None unless it was seeded. To restore any other state would repeat its numbers."""
    is_seeded = False

    def note_seed(result: None, seed: object = None, *others: object) -> None:
        nonlocal is_seeded
        is_seeded = seed is not None

    def reader(random: Any) -> Callable[[], Any]:
        for name in ("seed", set_state):
            _after_each_call(random, name, note_seed)
        return partial(get, random)

    def get(random: Any) -> tuple[Any, ...] | None:
        if not is_seeded:
            return None
        state = getattr(random, get_state)()
        return tuple(part.tolist() if hasattr(part, "tolist") else part for part in state)

    def set(random: Any, state: tuple[Any, ...] | None) -> None:
        random.seed() if state is None else getattr(random, set_state)(state)

    return Setting(module, reader, set)


_event_loops, _closed_loops = WeakSet[Any](), WeakSet[Any]()


def _watch_event_loops(events: Any) -> Callable[[], int]:
    _after_each_call(events, "new_event_loop", _event_loops.add)
    return _closed_loops_in_use


def _closed_loops_in_use() -> int:
    """A client that outlives the `asyncio.run` in which it connected fails at its next use."""
    if any(loop.is_closed() for loop in _event_loops):
        gc.collect()
        _closed_loops.update(loop for loop in _event_loops if loop.is_closed())
        _event_loops.difference_update(_closed_loops)
    return len(_closed_loops)


_TEMPORARY_FOLDER = _attribute("tempfile", "tempdir")
_EVENT_LOOP_POLICY = _attribute("asyncio.events", "_event_loop_policy")
_WARNING_FILTERS = _computed("warnings", lambda warnings: warnings.filters[:], _set_warning_filters)
# Libraries change these in passing, so a change to one is no sign that a task has set anything up.
INCIDENTAL = {_TEMPORARY_FOLDER, _EVENT_LOOP_POLICY, _WARNING_FILTERS}

# In the order in which they are restored.
SETTINGS = (
    # The raw form, as decoding every variable would cost more than a short task does.
    _computed("os", lambda os: os.environ._data.copy(), _set_environment),
    _accessors("os", "getcwd", "chdir"),
    _computed("os", _umask, lambda os, mask: os.umask(mask)),
    Setting("os", lambda os: partial(os.getpriority, os.PRIO_PROCESS, 0)),
    Setting("os", lambda os: os.geteuid),
    _computed("os", _output_files),
    Setting("time", lambda m: partial(attrgetter("tzname", "timezone"), m), lambda m, _: m.tzset()),
    *_attributes("sys", "stdin", "stdout", "stderr", "excepthook", "unraisablehook"),
    _computed("sys", _text_formats, _set_text_formats),
    _contents("sys", "path"),
    _contents("sys", "argv"),
    _accessors("sys", "getrecursionlimit", "setrecursionlimit"),
    _accessors("sys", "get_int_max_str_digits", "set_int_max_str_digits"),
    _accessors("sys", "getswitchinterval", "setswitchinterval"),
    _accessors("sys", "getprofile", "setprofile"),
    *_attributes("builtins", "print", "open", "input"),
    _attribute("threading", "excepthook"),
    Setting("gc", lambda gc: gc.isenabled, lambda gc, on: gc.enable() if on else gc.disable()),
    Setting("gc", lambda gc: gc.get_threshold, lambda gc, to: gc.set_threshold(*to)),
    Setting("_tracemalloc", lambda m: m.is_tracing, lambda m, on: m.start() if on else m.stop()),
    # The module `signal` would spend ten times as long on making enums.
    *(_accessors("_signal", "getsignal", "signal", number) for number in _SIGNALS),
    Setting(
        "_signal",
        lambda m: partial(m.pthread_sigmask, m.SIG_BLOCK, ()),
        lambda m, blocked: m.pthread_sigmask(m.SIG_SETMASK, blocked),
    ),
    *(_accessors("resource", "getrlimit", "setrlimit", limit) for limit in _LIMITS),
    _accessors("_locale", "setlocale", "setlocale", locale.LC_ALL),
    _decimal_context(attrgetter("DefaultContext")),
    _decimal_context(methodcaller("getcontext")),
    _random_state("random", "getstate", "setstate"),
    _random_state("numpy.random", "get_state", "set_state"),
    _computed("logging", _loggers, _set_loggers),
    _computed("logging", attrgetter("root.manager.disable"), lambda m, level: m.disable(level)),
    *_attributes("logging", "_loggerClass", "_logRecordFactory", "_warnings_showwarning"),
    _WARNING_FILTERS,
    *_attributes("warnings", "showwarning", "formatwarning"),
    _accessors("socket", "getdefaulttimeout", "setdefaulttimeout"),
    *_attributes("socket", "socket", "getaddrinfo", "create_connection"),
    *_attributes("ssl", "_create_default_https_context", "create_default_context", "SSLContext"),
    _attribute("urllib.request", "_opener"),
    _accessors("csv", "field_size_limit", "field_size_limit"),
    _accessors("calendar", "firstweekday", "setfirstweekday"),
    _TEMPORARY_FOLDER,
    _contents("sqlite3", "adapters"),
    _contents("sqlite3", "converters"),
    Setting(
        "multiprocessing",
        lambda m: partial(m.get_start_method, allow_none=True),
        lambda m, method: m.set_start_method(method, force=True),
    ),
    _EVENT_LOOP_POLICY,
    Setting("asyncio.events", _watch_event_loops),
)
