import asyncio
import json

import pytest

from headrace_events import topics
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.messages.runs import CancelRun
from headrace_events.processor.health import ServiceHealth
from headrace_events.processor.partitions import run_service
from headrace_events.processor.service import Service
from tests.support.probes import Probed, eventually


def test_metrics_and_logs_account_for_a_run(site):
    site.define("""
        @task
        def half(n):
            return 1 / n

        @workflow
        def flow():
            half.map([1, 2, 0])
    """)
    up = Probed(site, "up", site.project, "--slots", 3)
    run = site.client.start("flow", wait=True)

    assert up.get("/healthz") == up.get("/livez?verbose") == (200, "ok\n")
    assert up.get("/other")[0] == 404
    assert up.samples("run_states_total")["failed",] == 1
    assert up.samples("task_states_total")["success",] == 2
    assert up.samples("alerts_total")["late",] == up.samples("dead_letters_total")[()] == 0
    assert up.samples("partition_stopped")["0", "planner"] == 0
    assert up.samples("dispatch_latency_seconds_count") == {(): 3}
    assert up.samples("dispatch_latency_seconds_sum")[()] > 0
    assert up.samples("tasks_waiting") == {("default",): 0}
    assert up.samples("runner_slots") == {(): 3}
    eventually(lambda: set(up.samples("lag_records").values()) == {0})
    lines = [json.loads(line) for line in up.process.log.read_text().splitlines()]
    failures = {(line["run_id"], line["task"]) for line in lines if line["event"] == "task failed"}
    assert (run.id, "half[2]") in failures


def test_any_dispatcher_tells_the_demand_and_only_the_active_one_exports_it(any_site):
    site = any_site
    site.define("""
        @workflow
        def flow():
            task(lambda n: n, name="free", queue="big one").map([1, 2])
            task(lambda n: n, name="pooled", queue="big one", pool=Pool("db", 1)).map([1, 2, 3])
    """)
    site.cli("deploy", site.project)
    site.serve("planner")
    copies = [Probed(site, "serve", "dispatcher") for _ in range(2)]
    site.client.start("flow")

    def load(copy, queue):
        status, body = copy.get(f"/queues/{queue}")
        return status == 200 and json.loads(body)

    expected = {"waiting": 5, "running": 0, "demand": 3}
    eventually(lambda: all(load(copy, "big%20one") == expected for copy in copies))
    standby, active = sorted(copies, key=lambda copy: len(copy.samples("tasks_waiting")))
    assert load(standby, "unheard-of") == {"waiting": 0, "running": 0, "demand": 0}
    assert standby.samples("tasks_waiting") == standby.samples("tasks_running") == {}
    assert active.samples("tasks_waiting") == {("default",): 0, ("big one",): 5}
    assert standby.get("/healthz")[0] == 200


def test_in_an_outage_a_service_is_alive_but_not_healthy(kafka_site, kafka):
    dispatcher = Probed(kafka_site, "serve", "dispatcher")
    with kafka.frozen():
        eventually(lambda: "the bus cannot be reached" in dispatcher.get("/healthz")[1])
        assert dispatcher.get("/healthz")[0] == dispatcher.get("/queues/default")[0] == 503
        assert dispatcher.get("/livez")[0] == 200
        assert dispatcher.samples("healthy") == {(): 0}
    eventually(lambda: dispatcher.get("/healthz")[0] == 200)


async def test_a_paused_partition_is_unhealthy_and_shows_its_lag(site):
    planner = Probed(site, "serve", "planner")
    async with connect(Settings(bus=site.bus, namespace=site.namespace)) as installation:
        record = installation.record(CancelRun("flow", "run", "why"))
        unknown_schema = record.value[:2] + bytes(8) + record.value[10:]
        await installation.bus.publish([record._replace(value=unknown_schema)])

    paused = (503, "planner partition 0 is paused at data from a newer Headrace\n")
    eventually(lambda: planner.get("/healthz") == paused)
    assert sum(planner.samples("lag_records").values()) == 1
    assert planner.get("/queues/default")[0] == 404


async def test_one_failure_is_routine_and_three_are_trouble(tmp_path):
    health, seen, failed_thrice = ServiceHealth(), [], asyncio.Event()

    def fail(step, partition):
        seen.append(health.problems())
        if len(seen) == 3:
            failed_thrice.set()
        raise RuntimeError

    service = Service("broken", topics.PLANNER_STATE, [topics.RUN_REQUESTS], fail, int)
    async with connect(Settings(bus=str(tmp_path)), create=True) as installation:
        hosting = asyncio.create_task(run_service(installation, service, asyncio.Event(), health))
        await failed_thrice.wait()
        while health.partitions[0].restarts < 3:
            await asyncio.sleep(0)
        assert (seen, health.problems()) == ([[], [], []], ["partition 0 keeps failing"])
        hosting.cancel()
        await asyncio.wait([hosting])
    assert health.partitions == {}


def test_a_runner_exits_when_idle(site):
    done = site.cli("serve", "runner", "--exit-when-idle", "--idle-for", "500ms")
    assert done.stdout.startswith("ready")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["planner", "--exit-when-idle"], "is for runners"),
        (["runner", "--idle-for", "1s"], "goes with --exit-when-idle"),
        (["runner", "--exit-when-idle", "--idle-for", "soon"], "not a duration"),
        (["runner", "--exit-when-idle", "--idle-for", "0"], "more than 0"),
        (["runner", "--port", "70000"], "Cannot listen on port 70000"),
        (["runner", "--port", "0", "--host", ""], "--host is empty"),
    ],
)
def test_bad_flags_are_refused(site, arguments, complaint):
    assert complaint in site.cli("serve", *arguments, status=2).stderr
