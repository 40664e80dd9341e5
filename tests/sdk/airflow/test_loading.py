"""What a DAG's options become, and what is refused."""

from datetime import UTC, datetime, timedelta
from zipfile import ZipFile

import msgspec
import pytest

from headrace import testing
from headrace.client.deploy.first_deploys import notice_of
from headrace_model.errors import DefinitionError
from headrace_model.policy import Limit
from headrace_model.spec import SPEC_FORMAT, decode_spec
from tests.sdk.airflow.dags import dag_file

TIMETABLES = """
    from airflow.sdk import CronDataIntervalTimetable, CronTriggerTimetable
    from airflow.sdk import AssetOrTimeSchedule
    from airflow.timetables.trigger import MultipleCronTriggerTimetable
    import pendulum
    a, b, c = map(Asset, "abc")
"""


@pytest.fixture
def scheduled(load):
    def scheduled(schedule, more="start_date=START"):
        return load(f"{TIMETABLES}    dag = DAG('d', schedule={schedule}, {more})")["d"].spec

    return scheduled


@pytest.mark.parametrize(
    ("schedule", "trigger"),
    [
        ("'@quarterly'", "cron 0 0 1 */3 *"),
        ("timedelta(hours=2)", "every 2h"),
        ("'30 6 L * *'", "cron 0 30 6 L * ?"),
        ("'0 9 * * 1#2'", "cron 0 0 9 ? * MON#2"),
        ("'0 9 * * L5'", "cron 0 0 9 ? * FRIL"),
        ("'0 9 ? * 1-5'", "cron 0 0 9 ? * MON-FRI"),
        ("'@continuous', max_active_runs=1", "continuous"),
        ("[a, b]", "asset a & asset b"),
        ("a | (b & c)", "asset a | (asset b & asset c)"),
        ("CronTriggerTimetable('0 6 * * *', timezone='Asia/Tokyo')", "cron 0 6 * * * Asia/Tokyo"),
        (
            "MultipleCronTriggerTimetable('0 6 * * *', '30 9 * * 1', timezone='UTC')",
            "cron 0 6 * * * | cron 30 9 * * 1",
        ),
        (
            "AssetOrTimeSchedule(timetable=CronTriggerTimetable('@daily', timezone='UTC'), "
            "assets=a & b)",
            "(asset a & asset b) | cron 0 0 * * *",
        ),
    ],
)
def test_schedules(scheduled, schedule, trigger):
    assert scheduled(schedule).trigger.on.describe(str) == trigger


def test_a_cron_is_read_in_the_zone_of_the_start_date_and_catches_up_if_asked(scheduled):
    more = "start_date=pendulum.datetime(2026, 1, 1, tz='Europe/Paris'), catchup=True"
    spec = scheduled("'@daily'", more)
    assert (spec.trigger.timezone, spec.trigger.catchup, spec.overlap) == (
        *("Europe/Paris", "all", "queue"),
    )
    assert spec.trigger.start == datetime(2025, 12, 31, 23, tzinfo=UTC)


@pytest.mark.parametrize(
    ("schedule", "is_paused"),
    [
        ("'@daily'", False),
        ("'@daily', catchup=True", True),
        ("'@once'", True),
        ("'0 0 1 6 *', catchup=True", False),
        ("'@daily', catchup=True, is_paused_upon_creation=False", False),
        ("[a], catchup=True", False),
        ("'@daily', catchup=True, is_paused_upon_creation=True", True),
        ("[a], is_paused_upon_creation=True", True),
        ("None, is_paused_upon_creation=True", False),
    ],
)
def test_a_dag_starts_paused_if_it_asks_to_or_would_run_the_past(scheduled, schedule, is_paused):
    notice = notice_of("d", scheduled(schedule).trigger, datetime(2026, 3, 1, tzinfo=UTC))
    assert ("d starts paused" in (notice or "")) == is_paused


