"""What an operator is served while it runs."""

from datetime import date, timedelta
from pathlib import Path

import pytest

from headrace import task, testing, workflow
from headrace.airflow import operator

CONTROLLER = """
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor

    with DAG("child", params={"n": 1}):
        task(lambda params, dag_run: [6 // params["n"], dag_run.conf], task_id="work")()

    def trigger(name, **options):
        return TriggerDagRunOperator(task_id=name, trigger_dag_id="child", **options)
"""


def results(run):
    return {name: task.result for name, task in run.tasks.items()}


def test_xcoms_are_results_and_values_and_keep_their_types(run):
    ended = run(
        """
        @task(multiple_outputs=True)
        def make(ti):
            ti.xcom_push("own", ti.xcom_pull(key="own") or "first")
            return {"when": START, "pair": (1, 2)}

        @task
        def use(when, ti):
            pair = ti.xcom_pull("make", key="pair")
            return [when.year, type(pair).__name__, ti.xcom_pull("absent")]

        use(make()["when"]) >> BashOperator(
            task_id="shell", bash_command="echo {{ ti.xcom_pull('make', key='own') }} {{ ds }}"
        )
    """,
        at="2026-03-01",
    )
    assert results(ended)["use"] == [2026, "tuple", None]
    assert results(ended)["shell"] == "first 2026-03-01"
    assert ended.tasks["make"].values["own"] == "first"


def test_a_clean_up_pulls_what_the_last_failed_attempt_pushed(run):
    ended = run("""
        @task(retries=1)
        def start(ti):
            ti.xcom_push(f"cluster{ti.try_number}", "c")
            raise RuntimeError

        start() >> task(
            lambda ti: [ti.xcom_pull("start", key=f"cluster{n}") for n in (1, 2)],
            task_id="stop", trigger_rule="all_done",
        )()
    """)
    assert results(ended)["stop"] == [None, "c"]


def test_retries_back_off_and_callbacks_see_each_failure(run, tmp_path):
    log = tmp_path / "calls"
    ended = run(f"""
        def note(event):
            return lambda c: print(event, c["ti"].task_id, repr(c.get("exception")),
                                   file=open({str(log)!r}, "a"), flush=True)

        dag.on_failure_callback = note("run")

        @task(retries=2, retry_delay=timedelta(minutes=1), retry_exponential_backoff=3,
              on_retry_callback=note("retry"), on_failure_callback=note("failure"))
        def flaky(task_state_store):
            task_state_store.set("seen", seen := task_state_store.get("seen", 0) + 1)
            raise KeyError(seen)

        @task(retries=5)
        def hopeless():
            raise AirflowFailException("no")

        flaky() >> hopeless.override(trigger_rule="all_done")()
    """)
    assert [ended.tasks[name].attempts for name in ("flaky", "hopeless")] == [3, 1]
    assert ended.tasks["flaky"].error == "KeyError: 3 (at dags.py:13)"
    assert timedelta(minutes=4) <= ended.elapsed < timedelta(minutes=8)
    assert log.read_text().splitlines() == [
        *("retry flaky KeyError(1)", "retry flaky KeyError(2)", "failure flaky KeyError(3)"),
        "run flaky None",
    ]


def test_a_run_s_callback_sees_how_it_and_its_failed_task_ended(run, tmp_path):
    run(f"""
        def tell(context):
            ti, run = context["ti"], context["dag_run"]
            print(ti.task_id, ti.state.value, ti.try_number, run.state.value,
                  bool(run.end_date), file=open({str(tmp_path / "told")!r}, "w"), flush=True)

        dag.on_failure_callback = tell
        task(lambda: 1 / 0, task_id="t", retries=1)() >> EmptyOperator(task_id="later")
    """)
    assert (tmp_path / "told").read_text() == "t failed 2 failed True\n"


