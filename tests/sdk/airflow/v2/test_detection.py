"""The version that a file's source shows."""

from pathlib import Path

import pytest

from headrace.airflow.v2.detection import Dialects

SDK = "from airflow.sdk import DAG\n"


@pytest.fixture
def shown(tmp_path):
    def shown(source, **others):
        for name, text in {"dags/a.py": source, **others}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        found = Dialects(tmp_path, [file := Path("dags/a.py")], None).shown_by(file)
        return found and found.version

    return shown


@pytest.mark.parametrize(
    ("source", "version"),
    [
        ("\ufeffmodels.DAG('a', schedule_interval=None)\r\n", 2),
        ("@dag(concurrency=1)\ndef a(): ...", 2),
        ("from airflow.operators import bash_operator", 2),
        ("import airflow.contrib.hooks.ssh_hook", 2),
        ("from airflow.datasets import Dataset", 2),
        ("start = airflow.utils.dates.days_ago(1)", 2),
        ("PythonOperator(provide_context=True)", 2),
        ("TriggerDagRunOperator(execution_date='{{ ds }}')", 2),
        ("Bash(command='echo {{ (execution_date - x).year }}')", 2),
        ("Bash(command='echo {{ ti.execution_date }}')", 2),
        ("def f(**kwargs): g(next_ds=kwargs.get('next_ds'))", 2),
        ("def f(context): return context['dag_run'].execution_date", 2),
        ("@task()\ndef f(execution_date): ...\nf()", 2),
        ("def f(prev_ds): ...\nPythonOperator(python_callable=f)", 2),
        (SDK + "DAG('a', schedule_interval=None)", 2),
        (SDK + "from airflow.utils.dates import days_ago", 3),
        ("from airflow.providers.standard.operators.bash import BashOperator", 3),
        # All of these run on Airflow 3 too.
        ("from airflow import DAG, Dataset\nfrom airflow.operators.bash import BashOperator", None),
        ("schedule_interval = '@daily'  # execution_date\nDAG(schedule=schedule_interval)", None),
        ("DAG('a', default_args={'provide_context': True})", None),
        ("Bash(command='{{ params.execution_date }} {{ conf[\"next_ds\"] }} prev_ds')", None),
        ("@task\ndef f(execution_date): ...\nf('{{ ds }}')", None),
        ("def f(**kw): kw['execution_date']\nP(op_kwargs={'execution_date': '{{ ds }}'})", None),
        ("try: import airflow.sdk\nexcept ImportError: import airflow.operators.dummy", None),
        ("def broken(:", None),
    ],
)
def test_by_its_own_source(shown, source, version):
    assert shown(source) == version


@pytest.mark.parametrize("place", ["dags/common", "plugins/common", "common"])
def test_by_the_modules_that_it_imports(shown, place):
    helpers = {
        f"{place}/__init__.py": "from . import operators",
        f"{place}/operators.py": "import common\n"
        "from airflow.utils.decorators import apply_defaults",
    }
    assert shown("import os", **helpers) is None
    assert shown("from common import Load") == 2
    assert shown(SDK + "from common import Load") == 3


def test_by_a_template_that_it_names(shown):
    assert shown("Query(sql='q.sql')", **{"include/sql/q.sql": "SELECT {{ next_ds }}"}) == 2
    assert shown("Query(sql='other.sql')") is None
