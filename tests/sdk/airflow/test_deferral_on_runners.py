"""Deferred operators on a real runner with one slot."""

import signal

import psutil
import pytest

from tests.sdk.airflow.dags import dag_file
from tests.support.site import is_gone, states

SECRET = "hunter22hunter22"
DAGS = """
    import asyncio, subprocess
    from concurrent.futures import ThreadPoolExecutor
    from airflow.triggers.base import BaseTrigger, TriggerEvent
    from marks import mark

    SHARED = ThreadPoolExecutor(1)

    class Until(BaseTrigger):
        def __init__(self, name, does, path, given):
            super().__init__()
            self.name, self.does, self.path, self.given = name, does, path, given

        def serialize(self):
            names = ("name", "does", "path", "given")
            return "dags.Until", {name: getattr(self, name) for name in names}

        async def run(self):
            mark(f"{self.name} started")
            SHARED.submit(print, "I am", self.name, self.given).result()
            if self.does == "spawn":
                print("child", subprocess.Popen(["sleep", "600"]).pid)
            print("ready")
            while not os.path.exists(self.path):
                time.sleep(0.05) if self.does == "block" else await asyncio.sleep(0.05)
            if self.does == "crash":
                os._exit(7)
            yield TriggerEvent(self.given)

        async def on_kill(self):
            mark(f"{self.name} killed in {Variable.get('region')}")

        async def cleanup(self):
            mark(f"{self.name} cleaned")

    class Job(BaseOperator):
        def __init__(self, does=None, **options):
            super().__init__(**options)
            self.does = does

        def execute(self, context):
            mark(f"{self.task_id} submitted")
            given = Variable.get("known") if self.does == "secret" else None
            more = {"password": os.environ["UNKNOWN"]} if self.does == "login" else {}
            path = os.path.join(os.environ["FLAGS"], "crash" if self.does == "crash" else "go")
            trigger = Until(self.task_id, self.does, path, given)
            self.defer(trigger=trigger, method_name="done", kwargs=more)

        def done(self, context, event, **more):
            return len(event or "")

    with DAG("mixed", max_active_tasks=1, default_args={"pool": "db"}):
        [Job(task_id=name, does=name) for name in ("plain", "block", "secret", "login")]
    with DAG("cancelled"):
        Job(task_id="doomed", does="spawn")
    with DAG("one"):
        Job(task_id="plain")
    with DAG("private"):
        Job(task_id="secret", does="secret", retries=1, retry_delay=0)
    with DAG("stuck"):
        Job(task_id="block", does="block")
    with DAG("crashes"):
        Job(task_id="crash", does="crash")
    with DAG("many"):
        Job.partial(task_id="job").expand(does=[None] * 200)
"""


@pytest.fixture
def up(site):
    return prepared(site)


def prepared(site):
    site.write("dags.py", dag_file(DAGS))
    site.write("pools.json", '{"db": {"slots": 1}}')
    site.env |= {
        "FLAGS": str(site.folder),
        "HEADRACE_SECRET_KNOWN": SECRET,
        "UNKNOWN": SECRET.upper(),
        "HEADRACE_SECRET_REGION": "the north",
    }
    return lambda: site.up(None, "--slots", 1)


def log_once_ready(site, run_id, tasks=1, times=1):
    """Of each task, once that many triggers have been started that often."""
    logs = {}
    for piece in site.client.logs(run_id, follow=True):
        logs[piece.task] = logs.get(piece.task, "") + f"{piece.text}\n"
        if sum(log.count("ready") >= times for log in logs.values()) == tasks:
            return logs
    raise AssertionError(logs)


def marks_of(site, name):
    return [each.partition(" ")[2] for each in site.marks() if each.startswith(name)]


def test_triggers_of_every_kind_hold_no_slot_and_a_cancel_ends_only_its_own(site, up):
    up()
    mixed, cancelled = site.client.start("mixed"), site.client.start("cancelled")
    logs = log_once_ready(site, mixed, tasks=4)
    child = log_once_ready(site, cancelled)["doomed"].partition("child ")[2].split()[0]
    assert set(states(site.client.show(mixed)).values()) == {"waiting"}

    site.client.cancel(cancelled)
    assert site.client.wait(cancelled).state == "cancelled"
    assert marks_of(site, "doomed") == ["submitted", "started", "killed in the north", "cleaned"]
    assert is_gone(child)

    (site.folder / "go").touch()
    run = site.client.wait(mixed)
    assert {name: (task.result, task.attempts) for name, task in run.tasks.items()} == {
        "plain": (0, 1),
        "block": (0, 1),
        "login": (0, 1),
        "secret": (len(SECRET), 1),
    }
    for name, log in logs.items():
        assert marks_of(site, name) == ["submitted", "started", "cleaned"]
        assert (log.count("I am"), log.count(f"I am {name} ")) == (1, 1)
    stored = b"".join(file.read_bytes() for file in site.folder.rglob("bus.sqlite*"))
    assert (b"I am secret ***" in stored, SECRET.encode() in stored.lower()) == (True, False)


