"""Workers and runners come with the work, and go with it."""

import asyncio
import sysconfig
import venv
from unittest.mock import patch

import psutil

from headrace.environments.store import OWN_ENVIRONMENT
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_runner.supervisor import runner as runner_module
from headrace_runner.supervisor import worker_pool
from tests.support import site as site_module
from tests.support.probes import eventually
from tests.support.site import is_gone


async def test_the_pool_grows_with_demand_and_shrinks_to_nothing(site, monkeypatch):
    monkeypatch.setattr(worker_pool, "_IDLE_SECONDS", 0.2)
    monkeypatch.setattr(worker_pool, "_WORKERS_WITH_SPARES", 0)
    monkeypatch.setattr(runner_module, "_CLEAN_UP_SECONDS", 0.05)
    site.define("""
        @task
        def hold(name):
            gate(name)
            return os.getpid()

        @workflow
        def flow():
            hold.map(["a", "b", "c"])
    """)
    gates = [site.gate(name) for name in "abc"]
    site.cli("deploy", site.project)
    site.serve("planner", "dispatcher")
    settings = Settings(bus=site.bus, namespace=site.namespace, slots=8, queues=("default",))
    async with connect(settings) as installation:
        runner = runner_module.Runner(installation)
        running = asyncio.create_task(runner.run(asyncio.Event()))
        for count in (1, 2):  # the second time, from nothing
            await asyncio.to_thread(site.client.start, "flow")
            await asyncio.gather(*(asyncio.to_thread(gate.wait_for_task) for gate in gates))
            assert runner.worker_count == 3
            for gate in gates:
                gate.open()
            *_, run = await asyncio.to_thread(site.ended, "flow", count)
            while runner.worker_count or any(map(psutil.pid_exists, run.tasks["hold"].result)):
                await asyncio.sleep(0.05)
        runner.drain()
        await running


async def test_after_a_task_unused_workers_are_started_and_they_too_go_in_the_end(monkeypatch):
    monkeypatch.setattr(worker_pool, "_SECONDS_BEFORE_SPARES", 0)
    workers = worker_pool.WorkerPool(slots=3)
    try:
        used = await workers.take("code", OWN_ENVIRONMENT, unused=False)
        await workers.give_back(used, reusable=True)
        while workers.size < 3:
            await asyncio.sleep(0.01)

        fresh = await workers.take("code", OWN_ENVIRONMENT, unused=True)
        assert fresh is not used
        assert await workers.take("code", OWN_ENVIRONMENT, unused=False) is used
        assert workers.size == 3

        for each in (fresh, used):
            await workers.give_back(each, reusable=True)
        monkeypatch.setattr(worker_pool, "_IDLE_SECONDS", 0)
        workers.shrink()
        assert workers.size == 0
    finally:
        await workers.close()


def test_work_waits_for_a_runner_that_comes_and_goes(site):
    site.define("""
        @workflow
        def flow():
            task(mark, name="first")("first") >> task(mark, name="second")("second")
    """)
    site.cli("deploy", site.project)
    site.serve("planner", "dispatcher")
    for count in (1, 2):
        run_id = site.client.start("flow")
        site.reaches("queued", "first", run_id)
        assert site.client.runners() == []
        site.cli("serve", "runner", "--exit-when-idle", "--idle-for", "3s")
        assert site.marks() == ["first", "second"] * count
        assert site.client.show(run_id).state == "success"


def test_workers_still_start_after_their_fork_server_is_killed(site):
    up = site.up("""
        @workflow
        def flow():
            task(lambda: os.getpid(), name="pid", isolated=True)()
    """)
    first = site.client.start("flow", wait=True).tasks["pid"].result
    (fork_server,) = psutil.Process(up.pid).children()
    fork_server.kill()
    eventually(lambda: is_gone(fork_server.pid))
    assert site.client.start("flow", wait=True).tasks["pid"].result not in (None, first)


def test_a_package_installed_beside_a_running_runner_is_found(site, tmp_path):
    venv.create(home := tmp_path / "venv", symlinks=True)
    (packages,) = home.glob("lib/*/site-packages")
    ours = sysconfig.get_path("purelib")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({ours!r})")
    site.define("""
        @task(isolated=True)
        def look():
            return "/editable" in " ".join(sys.path)

        @workflow
        def flow():
            look()
    """)
    with patch.object(site_module, "HEADRACE", [home / "bin/python", "-m", "headrace_cli"]):
        site.up()
    assert site.client.start("flow", wait=True).tasks["look"].result is False
    (tmp_path / "editable").mkdir()
    (packages / "new.pth").write_text(str(tmp_path / "editable"))
    assert site.client.start("flow", wait=True).tasks["look"].result is True
