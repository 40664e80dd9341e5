"""DAGs under `headrace up`, with real workers, a real PostgreSQL and a real HTTP server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest

from tests.sdk.airflow.dags import dag_file, instances
from tests.support.postgres import PASSWORD, Postgres
from tests.support.site import Site, states

pytestmark = pytest.mark.integration

NATIVE = """
    @workflow
    def land():
        task(lambda: context().emit("raw", {"rows": 2}), name="emit")()

    @workflow(on=Asset("checked"))
    def report():
        task(lambda: "airflow" in sys.modules, name="read")()
"""
JOB = """
    resources:
      jobs:
        check:
          tags: {headrace.on: clean, headrace.outlets.compare: checked}
          tasks:
            - task_key: compare
              condition_task: {op: EQUAL_TO, left: a, right: a}
"""
DAGS = """
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.providers.standard.sensors.filesystem import FileSensor
    from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor
    from airflow.sdk import CronDataIntervalTimetable
    from marks import gate, mark

    RAW, CLEAN = Asset("raw"), Asset("clean")

    with DAG("clean", schedule=[RAW]):
        @task(inlets=[RAW], outlets=[CLEAN])
        def scrub(inlet_events, outlet_events, asset_state_store):
            asset_state_store[CLEAN].set("n", len(inlet_events[RAW]))
            outlet_events[CLEAN].extra = inlet_events[RAW][-1].extra | {
                "n": asset_state_store[CLEAN].get("n")
            }
        scrub()

    daily = CronDataIntervalTimetable("@daily", "UTC")
    with DAG("daily", schedule=daily, start_date=START, end_date=START + timedelta(days=1),
             catchup=True, max_active_runs=1):
        BashOperator(task_id="t", bash_command=(
            "echo {{ ds }} {{ data_interval_end | ds }} {{ dag_run.run_type.value }} "
            "{{ prev_data_interval_end_success | ds if prev_data_interval_end_success else 0 }}"
        ))

    with DAG("mends"):
        @task
        def part(x, task_state_store):
            mark(f"part {x}")
            task_state_store.set("tries", tries := task_state_store.get("tries", 0) + 1)
            assert x != 2 or tries > 1
            return x

        @task_group
        def g(x):
            return task(lambda x: x * 10, task_id="scale")(part(x))

        task(lambda xs: sum(xs), task_id="total")(g.expand(x=[1, 2]))

    with DAG("crashes"):
        told = lambda context: mark(f"{context['ti'].task_id}: {context['exception']}")
        task(lambda: os._exit(7), task_id="dies", on_failure_callback=told)()
        task(lambda: 1 / 0, task_id="raises", on_failure_callback=told)()
        task(lambda: os._exit(7), task_id="dies_too", email="dies@example.com")()
        task(lambda: 1 / 0, task_id="raises_too", email="raises@example.com")()

    def send_email(to, *_, **__):
        mark(f"e-mail: {to}")

    with DAG("prints"):
        BashOperator(task_id="t", bash_command="echo $AIRFLOW_CONN_UNUSED")

    with DAG("waits", params={"path": ""}):
        TimeDeltaSensor(task_id="timer", delta=timedelta(days=1), deferrable=True)
        FileSensor(task_id="file", filepath="{{ params.path }}", deferrable=True, poke_interval=0.6)
        ExternalTaskSensor(task_id="other", external_dag_id="land", poke_interval=600)

    class Job(BaseOperator):
        def execute(self, context):
            gate("job")

        def on_kill(self):
            mark("job stopped")

    with DAG("killed"):
        Job(task_id="job")

    with DAG("once", schedule="@once", start_date=START, is_paused_upon_creation=False):
        BashOperator(task_id="t", bash_command="echo {{ ds }}")

    with DAG("parent"):
        TriggerDagRunOperator(task_id="start", trigger_dag_id="waits", wait_for_completion=True,
                              conf={"path": "{{ dag_run.conf.path }}"})
"""
DEFERS = """
    from contextlib import suppress
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.triggers.base import BaseTrigger, TriggerEvent
    from marks import gate, mark

    class Gate(BaseTrigger):
        def serialize(self):
            return "dags.Gate", {}

        async def run(self):
            with suppress(FileNotFoundError):
                gate("poll")
            yield TriggerEvent(1)

    class Job(BaseOperator):
        def execute(self, context):
            mark("submitted")
            self.defer(trigger=Gate(), method_name="done")

        def done(self, context, event):
            mark("resumed")

    with DAG("child"):
        Job(task_id="job")

    with DAG("parent"):
        TriggerDagRunOperator(task_id="start", trigger_dag_id="child", wait_for_completion=True)