def test_no_instance_or_retry_sees_what_another_rendered_in_place(run):
    ended = run("""
        class Pod:
            template_fields = ("name",)

            def __init__(self):
                self.name = "{{ ti.map_index }}.{{ ti.try_number }}"

        @task(retries=1)
        def show(pod, x, ti):
            assert ti.try_number == 2
            return pod.name

        show.partial(pod=Pod()).expand(x=[0, 1])
        task_group(group_id="g")(lambda x: show(Pod(), x)).expand(x=[0, 1])
    """)
    assert results(ended)["show"] == ["0.2", "1.2"]
    assert [each.result for each in ended.tasks["g"].items.values()] == ["0.2", "1.2"]


def test_an_execution_timeout_interrupts_the_task(run):
    ended = run(
        "task(lambda: time.sleep(600), task_id='t', execution_timeout=timedelta(seconds=0.05))()"
    )
    assert ended.tasks["t"].error.startswith("AirflowTaskTimeout")


def test_params_are_typed_and_conf_is_what_was_given(run):
    body = "task(lambda params, dag_run: [dict(params), dag_run.conf], task_id='t')()"
    dag = "params={'n': Param(1, type='integer', maximum=5), 'tag': 'x'}"

    assert results(run(body, dag))["t"] == [{"n": 1, "tag": "x"}, {}]
    assert results(run(body, dag, params={"n": 1, "more": [2]}))["t"] == [
        {"n": 1, "tag": "x", "more": [2]},
        {"n": 1, "more": [2]},
    ]
    assert "greater than the maximum" in run(body, dag, params={"n": 9}).tasks["t"].error


