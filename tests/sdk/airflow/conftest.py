"""These run in an environment that has Airflow: `make test` builds it in .tools/airflow."""

import os
import sys
import textwrap
from importlib.machinery import PathFinder

import pytest

from headrace import testing
from tests.sdk.airflow.dags import dag_file

if PathFinder.find_spec("airflow") is None:
    collect_ignore_glob = ["*"]


@pytest.fixture(autouse=True)
def no_ambient_airflow(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AIRFLOW", "_AIRFLOW"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AIRFLOW__CORE__LOAD_EXAMPLES", "false")
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def load(tmp_path):
    """The DAGs of this source, for the real cores with no bus."""

    def load(source, **options):
        (tmp_path / "dags.py").write_text(dag_file(source))
        return testing.load_dags(tmp_path, **options)

    return load


@pytest.fixture
def run(load):
    """One run of a DAG with this body."""

    def run(body, dag="", **options):
        inside = textwrap.indent(textwrap.dedent(body).lstrip("\n"), "    ")
        return testing.run(load(f"with DAG('d', {dag}) as dag:\n{inside}")["d"], **options)

    return run
