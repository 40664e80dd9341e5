from importlib.machinery import PathFinder

import pytest

pytestmark = pytest.mark.skipif(
    bool(PathFinder.find_spec("airflow")), reason="Airflow is installed"
)


def test_a_dag_file_gives_the_install_command_and_a_mere_mention_does_not(site):
    site.write("notes.py", "raise SystemExit('this once was an airflow dag')")
    site.write("old.py", "# ported from airflow\nprint 'dag'")
    site.write("optional.py", "try: from airflow import DAG\nexcept ImportError: DAG = None")
    site.write("retired/etl.py", "from airflow import DAG")
    site.write(".airflowignore", "retired/")
    site.define("""
        from typing import TYPE_CHECKING
        if TYPE_CHECKING: from airflow.sdk import Asset
        @workflow
        def native(): empty()
        def later(): import airflow.dag
    """)
    assert site.json("validate", site.project)["errors"] == []

    for name in ("notes.py", "old.py", "optional.py"):
        (site.project / name).unlink()
    site.write("etl.py", "from airflow.sdk import DAG")
    report = site.json("validate", site.project, status=2)

    (error,) = report["errors"]
    assert error.startswith("etl.py: ")
    assert error.endswith('pip install ".[airflow]"')
    assert list(report["workflows"]) == ["native"]