def test_a_task_s_options(load, tmp_path):
    (tmp_path / "pools.json").write_text('\ufeff{"db": {"slots": 3, "description": ""}}')
    spec = load("""
        from pendulum import duration
        with DAG("d", tags=["x"], max_active_runs=2, dagrun_timeout=duration(hours=1)):
            first = BashOperator(task_id="a", bash_command=":", pool="db", queue="big")
            first >> BashOperator(task_id="b", bash_command=":", priority_weight=5,
                                  max_active_tis_per_dag=1, depends_on_past=True)
    """)["d"].spec

    a, b = spec.root.nodes
    assert (spec.tags, spec.max_concurrent_runs, spec.timeout) == (("x",), 2, timedelta(hours=1))
    assert (a.policy.queue, a.policy.priority, b.policy.depends_on_past) == ("big", 4, True)
    assert (a.policy.limits, b.policy.limits) == (
        (Limit("db", 3),),
        (Limit("d:b", 1, counts_waiting=True),),
    )
    assert (spec.where, a.where, b.where) == ("dags.py:3", "dags.py:4", "dags.py:5")
    assert decode_spec(msgspec.json.encode(spec)) == spec


@pytest.mark.parametrize(
    ("schedule", "fix"),
    [
        ("type('Mine', (CronTriggerTimetable,), {})('@daily', timezone='UTC')", "Mine, is not"),
        ("'0 0 */2 * 1'", "read it differently"),
        ("'0 0 * * * 30'", "five plain fields"),
        ("MultipleCronTriggerTimetable('@daily', '@weekly', timezone='UTC')", "fire together"),
        ("[Asset.ref(uri='s3://b/k')]", "known by name"),
        ("'@daily', fail_fast=True", "fail_fast"),
    ],
)
def test_a_dag_that_cannot_be_followed_is_refused(scheduled, schedule, fix):
    with pytest.raises(DefinitionError, match=rf"^dags.py:7: The DAG 'd' cannot run here.*{fix}"):
        scheduled(schedule)


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ("pool='db'", "pools.json"),
        ("run_as_user='root'", "Replace run_as_user"),
        ("wait_for_downstream=True", "max_active_runs=1"),
        ("env={'DAY': '{{ execution_date }}'}", "Write logical_date instead"),
        ("pool='small', pool_slots=3", "takes 3 of the 2 slots"),
        ("end_date=START", "Give its dates to the DAG"),
    ],
)
def test_a_task_that_cannot_be_followed_is_refused(load, options, fix, tmp_path):
    (tmp_path / "pools.json").write_text('{"small": {"slots": 2}}')
    with pytest.raises(DefinitionError, match=rf"^dags.py:4: The task 't' cannot run here.*{fix}"):
        load(f"""
            with DAG("d", max_active_tasks=2):
                EmptyOperator(task_id="other"), EmptyOperator(task_id="third")
                BashOperator(task_id="t", bash_command=":", {options})
        """)


@pytest.mark.parametrize(
    ("given", "tasks", "slots"),
    [
        ("", "[EmptyOperator(task_id=f't{n}') for n in range(17)]", 16),
        ("", "[EmptyOperator(task_id=f't{n}') for n in range(16)]", None),
        ("max_active_tasks=3", "task(lambda x: x, task_id='t').expand(x=[1])", 3),
    ],
)
def test_max_active_tasks_limits_each_run_that_could_pass_it(load, given, tasks, slots):
    spec = load(f"with DAG('d', {given}): {tasks}")["d"].spec
    limits = {limit for node in spec.root.all_nodes() for limit in node.policy.limits}
    assert limits == ({Limit("d:max_active_tasks", slots, per_run=True)} if slots else set())
    assert spec.format == SPEC_FORMAT


def test_zipped_dags_are_named_and_other_archives_are_not(site):
    for name, member in (("packed.zip", "dag.py"), ("data.zip", "deep/dag.py")):
        with ZipFile(site.project / name, "w") as archive:
            archive.writestr(member, "from airflow.sdk import DAG")
    site.write("broken.zip", "no archive")
    (error,) = site.json("validate", site.project, status=2)["errors"]
    assert error.startswith("packed.zip: Zipped DAGs cannot run here. Unpack it")


def test_a_task_is_under_its_pool_its_run_s_limit_and_its_own(load, tmp_path):
    (tmp_path / "pools.json").write_text('{"db": {"slots": 5, "include_deferred": true}}')
    spec = load("""
        with DAG("d", max_active_tasks=1):
            EmptyOperator(task_id="a", pool="db", pool_slots=2, max_active_tis_per_dag=4)
            EmptyOperator(task_id="b")
    """)["d"].spec
    assert spec.root.nodes[0].policy.limits == (
        Limit("db", 5, takes=2, counts_waiting=True),
        Limit("d:max_active_tasks", 1, per_run=True),
        Limit("d:a", 4, counts_waiting=True),
    )