"""
PROVIDERS = """
    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator as Sql
    from airflow.providers.http.operators.http import HttpOperator
    from airflow.providers.http.sensors.http import HttpSensor
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    with DAG("providers"):
        ready = HttpSensor(task_id="ready", http_conn_id="api", endpoint="ready",
                           mode="reschedule", poke_interval=0.1)
        get = {"http_conn_id": "api", "method": "GET", "response_filter": lambda it: it.json()}
        fetch = HttpOperator(task_id="fetch", endpoint="orders/{{ ds }}", **get)
        HttpOperator(task_id="deferred", endpoint="later", deferrable=True, **get)
        create = Sql(task_id="create", conn_id="db", sql="queries/create.sql")
        insert = Sql(task_id="insert", conn_id="db", parameters=fetch.output,
                     sql="INSERT INTO orders VALUES (%(path)s)")

        @task
        def read():
            hook = PostgresHook("by_environment")
            print("logging in with", hook.connection.password)
            return hook.get_first("SELECT path FROM orders")[0]

        ready >> fetch
        create >> insert >> read()
"""
AIRFLOW_2 = """
from datetime import datetime
from airflow import DAG
from airflow.hooks.postgres_hook import PostgresHook
from airflow.operators.postgres_operator import PostgresOperator
from airflow.operators.python_operator import PythonOperator

def read(execution_date, **context):
    return [execution_date.day, PostgresHook("db").get_records("SELECT * FROM days ORDER BY n")]

first = datetime(2026, 1, 1)
with DAG("old", default_args={"postgres_conn_id": "db", "start_date": first, "end_date": first}):
    create = PostgresOperator(task_id="create", sql="CREATE TABLE days (n int, day text)")
    insert = PostgresOperator.partial(
        task_id="insert", postgres_conn_id="db", sql="INSERT INTO days VALUES (%s, '{{ next_ds }}')"
    ).expand(parameters=[[1], [2]])
    create >> insert >> PythonOperator(task_id="read", python_callable=read, provide_context=True)
