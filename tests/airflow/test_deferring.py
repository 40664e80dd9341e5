"""A deferred operator's trigger, which is started again at each poll."""

from datetime import timedelta

import pytest

from headrace import testing


@pytest.fixture
def waiting(load):
    """The task and the run of an operator whose trigger does this, and then fires."""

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
        ended = testing.run(dag, **options)
        return ended.tasks["t"], ended

    return waiting


def test_a_deferred_operator_waits_outside_its_worker(load):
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
                    await asyncio.sleep(3600)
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
    assert ended.elapsed >= timedelta(hours=3)
    assert ended.tasks["ends_itself"].state == "skipped"
    assert "ZeroDivisionError" in ended.tasks["breaks"].error
    assert ended.tasks["late"].error.startswith("TaskDeferralTimeout")


@pytest.mark.parametrize("rounds", [5, pytest.param(130, marks=pytest.mark.long)])
def test_a_count_of_rounds_is_reached_however_high_and_never_early(waiting, rounds):
    task, run = waiting([f"for n in range({rounds}): await asyncio.sleep(60)"])
    assert task.result == "fired"
    assert rounds <= run.elapsed / timedelta(minutes=1) <= 2 * rounds


def test_a_back_off_does_not_give_up_early(waiting):
    task, run = waiting(["for n in range(4): await asyncio.sleep(60 * 2**n)"])
    assert task.result == "fired"
    assert run.elapsed >= timedelta(minutes=15)


def test_a_trigger_that_keeps_nothing_checks_twice_a_poll(waiting, tmp_path):
    checks = f"open({str(tmp_path / 'checks')!r}, 'a')"
    _, run = waiting(
        [f"while {checks}.tell() < 19:", f"    {checks}.write('.'); await asyncio.sleep(60)"]
    )
    assert run.elapsed == timedelta(minutes=10)


def test_a_time_limit_kept_in_memory_is_reached(waiting):
    task, run = waiting(
        [
            "began = time.monotonic()",
            "while time.monotonic() - began < 0.5: await asyncio.sleep(0.51)",
        ]
    )
    assert task.result == "fired"
    assert run.elapsed < timedelta(seconds=1)


def test_a_trigger_s_own_timeout_is_reached(waiting):
    task, _ = waiting(["async with asyncio.timeout(0.05): await asyncio.sleep(3600)"])
    assert "Trigger failure: TimeoutError" in task.error


def test_a_trigger_that_is_given_a_secret_waits_without_storing_it(waiting):
    task, run = waiting(
        ["await asyncio.sleep(0.51)"], "Variable.get('token')", secrets={"token": "hunter22"}
    )
    assert (task.result, run.elapsed) == ("fired", timedelta(0))
