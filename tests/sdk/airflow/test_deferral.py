"""A deferred operator's trigger, in `headrace.testing`."""

from types import SimpleNamespace

import pytest

from headrace import testing, workflow
from headrace.airflow import home, operator
from headrace.airflow.api.saved_state import Deferral, load_state


@pytest.fixture
def waiting(load):
    """The task of an operator whose trigger does this, and then fires."""

    def waiting(body, argument="None", **options):
        dag = load(f"""
            import asyncio
            from airflow.triggers.base import BaseTrigger, TriggerEvent

            class Trigger(BaseTrigger):
                def __init__(self, given):
                    super().__init__()
                    self.given = given

                def serialize(self):
                    return f"{{__name__}}.Trigger", {{"given": self.given}}

                async def run(self):
                    {(chr(10) + " " * 20).join(body)}
                    yield TriggerEvent("fired")

            class Waits(BaseOperator):
                def execute(self, context):
                    self.defer(trigger=Trigger({argument}), method_name="done")

                def done(self, context, event):
                    return event

            with DAG("d"):
                Waits(task_id="t")
        """)["d"]
        return testing.run(dag, **options).tasks["t"]

    return waiting


def test_how_a_trigger_can_end(load):
    dag = load("""
        import asyncio
        from airflow.triggers.base import BaseTrigger, TaskSkippedEvent, TriggerEvent

        class Rounds(BaseTrigger):
            def __init__(self, count):
                super().__init__()
                self.count = count

            def serialize(self):
                return f"{__name__}.Rounds", {"count": self.count}

            async def run(self):
                for _ in range(self.count or 0):
                    await asyncio.sleep(0.05)
                yield TriggerEvent(START) if 1 / self.count > 0 else TaskSkippedEvent()

        class Waits(BaseOperator):
            def __init__(self, count, patience=None, **options):
                super().__init__(**options)
                self.count, self.patience = count, patience

            def execute(self, context):
                context["ti"].xcom_push("before", 1)
                self.defer(trigger=Rounds(self.count), method_name="done", kwargs={"job": 7},
                           timeout=self.patience)

            def done(self, context, event, job):
                return [event.year, job]

        with DAG("d"):
            Waits(task_id="fires", count=3)
            Waits(task_id="ends_itself", count=-1)
            Waits(task_id="breaks", count=0)
            Waits(task_id="late", count=10**6, patience=timedelta(seconds=0.05))
    """)["d"]

    ended = testing.run(dag)

    fires = ended.tasks["fires"]
    assert (fires.result, fires.values, fires.attempts) == ([2026, 7], {"before": 1}, 1)
    assert ended.tasks["ends_itself"].state == "skipped"
    assert "ZeroDivisionError" in ended.tasks["breaks"].error
    assert ended.tasks["late"].error.startswith("TaskDeferralTimeout")


def test_a_trigger_is_started_once_and_keeps_what_it_holds(waiting, tmp_path):
    task = waiting(
        [
            f"print('started', file=open({str(tmp_path / 'starts')!r}, 'a'), flush=True)",
            "began = time.monotonic()",
            "while time.monotonic() - began < 0.2: await asyncio.sleep(0.06)",
        ]
    )
    assert (task.result, (tmp_path / "starts").read_text()) == ("fired", "started\n")


def test_a_trigger_s_own_timeout_is_reached(waiting):
    task = waiting(["async with asyncio.timeout(0.05): await asyncio.sleep(3600)"])
    assert "Trigger failure: TimeoutError" in task.error


def test_a_trigger_is_served_and_may_be_given_a_secret(waiting):
    task = waiting(
        ["assert await asyncio.to_thread(Variable.get, 'token') == self.given"],
        "Variable.get('token')",
        secrets={"token": "hunter22"},
    )
    assert task.result == "fired"


def test_undeclared_secrets_are_known_by_their_shape_or_their_variable(monkeypatch):
    home.isolate()
    from headrace.airflow.secret_detection import may_hold_secret

    monkeypatch.setenv("SHOP_PASSWORD", "opensesame")
    monkeypatch.setenv("TOKEN_TTL", "60")
    secret = [
        "postgresql://me:hunter2@db/shop",
        "curl -H 'X-Auth: Bearer abcdef123456'",
        "https://files.example.com/a?sv=1&sig=abc",
        "Server=db;Pwd=hunter2",
        "-----BEGIN RSA PRIVATE KEY-----",
        "login opensesame",
    ]
    plain = ["s3://bucket/day=1/key=2", "https://example.com:8080/a@b", "60", "Basic plan", 7, None]
    found = [each for each in (*secret, *plain) if may_hold_secret([{"given": [{"a": each}]}])]
    assert found == secret


def test_a_native_task_s_timeout_ends_its_wait():
    @operator(timeout=0.1)
    def never():
        from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync

        return DateTimeSensorAsync(task_id="never", target_time="2999-01-01T00:00:00+00:00")

    ended = testing.run(workflow(lambda: never(), name="waits"))
    assert "Trigger timeout" in ended.tasks["never"].error


def test_a_trigger_that_exits_fails_its_task(waiting):
    assert "The trigger called exit(3)" in waiting(["raise SystemExit(3)"]).error


def test_an_operator_may_start_from_its_trigger(run, tmp_path):
    (tmp_path / "2026-03-01").touch()
    ended = run(
        f"""
        from airflow.triggers.base import StartTriggerArgs

        class Waits(BaseOperator):
            template_fields, filepath, start_from_trigger = ("filepath",), None, True
            start_trigger_args = StartTriggerArgs(
                "airflow.providers.standard.triggers.file.FileTrigger", "done",
                {{"filepath": "{tmp_path}/{{{{ ds }}}}"}}, {{"since": START}}, timedelta(minutes=1),
            )

            def done(self, context, event, since):
                return [event, since.year]

        Waits(task_id="t")
        """,
        at="2026-03-01",
    )
    assert ended.tasks["t"].result == [True, 2026]


def test_a_deferral_that_an_earlier_version_stored_is_read():
    polled = {"method": "done", "arguments": {}, "trigger": "a.B", "sleeps": 3, "stays": True}
    notes = load_state({"attempt": 1, "deferral": polled}, 1, SimpleNamespace(load=dict))
    assert notes.deferral == Deferral("done", {}, "a.B")
