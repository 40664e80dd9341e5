"""Calls a user's function, and reads its result according to the role that it plays.

Its constructors are the decorators in `authoring/tasks.py`, as they can also map and repeat.
"""

import inspect
from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import Any

from headrace.extending import Call, Completion, checks
from headrace_model.errors import BadValue, suggest
from headrace_model.spec import DONE


def execute(call: Call) -> Completion:
    assert call.code
    config, function = call.task.config, call.code.function
    args = call.input("args", [])
    if config["role"] == "callback" and checks.accepts(function, 1):
        args = [call.context]
    result = copy_context().run(_call, function, args, call.input("kwargs", {}))
    match config["role"]:
        case "branch":
            return Completion(result, chosen=_chosen(result, config["choices"]))
        case "sensor" if not result:
            return Completion(poll_again_after=config["every"])
        case "until":
            return Completion(bool(result), chosen=(DONE,) if result else ())
        case "callback":
            return Completion()
    return Completion(result)


def _call(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    try:
        result = function(*args, **kwargs)
        if result is None or not inspect.isawaitable(result):
            return result
        from headrace.kinds.python import event_loop

        return event_loop.run(result)
    except SystemExit as exit:  # how Click, Typer and many a `main` end
        if exit.code is None or (isinstance(exit.code, int) and not exit.code):
            return None
        raise


def _chosen(result: Any, choices: Mapping[str, str]) -> tuple[str, ...]:
    names = [] if result is None else result if isinstance(result, list | tuple) else [result]
    for name in names:
        if not isinstance(name, str) or name not in choices:
            raise BadValue(
                f"The branch chose {name!r:.80}, which is not the name of a task directly after "
                f"it. {suggest(str(name), choices)}"
            )
    return tuple(choices[name] for name in names)