@pytest.mark.long
def test_what_was_masked_before_a_wait_is_masked_in_the_worker_after_it(site):
    site.define("""
        from headrace.airflow import operator

        @operator(isolated=True)
        def log_in():
            from datetime import timedelta
            from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
            from airflow.sdk import BaseOperator
            from airflow.sdk.log import mask_secret

            class LogIn(BaseOperator):
                def execute(self, context):
                    # More than the runner remembers of secrets that are no longer in use.
                    mask_secret(given := [f"hunter-{number:03}" for number in range(40)])
                    trigger = TimeDeltaTrigger(timedelta(0))
                    self.defer(trigger=trigger, method_name="done", kwargs={"given": given})

                def done(self, context, event, given):
                    mask_secret("one more")
                    print("given", *given)

            return LogIn(task_id="log_in")

        @workflow
        def flow():
            log_in()
    """)
    site.up()
    run = site.client.wait(site.client.start("flow"))
    assert f"given{' ***' * 40}" in site.cli("logs", run.id).stdout


@pytest.mark.long
def test_a_drain_moves_triggers_and_kills_no_job(any_site):
    up = prepared(site := any_site)
    first = up()
    runs = [site.client.start(name) for name in ("one", "stuck")]
    for run_id in runs:
        log_once_ready(site, run_id)

    first.send_signal(signal.SIGTERM)
    first.wait()
    (site.folder / "go").touch()
    up()

    assert [site.client.wait(run_id).state for run_id in runs] == ["success"] * 2
    assert marks_of(site, "plain") == ["submitted", *["started", "cleaned"] * 2]
    assert marks_of(site, "block") == ["submitted", "started", "started", "cleaned"]


@pytest.mark.long
def test_a_trigger_with_a_secret_may_end_in_a_drain_and_costs_an_attempt_if_lost(site, up):
    first = up()
    run_id = site.client.start("private")
    log_once_ready(site, run_id)
    first.kill()
    first.wait()
    second = up()
    log_once_ready(site, run_id, times=2)

    second.send_signal(signal.SIGTERM)
    while not any(runner.draining for runner in site.client.queues().runners):
        pass
    (site.folder / "go").touch()
    second.wait()
    up()

    task = site.client.wait(run_id).tasks["secret"]
    assert (task.result, task.attempts) == (len(SECRET), 2)


@pytest.mark.long
def test_a_trigger_that_crashes_its_process_or_will_not_end_fails_no_other(site, up):
    up()
    one, crashes, stuck = (site.client.start(name) for name in ("one", "crashes", "stuck"))
    for run_id in (one, crashes, stuck):
        log_once_ready(site, run_id)

    site.client.cancel(stuck)
    assert site.client.wait(stuck).state == "cancelled"
    (site.folder / "crash").touch()
    assert "exited with status 7" in site.client.wait(crashes).tasks["crash"].error

    (site.folder / "go").touch()
    assert site.client.wait(one).state == "success"
    assert marks_of(site, "plain").count("submitted") == 1


@pytest.mark.long
def test_two_hundred_deferred_tasks_share_two_processes(site, up):
    def footprint(root):
        processes = [root, *root.children(recursive=True)]
        return len(processes), sum(each.memory_full_info().pss for each in processes) / 2**20

    root = psutil.Process(up().pid)
    log_once_ready(site, site.client.start("one"))
    processes, before = footprint(root)
    run_id = site.client.start("many")
    log_once_ready(site, run_id, tasks=200)

    now, after = footprint(root)
    print(f"one deferred task: {before:.0f} MiB; 200 more: {after:.0f} MiB")
    assert now - processes <= 2 * 3  # each worker has a reaper, and one runs the operators
    assert after - before < 200
    (site.folder / "go").touch()
    assert site.client.wait(run_id).state == "success"
