"""Calls a user's function, and reads its result according to the role that it plays.

Its constructors are the decorators in `authoring/tasks.py`, as they can also map and repeat.
"""

import inspect
from collections.abc import Callable, Mapping
from contextvars import copy_context
from enum import Enum
from typing import Any

from headrace.extending import Call, Completion, checks
from headrace_model.errors import BadValue, suggest
from headrace_model.spec import DONE


def execute(call: Call) -> Completion:
    assert call.code
    args, kwargs = call.python_arguments(call.json_arguments())
    if call.task.config["role"] == "callback" and checks.accepts(call.code.function, 1):
        args = [call.context]
    return _completion(copy_context().run(_call, call.code.function, args, kwargs), call)


async def execute_shared(call: Call) -> Completion:
    """On an event loop that is already running."""
    import asyncio  # which a worker of other tasks need not load

    assert call.code
    try:
        json = call.json_arguments()
        if call.host.has_references:  # a table takes long to read
            args, kwargs = await asyncio.to_thread(call.python_arguments, json)
        else:
            args, kwargs = call.python_arguments(json)
        result = call.code.function(*args, **kwargs)
        result = await result if inspect.isawaitable(result) else result
    except SystemExit as exit:
        if not _is_success(exit):
            raise
        result = None
    return _completion(result, call)


def _completion(result: Any, call: Call) -> Completion:
    config = call.task.config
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
    except SystemExit as exit:
        if not _is_success(exit):
            raise


def _is_success(exit: SystemExit) -> bool:
    """That is how Click, Typer and many a `main` end."""
    return exit.code is None or (isinstance(exit.code, int) and not exit.code)


def _chosen(result: Any, choices: Mapping[str, str]) -> tuple[str, ...]:
    is_many = isinstance(result, list | tuple | set | frozenset)
    given = [] if result is None else result if is_many else [result]
    names = [each.value if isinstance(each, Enum) else each for each in given]
    for name in names:
        if not isinstance(name, str) or name not in choices:
            raise BadValue(
                f"The branch chose {name!r:.80}, which is not the name of a task directly after "
                f"it. {suggest(str(name), choices)}"
            )
    return tuple(choices[name] for name in names)
