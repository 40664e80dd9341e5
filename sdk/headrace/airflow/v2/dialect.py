"""Importing this puts Airflow 2's spellings in place. `written_for` gives them their meaning."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from airflow.sdk.definitions.context import KNOWN_CONTEXT_KEYS
from airflow.utils.deprecation_tools import DeprecatedImportWarning

from headrace.airflow import internals  # noqa: F401  It sets Airflow up.
from headrace.airflow.v2 import calls, dags, imports, versions
from headrace.airflow.v2.spellings import CONTEXT_KEYS, NEW_CONTEXT_KEYS

# @task lets a call leave out the parameters with these names, as the context fills them.
_KEYS = {
    3: frozenset(KNOWN_CONTEXT_KEYS),
    2: frozenset({*KNOWN_CONTEXT_KEYS, *CONTEXT_KEYS, "conf", "test_mode"} - {*NEW_CONTEXT_KEYS}),
}


@contextmanager
def written_for(version: int, of_module: Callable[[], int | None] = lambda: None) -> Iterator[None]:
    """Around an import or a task. `of_module` speaks for another file that it is importing."""
    keys = set(KNOWN_CONTEXT_KEYS)
    versions.in_force.append(lambda: of_module() or version)
    _use_keys(_KEYS[version])
    try:
        with _without_deprecations() if version == 2 else nullcontext():
            yield
    finally:
        versions.in_force.pop()
        _use_keys(keys)


def _without_deprecations() -> AbstractContextManager[object]:
    """Nearly each of its imports would print one."""
    return warnings.catch_warnings(action="ignore", category=DeprecatedImportWarning)


def _use_keys(keys: Iterable[str]) -> None:
    KNOWN_CONTEXT_KEYS.clear()
    KNOWN_CONTEXT_KEYS.update(keys)


imports.install(calls.adaptations())
dags.install()