def test_a_repository_with_dags_plugins_and_tests(tmp_path):
    files = {
        "plugins/team.py": "from airflow.plugins_manager import AirflowPlugin\n"
        "def loud(text): return text.upper()\n"
        "class Team(AirflowPlugin): name, macros = 'team', [loud]",
        "plugins/tools/echo.py": dag_file("def echo(text): return text"),
        "tests/test_dags.py": dag_file("1 / 0"),
        "dags/common/names.py": "QUERY = 'sql/q.sql'",
        "dags/sql/q.sql": "\ufeffSELECT {{ macros.team.loud('a') }}\r\nFROM t",
        "dags/etl.py": dag_file("""
            from common.names import QUERY
            from tools.echo import echo

            @task(templates_dict={"query": QUERY}, templates_exts=[".sql"])
            def t(**kwargs):
                return [echo(kwargs["templates_dict"]["query"]), kwargs["execution_date"]]

            with DAG("etl"):
                t(**{"execution_date": "{{ ds }}"})
        """),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    ended = testing.run(testing.load_dags(tmp_path)["etl"], at="2026-03-01")

    assert ended.tasks["t"].result == ["SELECT A\nFROM t", "2026-03-01"]
    from_dags = testing.run(testing.load_dags(tmp_path / "dags")["etl"], at="2026-03-01")
    assert from_dags.tasks["t"].result == ended.tasks["t"].result


def test_a_path_out_of_a_mapped_group_and_back_is_refused(load):
    with pytest.raises(DefinitionError, match="leaves its mapped group and comes back"):
        load("""
            with DAG("d"):
                middle = EmptyOperator(task_id="middle")

                @task_group
                def g(x):
                    task(lambda x: x, task_id="first")(x) >> middle >> EmptyOperator(task_id="last")

                g.expand(x=[1])
        """)


def test_dags_from_factories_and_other_files_are_each_found_once(tmp_path):
    (tmp_path / "factory.py").write_text(
        dag_file("def make(name):\n    with DAG(name): task(lambda: name, task_id='t')()")
    )
    (tmp_path / "a_first.py").write_text("# airflow dag\nfrom factory import make\nmake('one')")
    (tmp_path / "b.py").write_text(dag_file("dag = DAG('two'); DAG('unnamed')"))
    (tmp_path / "c.py").write_text(dag_file("from b import dag"))
    (tmp_path / "old.py").write_text(dag_file("1 / 0"))
    (tmp_path / ".airflowignore").write_text("\ufeffold*  # retired\r\n!\n")

    dags = testing.load_dags(tmp_path)

    assert sorted(dags) == ["one", "two"]
    assert testing.run(dags["one"]).tasks["t"].result == "one"


def test_validate_names_each_problem_with_its_place_and_fix(site):
    problems = {
        "DAG('a', schedule_interval='@daily')": "needs a start_date",
        "from airflow.operators.subdag import SubDagOperator": "Use a TaskGroup",
        "import airflow.providers.nowhere": "Install apache-airflow-providers-nowhere",
        "from airflow.utils import session as s; f = lambda: s.create_session()": "no Airflow data",
        "f = lambda **context: context['execution_date']": "Write logical_date instead.",
        "dag = DAG('b', schedule='@once')": "Give it a start_date",
        "from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator "
        "as T; T(dag=(dag := DAG('c')), task_id='t', trigger_dag_id='b', trigger_run_id='x', "
        "skip_when_already_exists=True)": "Give it a logical_date",
    }
    for number, source in enumerate(problems):
        site.write(f"bad{number:02}.py", dag_file(source))
    site.write("good.py", dag_file("Variable.get('n', default=1); dag = DAG('good')"))
    with (site.project / "good.py").open("a") as file:
        file.write("\nEmptyOperator(task_id='t', dag=dag, executor_config={'image': 'big'})")

    report = site.json("validate", site.project, status=2)

    errors = sorted(report["errors"])
    assert len(errors) == len(problems), errors
    for number, (error, fix) in enumerate(zip(errors, problems.values(), strict=True)):
        assert error.startswith(f"bad{number:02}.py:2: ")
        assert fix in error
    assert list(report["workflows"]) == ["good"]
    assert any("set AIRFLOW_VAR_N" in warning for warning in report["warnings"])
    assert any("good.py:3: The executor_config of 't'" in each for each in report["warnings"])
