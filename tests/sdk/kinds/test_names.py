import pkgutil
import subprocess
import sys

import pytest

import headrace
from headrace import extending
from headrace.execution.kind_registry import BUILT_IN_KINDS, find_kind


def test_no_module_has_the_name_of_a_function():
    """Importing the module would put it in the function's place."""
    modules = {each.name for each in pkgutil.iter_modules(headrace.__path__)}
    assert modules.isdisjoint(headrace.__all__)


@pytest.mark.parametrize("module", [headrace, extending])
def test_every_public_name_can_be_imported(module):
    assert [name for name in module.__all__ if not hasattr(module, name)] == []
    assert not hasattr(module, "no_such_name")


def test_lazy_names_are_listed_for_completion():
    assert set(headrace.__all__) <= set(dir(headrace))


@pytest.mark.parametrize("name", BUILT_IN_KINDS)
def test_every_built_in_kind_can_execute(name):
    assert callable(find_kind(name).execute)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import headrace", "headrace.kinds jinja2 subprocess asyncio"),
        ("import headrace.kinds.python, headrace.kinds.empty", "jinja2 subprocess asyncio"),
        (
            "from headrace import container, copy_file, dbt, http, jar, notebook, script, "
            "send_email, shell, sql, wait_for_file, wait_for_http, wait_for_sql, wheel",
            "httpx sqlalchemy fsspec paramiko yaml IPython",
        ),
    ],
)
def test_a_library_is_imported_only_where_it_is_needed(code, unwanted):
    probe = f"{code}; import sys; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert set(unwanted.split()).isdisjoint(imported)