def test_variables_and_connections_come_from_headrace_or_the_environment(run, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", "s3://bucket")
    ended = run(
        """
        from airflow.sdk import Connection

        @task
        def read(var, conn):
            Variable.set("Mark", {"at": 3}, serialize_json=True)
            found = [Variable.get("REGION"), var["json"].limits, Variable.get("no", default=0)]
            return [*found, conn.db.host, conn.api.port, conn.lake.host]

        read() >> task(lambda: Variable.get("Mark", deserialize_json=True), task_id="later")()
        task(lambda: Connection.get("absent"), task_id="absent")()
        task(lambda: Connection.get("garbled"), task_id="garbled")()
        task(lambda: Connection.get("db").password, task_id="leak")()
        """,
        variables={"region": "eu", "limits": {"rows": 5}},
        secrets={
            "db": "postgresql://me:hunter22@warehouse/x",
            "api": '{"conn_type": "http", "port": 81}',
            "garbled": "{not json",
        },
    )
    assert results(ended)["read"] == ["eu", {"rows": 5}, 0, "warehouse", 81, "bucket"]
    assert results(ended)["later"] == {"at": 3}
    assert ended.tasks["absent"].error.endswith("Or set AIRFLOW_CONN_ABSENT.")
    assert "neither a connection's URI nor its JSON" in ended.tasks["garbled"].error
    assert "holds a secret" in ended.tasks["leak"].error


def test_a_task_in_another_python_is_served_too(run):
    ended = run(
        """
        @task.external_python(python=__import__("sys").executable)
        def elsewhere(x):
            from airflow.sdk import Connection, Variable
            return [x, Variable.get("k"), Variable.get("no", default=0), Connection.get("c").schema]

        elsewhere(1)
        """,
        variables={"k": "v"},
        secrets={"c": "postgres://host/shop"},
    )
    assert results(ended) == {"elsewhere": [1, "v", 0, "shop"]}


def test_outlets_update_assets_once_with_their_extras(run):
    ended = run("""
        @task(outlets=[Asset("plain"), Asset(name="rich", uri="s3://b/k"), AssetAlias("any")])
        def publish(outlet_events):
            outlet_events[Asset(name="rich", uri="s3://b/k")].extra = {"rows": 3}
            outlet_events[AssetAlias("any")].add(Asset("found"))

        publish()
        EmptyOperator(task_id="empty", outlets=[Asset("marker")])
        BashOperator(task_id="fails", bash_command="false", outlets=[Asset("never")])
    """)
    assert sorted((each.asset, each.data) for each in ended.updates) == [
        *(("alias:any", None), ("found", None), ("marker", None), ("plain", None)),
        ("rich", {"rows": 3}),
    ]


def test_dates_are_in_utc_whatever_the_dag_s_zone(run):
    ended = run(
        "BashOperator(task_id='t', bash_command='echo {{ ds }} {{ data_interval_end }}')",
        "schedule='@daily', start_date=__import__('pendulum').datetime(2026, 1, 1, tz='Japan')",
        events=[{"kind": "cron", "name": "@daily"}],
        at="2026-03-01",
    )
    assert results(ended)["t"] == "2026-02-28 2026-02-28 15:00:00+00:00"


def test_a_run_on_assets_has_their_events_and_no_logical_date(run):
    ended = run(
        """
        @task
        def t(triggering_asset_events, dag_run):
            (event,) = triggering_asset_events[Asset(name="a", uri="s3://b/a")]
            return [event.extra, dag_run.logical_date, dag_run.run_type]
        t()
        """,
        "schedule=[Asset(name='a', uri='s3://b/a')]",
        events=[{"name": "a", "data": {"rows": 1}}],
    )
    assert results(ended)["t"] == [{"rows": 1}, None, "asset_triggered"]


def test_a_rescheduling_sensor_spends_no_attempt_and_times_out_from_its_first_poll(run):
    ended = run("""
        @task.sensor(mode="reschedule", poke_interval=600)
        def third(task_reschedule_count):
            return task_reschedule_count == 2

        @task.sensor(mode="reschedule", poke_interval=600, timeout=0.2, soft_fail=True)
        def never():
            time.sleep(0.05)

        third(), never()
    """)
    assert (ended.tasks["third"].state, ended.tasks["third"].attempts) == ("success", 1)
    assert ended.tasks["never"].state == "skipped"
    assert ended.elapsed > timedelta(minutes=19)


def test_triggering_another_dag_and_waiting_for_it(load):
    dags = load(
        CONTROLLER
        + """
    with DAG("parent"):
        at = {"logical_date": "{{ logical_date }}"}
        waits = {"wait_for_completion": True}
        chain(
            trigger("first", conf={"n": 2, "conf": "{{ ds }}"}, **waits, **at),
            trigger("again", skip_when_already_exists=True, **at),
        )
        trigger("fails", conf={"n": 0}, **waits)
        trigger("may_fail", conf={"n": 0}, allowed_states=["failed"], failed_states=[], **waits)
        trigger("forgets", conf={"n": 0})
        TriggerDagRunOperator(task_id="unknown", trigger_dag_id="chlid")
        ExternalTaskSensor(task_id="task", external_dag_id="child", external_task_id="work")
        ExternalTaskSensor(task_id="run", external_dag_id="child", deferrable=True,
                           poke_interval=0.05)
        ExternalTaskSensor(task_id="yesterday", external_dag_id="child", timeout=0,
                           execution_delta=timedelta(days=1), soft_fail=True)
    """
    )

    ended = testing.run(dags["parent"], at="2026-03-01")

    assert {name: task.state for name, task in ended.tasks.items()} == {
        **dict.fromkeys(("first", "may_fail", "forgets", "task", "run"), "success"),
        **dict.fromkeys(("again", "yesterday"), "skipped"),
        **dict.fromkeys(("fails", "unknown"), "failed"),
    }
    assert "Did you mean 'child'?" in ended.tasks["unknown"].error
    (first,) = [c for c in ended.children if c.id == ended.tasks["first"].values["trigger_run_id"]]
    assert results(first)["work"] == [3, {"n": 2, "conf": "2026-03-01"}]
    assert len(ended.children) == 4


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("__import__('airflow').settings.Session()", "Headrace has no Airflow database"),
        ("ti.xcom_pull('t', include_prior_dates=True)", "only from its own run"),
        ("ti.get_dag('d')", "does not serve Airflow's GetDag request"),
    ],
)
def test_what_cannot_be_served_fails_the_task_at_its_line(run, code, error):
    failed = run(f"task(lambda ti: {code}, task_id='t')()").tasks["t"]
    assert error in failed.error
    assert failed.error.endswith("(at dags.py:3)")


def test_a_graph_that_differs_on_the_runner_does_not_run(load):
    source = """
        with DAG("d"):
            task(lambda x: x, task_id="t").expand(x=[0] * int(Variable.get("n")))
    """
    ended = testing.run(load(source, variables={"n": 2})["d"], variables={"n": 3})
    assert "did not give the graph of 'd' that was deployed" in ended.tasks["t"].error


