"""Which version a file gets, and what Airflow 2's spellings become."""

import json
import re
import subprocess
import sys
import textwrap
from datetime import UTC, datetime

import pytest

from headrace import testing
from headrace.airflow.load.airflow_2 import advice_on
from headrace.airflow.v2 import dialect, spellings
from headrace.client.deploy.first_deploys import notice_of
from headrace_model.errors import DefinitionError
from tests.sdk.airflow.dags import dag_file

OLD = (
    "from datetime import *; from airflow import DAG; from airflow.decorators import task; "
    "from airflow.operators.bash import BashOperator; START = datetime(2026, 1, 1, tzinfo=UTC)\n"
)
DAILY = "with DAG({!r}, schedule='@daily', start_date=START): task(lambda ds: ds, task_id='t')()\n"
SHOWS = "from airflow.operators.dummy import DummyOperator\n"


@pytest.fixture
def folder(tmp_path):
    def folder(**files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        return testing.load_dags(tmp_path)

    return folder


@pytest.fixture
def old(folder):
    return lambda source: folder(old=OLD + SHOWS + textwrap.dedent(source))


def versions(dags):
    """By what they mean: Airflow 2 has data intervals, and catches up."""
    meanings = {(True, "all"): 2, (False, "latest"): 3}
    triggers = {name: dag.spec.trigger for name, dag in dags.items()}
    return {name: meanings[it.dated_by_previous_tick, it.catchup] for name, it in triggers.items()}


def test_a_folder_mixes_versions_and_each_dag_runs_with_its_own(folder):
    dags = folder(
        a_new=dag_file("import b_old\n" + DAILY.format("new")),
        b_old=OLD + SHOWS + DAILY.format("old"),
        silent=OLD + DAILY.format("silent"),
    )

    assert versions(dags) == {"new": 3, "old": 2, "silent": 2}
    for name, day in (("new", "2026-01-05"), ("old", "2026-01-04")):
        *_, run = testing.feed(dags[name], [], at="2026-01-04T12:00Z", until="1d").runs
        assert run.tasks["t"].result == day


@pytest.mark.parametrize(("setting", "beside", "version"), [(2, "", 2), (3, SHOWS, 3), ("", "", 3)])
def test_the_setting_decides_for_a_file_that_does_not_show(
    folder, tmp_path, setting, beside, version
):
    (tmp_path / "headrace.toml").write_text(setting and f"airflow_version = {setting}")
    assert versions(folder(a=OLD + DAILY.format("a"), b=OLD + beside)) == {"a": version}


def test_a_file_has_the_same_version_alone_as_in_its_folder(folder, tmp_path):
    folder(a=OLD + DAILY.format("a"), b=OLD + SHOWS)
    assert versions(testing.load_dags(tmp_path / "a.py")) == {"a": 2}


def test_a_factory_s_dag_is_airflow_2_if_its_arguments_are(folder):
    dags = folder(
        a=OLD + "with DAG('a', **{'schedule_interval': '@daily'}, start_date=START):\n"
        "    BashOperator(task_id='t', bash_command='echo {{ ' + 'next_ds }}')"
    )
    assert versions(dags) == {"a": 2}
    assert testing.run(dags["a"], at="2026-03-01").tasks["t"].result == "2026-03-01"


def test_it_starts_paused_as_it_would_catch_up(old):
    dags = old("""
        import airflow
        a = DAG("a", start_date=airflow.utils.dates.days_ago(2, hour=0))
        b = DAG("b", start_date=START, catchup=False)
        c = DAG("c")
    """)
    notices = {n: notice_of(n, it.spec.trigger, datetime.now(UTC)) for n, it in dags.items()}
    assert "starts paused" in notices["a"]
    assert dags["a"].spec.trigger.on.describe(str) == "every 1d"
    assert (notices["b"], dags["c"].spec.trigger.on) == (None, None)


def test_catchup_by_default_is_followed_if_it_is_set(old, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT", "False")
    assert old("a = DAG('a', start_date=START)")["a"].spec.trigger.catchup == "latest"


def test_old_arguments_have_their_effect(old):
    spec = old("""
        with DAG("d", concurrency=1, orientation="TB", default_args={"task_concurrency": 2}):
            DummyOperator(task_id="a"), DummyOperator(task_id="b", task_concurrency=3)
    """)["d"].spec
    assert [[limit.slots for limit in node.policy.limits] for node in spec.root.nodes] == [
        *([1, 2], [1, 3])
    ]


def test_a_triggered_run_gets_the_execution_date(old):
    dags = old("""
        from airflow.operators.dagrun_operator import TriggerDagRunOperator
        with DAG("child", schedule_interval=None):
            task(lambda ds, dag_run: [ds, dag_run.external_trigger], task_id="t")()
        with DAG("parent", schedule_interval=None):
            TriggerDagRunOperator(task_id="t", trigger_dag_id="child",
                                  execution_date="{{ yesterday_ds }}", wait_for_completion=True)
    """)
    (child,) = testing.run(dags["parent"], at="2026-03-02").children
    assert child.tasks["t"].result == ["2026-03-01", True]


def test_a_run_that_a_dataset_starts_has_dates_and_its_events(old):
    dags = old("""
        from airflow.datasets import Dataset
        from airflow.timetables.datasets import DatasetOrTimeSchedule
        from airflow.timetables.trigger import CronTriggerTimetable
        yearly = CronTriggerTimetable("@yearly", timezone="UTC")
        both = DatasetOrTimeSchedule(timetable=yearly, datasets=[Dataset("s3://b/k")])
        with DAG("d", schedule=both, start_date=START):
            @task
            def t(ds, dag_run, triggering_dataset_events):
                return [ds, dag_run.run_type, triggering_dataset_events["s3://b/k"][0].extra]
            t()
    """)
    run = testing.run(dags["d"], at="2026-03-02", events=[{"name": "s3://b/k", "data": {"n": 1}}])
    assert run.tasks["t"].result == ["2026-03-02", "dataset_triggered", {"n": 1}]


def test_callbacks_get_the_old_context(old, tmp_path):
    dags = old(f"""
        def note(context):
            ti, run = context["task_instance"], context["dag_run"]
            failed = [each.task_id for each in run.get_task_instances(state="failed")]
            assert ti.log_url and ti.hostname and ti.duration >= 0
            print(context["next_ds"], ti.execution_date.day, failed,
                  file=open({str(tmp_path / "log")!r}, "a"), flush=True)

        with DAG("d", on_failure_callback=note):
            task(lambda: 1 / 0, task_id="t", on_failure_callback=note)()
    """)
    testing.run(dags["d"], at="2026-03-02")
    assert (tmp_path / "log").read_text().splitlines() == ["2026-03-02 2 []", "2026-03-02 2 ['t']"]


def test_sql_operators_give_their_arguments_to_the_hook():
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    from headrace.airflow.v2.sql_operators import PostgresOperator, SnowflakeOperator

    postgres = PostgresOperator(task_id="t", sql="", database="d", runtime_parameters={"a": 1})
    snowflake = SnowflakeOperator(
        task_id="t", sql="", role="r", default_args={"snowflake_conn_id": "c", "database": "d"}
    )
    assert [(it.conn_id, it.database, it.hook_params) for it in (postgres, snowflake)] == [
        ("postgres_default", "d", {"options": "-c a=1"}),
        ("c", None, {"database": "d", "role": "r"}),
    ]
    for version, database in ((2, "sales"), (3, None)):
        with dialect.written_for(version):
            assert PostgresHook(schema="sales").database == database


def test_an_airflow_3_dag_keeps_airflow_3_s_behaviour(run):
    ended = run("""
        task(lambda **context: "next_ds" in context, task_id="keys")()
        task(lambda dag: hasattr(dag, "schedule_interval"), task_id="attributes")()
        task(lambda: __import__("sys").exit(0), task_id="exits")()
    """)
    assert [(it.state, it.result) for it in ended.tasks.values()] == [
        *(("success", False), ("success", False), ("failed", None))
    ]


def test_an_airflow_3_file_cannot_read_an_old_key_even_through_a_helper(folder):
    with pytest.raises(DefinitionError, match=r"^helper.py:2: .*Write logical_date instead"):
        folder(
            a=dag_file("import helper"),
            helper="import airflow\nday = lambda **context: context['execution_date']",
        )


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("from airflow.operators.subdag_operator import SubDagOperator", "Use a TaskGroup"),
        ("from airflow.operators import HelloOperator", "Airflow 1"),
        ("from airflow.operators.mysql_operator import MySqlOperator", "l apache-.*-mysql,"),
        ("import airflow.providers.microsoft.mssql.operators.mssql", "Install .*microsoft-\\*"),
        ("from airflow.providers.postgres.operators.gone import X", "postgres is installed"),
        ("from airflow.providers.http.operators.http import Gone", "http is installed"),
        ("from airflow.models.slamiss import SlaMiss", "Headrace does not supply it"),
    ],
)
def test_what_cannot_run_gets_advice(source, advice):
    with pytest.raises(ImportError) as raised:
        exec(source)
    assert re.search(advice, advice_on(raised.value))