"""


class Api(BaseHTTPRequestHandler):
    polls = 0

    def do_GET(self):
        Api.polls += self.path == "/ready"
        self.send_response(404 if self.path == "/ready" and Api.polls < 3 else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"path": self.path}).encode())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """With one slot, so that whatever held it while it waited would stop all the rest."""
    folder = tmp_path_factory.mktemp("served")
    (folder / "home").mkdir()
    with (
        Site(folder, str(folder / ".bus"), "headrace") as site,
        Postgres() as site.database,
        ThreadingHTTPServer(("127.0.0.1", 0), Api) as api,
    ):
        threading.Thread(target=api.serve_forever, daemon=True).start()
        site.database.execute("CREATE ROLE reader LOGIN SUPERUSER PASSWORD 'from-the-environment'")
        site.write("dags.py", dag_file(DAGS))
        site.write("check.yml", JOB)
        site.write("providers.py", dag_file(PROVIDERS))
        (site.project / "old.py").write_text(AIRFLOW_2)
        site.write("queries/create.sql", "CREATE TABLE orders (path text) -- {{ ds }}")
        site.env |= {
            "HOME": str(folder / "home"),
            "HEADRACE_CACHE_DIR": str(folder / ".cache"),
            "HEADRACE_SECRET_DB": site.database.url,
            "AIRFLOW_CONN_BY_ENVIRONMENT": site.database.url.replace(
                f"headrace:{PASSWORD}", "reader:from-the-environment"
            ),
            "AIRFLOW_CONN_API": f"http://127.0.0.1:{api.server_port}",
            "AIRFLOW_CONN_FS_DEFAULT": "fs://",
            "AIRFLOW_CONN_UNUSED": "ftp://me:never-asked-for@host",
            "AIRFLOW__EMAIL__EMAIL_BACKEND": "dags.send_email",
        }
        site.process = site.up(NATIVE, "--slots", 1, "--port", 0)
        yield site
        api.shutdown()


def test_the_postgres_and_http_providers(served):
    run = served.client.wait(served.client.start("providers", at="2026-03-01"))

    assert set(states(run).values()) == {"success"}, run.tasks
    assert served.database.execute("SELECT * FROM orders") == [("/orders/2026-03-01",)]
    assert run.tasks["read"].result == "/orders/2026-03-01"
    assert (run.tasks["deferred"].result, Api.polls) == ({"path": "/later"}, 3)
    log = served.cli("logs", run.id).stdout
    assert "logging in with ***" in log
    assert "CREATE TABLE orders (path text) -- 2026-03-01" in log


def test_an_airflow_2_dag_starts_paused_and_then_catches_up(served):
    assert served.client.runs("old") == []

    served.client.resume("old")

    (run,) = served.ended("old")
    first, rows = run.tasks["read"].result
    assert first == 1
    # Airflow stores a tuple with its type.
    assert [row["__data__"] for row in rows] == [[1, "2026-01-02"], [2, "2026-01-02"]]


def test_assets_join_all_three_formats_and_airflow_stays_in_its_workers(served):
    served.client.start("land")

    (report,) = served.ended("report")

    assert served.ended("check")[0].events[0].data == {"rows": 2, "n": 1}
    assert report.tasks["read"].result is False
    assert not any(
        "pendulum" in each.path for each in psutil.Process(served.process.pid).memory_maps()
    )
    assert list((served.folder / "home").iterdir()) == []
    assert list(served.folder.rglob("airflow.db")) == []


def test_data_intervals_catch_up_and_backfill(served):
    assert "`headrace resume daily` arms it, and catches up on 2 past" in (
        served.process.log.read_text()
    )
    assert served.client.runs("daily") == []
    served.client.resume("daily")
    runs = served.ended("daily", count=2)
    assert [run.tasks["t"].result for run in runs] == [
        "2026-01-01 2026-01-02 scheduled 0",
        "2026-01-02 2026-01-03 scheduled 2026-01-02",
    ]

    late = served.cli("backfill", "daily", "--from", "2026-01-03", "--to", "2026-01-03", status=2)
    assert "starts at 2026-01-01 00:00 and ends at 2026-01-02 00:00" in late.stderr
    served.cli(
        "backfill", "daily", "--from", "2026-01-02", "--to", "2026-01-03", "--include-succeeded"
    )

    result = served.ended("daily", count=3)[-1].tasks["t"].result
    assert result == "2026-01-02 2026-01-03 backfill 2026-01-02"


def test_a_repair_runs_only_the_instances_that_failed(served):
    run = served.client.wait(served.client.start("mends"))
    assert (run.state, instances(run.tasks)["g.scale[1]"]) == ("failed", "upstream_failed")

    mended = served.json("repair", run.id, "--wait")

    assert mended["tasks"]["total"]["result"] == 30
    assert [mark for mark in served.marks() if "part" in mark] == ["part 1", "part 2", "part 2"]
    bearer = {"authorization": f"Bearer {served.process.token}"}
    for page in (f"runs/{run.id}", "workflows/mends/graph", "workflows/waits/start", "assets"):
        assert httpx.get(f"{served.process.url}/{page}", headers=bearer, timeout=60).is_success


def test_a_failure_is_called_back_once_even_if_the_worker_dies(served):
    served.client.wait(served.client.start("crashes"))

    assert sorted(mark for mark in served.marks() if ": " in mark) == [
        "dies: The task's process exited with status 7.",
        "e-mail: dies@example.com",
        "e-mail: raises@example.com",
        "raises: division by zero",
    ]


def test_a_password_in_the_environment_is_masked_though_no_task_asks_for_it(served):
    run = served.client.wait(served.client.start("prints"))
    assert "ftp://me:***@host" in served.cli("logs", run.id).stdout
    assert "never-asked-for" not in str(run)


def test_a_dag_scheduled_once_runs_for_its_start_date(served):
    assert served.ended("once")[0].tasks["t"].result == "2026-01-01"


def test_cancelling_lets_an_operator_stop_its_job(served):
    gate = served.gate("job")
    run_id = served.client.start("killed")
    gate.wait_for_task()

    served.client.cancel(run_id)

    assert served.client.wait(run_id).state == "cancelled"
    assert "job stopped" in served.marks()


@pytest.mark.long
def test_on_kafka(kafka_site):
    kafka_site.write("dags.py", dag_file(DAGS))
    kafka_site.up(NATIVE)
    kafka_site.client.start("land")

    (clean,) = kafka_site.ended("clean")
    mends = kafka_site.client.wait(kafka_site.client.start("mends"))

    assert clean.state == "success"
    assert kafka_site.json("repair", mends.id, "--wait")["tasks"]["total"]["result"] == 30


@pytest.mark.long
def test_a_deferral_and_a_triggered_run_outlive_a_kill_in_mid_poll(site):
    gate = site.gate("poll")
    site.write("dags.py", dag_file(DEFERS))
    first = site.up()
    parent = site.client.start("parent")
    gate.wait_for_task()

    first.kill()
    first.wait()
    (site.folder / "gates" / "poll").unlink()
    site.up()

    assert states(site.client.wait(parent)) == {"start": "success"}
    assert site.marks() == ["submitted", "resumed"]
    assert [run.tasks["job"].attempts for run in site.ended("child")] == [1]


def test_waits_hold_no_slot_and_end_with_their_parent(served):
    path = served.folder / "arrives"
    parent = served.client.start("parent", params={"path": str(path)})
    child = served.reaches("waiting", "file").run_id
    for task in ("timer", "other"):
        served.reaches("waiting", task, child)
    assert child in served.cli("why", parent).stdout

    path.touch()
    served.reaches("success", "file", child)
    served.client.cancel(parent)

    assert states(served.client.wait(parent)) == {"start": "cancelled"}
    assert states(served.client.show(child)) == {
        "timer": "cancelled",
        "file": "success",
        "other": "cancelled",
    }