@pytest.mark.parametrize(
    ("setting", "change"),
    [
        ("seen = []", "seen.append(x) or len(seen)"),
        ("count = 0", "globals().update(count=count + 1) or count"),
        ("box = type('Box', (), {'__module__': __name__})()", "vars(box).setdefault('x', x) // x"),
        ("add = (lambda seen: lambda x: seen.add(x) or len(seen))(set())", "add(x)"),
        ("numbers = __import__('itertools').count(1)", "next(numbers)"),
        ("numbers = (n for n in (1, 2))", "next(numbers)"),
        ("text = __import__('io').StringIO()", "text.write('a') and text.tell()"),
        ("box = __import__('types').SimpleNamespace()", "vars(box).setdefault('x', x) // x"),
        ("add = lambda x, seen=[]: seen.append(x) or len(seen)", "add(x)"),
    ],
)
def test_no_task_sees_what_another_left_in_memory(load, setting, change):
    dag = load(f"""
        {setting}
        with DAG("d"):
            task(lambda x: {change}, task_id="t").expand(x=[1, 2])
    """)["d"]
    assert results(testing.run(dag))["t"] == [1, 1]


def test_tasks_that_change_nothing_share_an_import(run):
    ended = run("""
        made = os.urandom(8).hex()
        show = task(lambda x=None: made, task_id="show")
        task_group(group_id="g")(lambda x: show(x)).expand(x=show.expand(x=[show(), 2]))
    """)
    found = results(ended)
    assert {*found["show__1"], *(it.result for it in ended.tasks["g"].items.values())} == {
        found["show"]
    }


def test_each_run_imports_the_file_and_its_helpers_afresh(load, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "where.py").write_text(
        "from airflow.sdk import Variable\nREGION = Variable.get('region', default=None)"
    )
    dag = load("""
        from shared import where
        with DAG("d"):
            task(lambda: where.REGION, task_id="t")()
    """)["d"]
    for region in ("eu", "us"):
        assert results(testing.run(dag, variables={"region": region})) == {"t": region}


def test_an_operator_is_one_task_of_a_native_workflow():
    @operator(retries=1)
    def shout(word: str):
        from airflow.providers.standard.operators.bash import BashOperator

        command = "test {{ ti.try_number }} = 2 && echo $WORD {{ params.mark }} {{ ds }}"
        return BashOperator(task_id="shout", bash_command=command, env={"WORD": word})

    @operator
    def forgets():
        pass

    @task
    def count(lines: list[str]):
        return sorted(lines)

    @workflow
    def loud(mark: str = "ho"):
        count(shout.map(["a", "b"]))
        forgets()

    ended = testing.run(loud, at="2026-03-01")

    assert results(ended)["count"] == ["a ho 2026-03-01", "b ho 2026-03-01"]
    assert "must make and return one new operator" in ended.tasks["forgets"].error


def test_an_operator_s_function_takes_typed_values():
    @task
    def monday() -> date:
        return date(2026, 3, 2)

    @operator
    def name(day):
        from airflow.providers.standard.operators.bash import BashOperator

        return BashOperator(task_id="name", bash_command=f"echo {day:%A}")

    assert results(testing.run(workflow(lambda: name(monday()), name="typed")))["name"] == "Monday"


def test_an_operator_sees_a_typed_parameter_as_json():
    @operator
    def show():
        from airflow.providers.standard.operators.bash import BashOperator

        return BashOperator(task_id="show", bash_command="echo {{ params.folder }}")

    @workflow
    def typed(folder: Path = Path("/in")):
        show()

    assert results(testing.run(typed)) == {"show": "/in"}


def test_sys_exit_fails_a_task_and_is_retried_as_in_airflow(run):
    ended = run("""
        options = dict(retries=1, retry_delay=timedelta(0))
        task(lambda: __import__("sys").exit(0), task_id="t", **options)()
    """).tasks["t"]
    assert (ended.state.value, ended.attempts) == ("failed", 2)
    assert "Return from it instead" in ended.error