def test_each_old_name_is_gone_from_airflow_3_and_its_new_one_is_there():
    """Of Airflow itself and the providers at hand. One that is not gone would mark a file as 2."""
    program = """
        import json, sys, warnings
        from headrace.airflow import home
        home.isolate()
        warnings.simplefilter("ignore")
        def works(dotted):
            try:
                exec("from {0} import {2}".format(*dotted.rpartition(".")))
            except ImportError as error:
                return None if "providers." in (error.name or "") else False
            return True
        names = json.load(sys.stdin)
        before = [name for name in names if works(name)]
        import headrace.airflow.v2.dialect
        print(json.dumps([before, [name for name in names if works(name) is False]]))
    """
    names = [f"{module}.{name}" for module, its in spellings.moved_names().items() for name in its]
    command = [sys.executable, "-c", textwrap.dedent(program)]
    printed = subprocess.check_output(command, input=json.dumps(names), text=True)
    not_gone, not_there = json.loads(printed.splitlines()[-1])
    assert not_gone == []
    # Sub-DAGs are refused, and 2.11 forwards a few of the standard library's names by mistake.
    assert [name for name in not_there if not re.search("subdag|bash_sensor.[^B]", name)] == []


def test_validate_says_which_version_each_file_got(site):
    site.write("new.py", dag_file(DAILY.format("new")))
    site.write("silent.py", OLD + DAILY.format("silent"))
    site.write(
        "old.py",
        "from airflow import DAG\n"
        "from airflow.providers.postgres.operators.postgres import PostgresOperator\n"
        "with DAG('old', sla_miss_callback=print): PostgresOperator(task_id='t', sql='SELECT 1')",
    )

    report = site.json("validate", site.project)

    assert {file: tuple(it.values()) for file, it in report["airflow"].items()} == {
        "new.py": (3, "airflow.sdk is imported"),
        "old.py": (2, "PostgresOperator is imported (in Airflow 3, use SQLExecuteQueryOperator)"),
        "silent.py": (2, "old.py is Airflow 2 and airflow_version is not set"),
    }
    assert [each[:30] for each in sorted(report["warnings"])] == [
        *("old.py:3: SLAs are not watched", "silent.py: It runs as Airflow ")
    ]


@pytest.mark.parametrize(
    ("timetable", "expected"),
    [
        ("Own('@daily', 'UTC')", ["2025-12-31", "2026-01-01", "2026-01-02"]),
        (
            "CronTriggerTimetable('@daily', timezone='UTC', interval=timedelta(hours=30))",
            [None, "2025-12-30", "2025-12-31"],
        ),
    ],
)
def test_a_timetable_gives_neighbouring_dates_beyond_the_dag_s_own(old, timetable, expected):
    dags = old(f"""
        from airflow.timetables.interval import CronDataIntervalTimetable
        from airflow.timetables.trigger import CronTriggerTimetable
        class Own(CronDataIntervalTimetable): pass
        with DAG("d", timetable={timetable}, start_date=START, end_date=START):
            task(lambda prev_ds, ds, next_ds: [prev_ds, ds, next_ds], task_id="t")()
    """)
    (run,) = testing.feed(dags["d"], [], at="2025-12-31T12:00Z", until="2d").runs
    assert run.tasks["t"].result == expected
