"""Shared tasks on a real runner: what each has to itself, and what happens when one misbehaves."""

import resource
import signal

import pytest

from benchmarks import shared as benchmark
from tests.support.site import is_gone, results, states

SECRET = "hunter22hunter22"
HELPERS = """
    import asyncio, logging, threading

    arrived = []

    async def meet(count):
        '''Returns only once that many tasks are in it, in one process.'''
        arrived.append(None)
        while len(arrived) < count:
            await asyncio.sleep(0.01)

    async def until(name):
        while not os.path.exists(os.path.join(os.environ["FLAGS"], name)):
            await asyncio.sleep(0.01)

    @task(shared=True)
    async def wait(name="go"):
        mark(f"waits {os.getpid()}")
        print("waiting")
        await until(name)
        return os.getpid()

    @workflow(max_concurrent_runs=2)
    def waits():
        wait()
"""


@pytest.fixture
def up(site):
    site.env |= {"FLAGS": str(site.folder), "HEADRACE_SECRET_TOKEN": SECRET}
    return lambda source="": site.up(HELPERS + source, "--slots", 1)


def logs_of(site, run_id):
    logs = {}
    for line in site.client.logs(run_id):
        logs.setdefault(line.task, []).append(line.text)
    return logs


def started(site, workflow, until="waiting"):
    """Starts a run, and gives its id once it has printed this."""
    run_id = site.client.start(workflow)
    next(line for line in site.client.logs(run_id, follow=True) if until in line.text)
    return run_id


def finish(site, run_id):
    (site.folder / "go").touch()
    return site.client.wait(run_id)


def test_each_task_in_a_worker_has_its_own_context_log_and_outcome(site, up):
    up("""
    LOADED = asyncio.run(asyncio.sleep(0, "loaded"))

    @task(shared=True, retries=1, retry_delay=0)
    async def each(name):
        if context().attempt == 1:
            await meet(5)
        print("print", name, context().secret("token"))
        logging.getLogger("mine").info("log %s", name)
        await asyncio.to_thread(lambda: print("thread", context().task))
        await (await asyncio.create_subprocess_exec("echo", "process", name)).wait()
        (context().work_dir / "file").write_text(name)
        if name == "retries" and context().attempt == 1:
            raise ValueError("once")
        if name == "skips":
            raise Skip()
        if name == "exits":
            await asyncio.gather(asyncio.to_thread(sys.exit, 3))
        return await asyncio.create_task(describe())

    async def describe():
        return [context().task, context().attempt, LOADED, str(context().work_dir)]

    @branch(shared=True)
    async def choose():
        return "yes"

    @workflow
    def flow():
        each.map(["a", "b", "retries", "skips", "exits"])
        choose() >> [task(lambda: 1, name="yes")(), task(lambda: 1, name="no")()]
    """)
    run = site.client.start("flow", wait=True)
    items, logs = list(run.tasks["each"].items.values()), logs_of(site, run.id)
    assert [item.state for item in items] == [*["success"] * 3, "skipped", "failed"]
    assert [item.result[:3] for item in items[:3]] == [
        ["each[0]", 1, "loaded"],
        ["each[1]", 1, "loaded"],
        ["each[2]", 2, "loaded"],
    ]
    assert not any((site.folder / item.result[3]).exists() for item in items[:3])
    for number, name in enumerate("ab"):
        assert logs[task := f"each[{number}]"] == [
            f"print {name} ***",
            f"INFO mine: log {name}",
            f"thread {task}",
            f"process {name}",
        ]
    assert "ValueError: once" in logs["each[2]"]
    assert items[4].error.startswith("SystemExit: 3")
    assert (states(run)["yes"], states(run)["no"]) == ("success", "skipped")


def test_a_cancel_or_timeout_ends_all_that_one_task_started_and_no_other_task(site, up):
    up("""
    async def background():
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.01)
            mark("background cleaned")

    def in_thread(begun, release):
        begun.wait()
        release.wait()
        time.sleep(0.05)
        mark("thread ended")

    @task(shared=True)
    async def messy(returns):
        asyncio.create_task(background())
        begun, release = threading.Barrier(3), threading.Event()
        threading.Thread(target=in_thread, args=[begun, release]).start()
        asyncio.get_running_loop().run_in_executor(None, in_thread, begun, release)
        begun.wait()
        for command in (["sh"], ["setsid", "-f", "sh"]):
            deaf = "trap '' TERM; echo $$; exec sleep 600"
            child = subprocess.Popen([*command, "-c", deaf], stdout=subprocess.PIPE)
            mark(f"child {int(child.stdout.readline())}")
        print("waiting")
        try:
            await asyncio.sleep(0.05 if returns else 600)
        finally:
            release.set()

    @task(shared=True, timeout="50ms")
    async def slow():
        await asyncio.Future()

    @workflow
    def cancelled():
        messy(False)

    @workflow
    def ends():
        messy(True)
        slow()
    """)
    other = started(site, "waits")
    site.client.cancel(cancelled := started(site, "cancelled"))
    for count, workflow in enumerate(("cancelled", "ends"), 1):
        run = site.client.wait(cancelled if count == 1 else site.client.start(workflow))
        marks = site.marks()
        children = [each.split()[1] for each in marks if each.startswith("child")]
        assert list(map(is_gone, children)) == [True] * 2 * count
        assert (marks.count("background cleaned"), marks.count("thread ended")) == (
            count,
            2 * count,
        )
    assert states(run) == {"messy": "success", "slow": "timed_out"}
    assert finish(site, other).tasks["wait"].attempts == 1


def test_a_process_ends_with_its_attempt_however_python_started_it(site, up):
    up("""
    import multiprocessing, pty

    @task(shared=True)
    async def starts():
        pids = context().work_dir / "pids"
        statuses = [os.system(f"sleep 600 & echo $! > {pids}; echo system; exit 3")]
        statuses.append(os.system("kill -9 $$"))
        script = f"sleep 600 & echo $! >> {pids}; echo spawn"
        os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", script], os.environ), 0)
        others = [os.posix_spawnp("sleep", ["sleep", "600"], os.environ)]
        for method in ("spawn", "forkserver"):
            process = multiprocessing.get_context(method).Process(target=time.sleep, args=[600])
            process.start()
            others.append(process.pid)
        if not (pid := pty.fork()[0]):
            os.execvp("sleep", ["sleep", "600"])
        return statuses, [*pids.read_text().split(), *others, pid]

    @workflow
    def flow():
        starts()
    """)
    other = started(site, "waits")
    run = site.client.start("flow", wait=True)
    statuses, pids = run.tasks["starts"].result
    assert list(map(is_gone, pids)) == [True] * 6
    assert statuses == [3 << 8, signal.SIGKILL]
    assert logs_of(site, run.id) == {"starts": ["system", "spawn"]}
    assert finish(site, other).tasks["wait"].attempts == 1


@pytest.mark.long
def test_a_task_that_ignores_its_cancel_or_blocks_the_loop_is_stopped_alone(site, up):
    up("""
    @task(shared=True, timeout="100ms", retries=1, retry_delay=0)
    async def deaf():
        if context().attempt == 2:
            before = len(arrived)
            await asyncio.sleep(0.1)
            return len(arrived) - before
        while True:
            try:
                arrived.append(await asyncio.sleep(0.01))
            except BaseException:
                pass

    @task(shared=True, timeout="100ms")
    async def blocks(spins):
        while spins:
            pass
        time.sleep(600)

    @workflow
    def flow():
        deaf.options(timeout="1s")() >> blocks(False) >> blocks.options(run_if="all_done")(True)
    """)
    other = started(site, "waits")
    run = site.client.start("flow", wait=True)
    assert list(states(run).values()) == ["success", "timed_out", "timed_out"]
    assert run.tasks["deaf"].result == 0
    log = "\n".join(logs_of(site, run.id)["blocks"])
    assert "blocked the event loop" in log
    assert "time.sleep(600)" in log
    assert finish(site, other).state == "success"


@pytest.mark.long
def test_a_task_is_not_blamed_for_a_runner_that_is_slow_to_take_its_output(site, up):
    runner = up("""
    import signal

    @task(shared=True)
    async def talks():
        print("waiting")
        await until("go")
        runner = int(open(os.path.join(os.environ["FLAGS"], "pid")).read())
        threading.Timer(3, os.kill, (runner, signal.SIGCONT)).start()
        for _ in range(500):
            print("x" * 2000)

    @workflow
    def flow():
        talks()
    """)
    (site.folder / "pid").write_text(str(runner.pid))
    run_id = started(site, "flow")
    runner.send_signal(signal.SIGSTOP)
    assert finish(site, run_id).state == "success"
    assert set(logs_of(site, run_id)["talks"]) == {"waiting", "x" * 2000}


@pytest.mark.long
def test_a_thread_that_will_not_end_costs_the_worker_and_the_others_are_told_why(site, up):
    up("""
    @task(shared=True, timeout="100ms")
    async def stuck():
        await asyncio.to_thread(time.sleep, 600)

    @workflow
    def flow():
        stuck()
    """)
    other = started(site, "waits")
    run = site.client.start("flow", wait=True)
    assert (states(run), is_gone(site.marks()[0].split()[1])) == ({"stuck": "timed_out"}, True)
    assert f"stuck of run {run.id} had not stopped" in site.client.wait(other).tasks["wait"].error
    assert len(site.marks()) == 1


def test_a_crash_costs_each_task_an_attempt_and_their_retries_are_kept_apart(site, up):
    up("""
    @task(shared=True, retries=1, retry_delay=0)
    async def each(name):
        mark(name)
        if context().attempt == 1:
            await meet(3)
        if name == "crashes":
            os.abort()
        if context().attempt == 1:
            await asyncio.Future()
        await until("go")

    @workflow
    def flow():
        each.map(["a", "crashes", "b"])
    """)
    site.reaches("failed", "each[1]", run_id := site.client.start("flow"))
    items = list(finish(site, run_id).tasks["each"].items.values())
    assert [(item.state, item.attempts) for item in items] == [
        ("success", 2),
        ("failed", 2),
        ("success", 2),
    ]
    assert items[1].error == "The process that the task shared was killed by SIGABRT."
    assert sorted(site.marks()) == sorted(["a", "crashes", "b"] * 2)
    assert any(line.endswith(" in each") for line in logs_of(site, run_id)["each[0]"])


def test_the_worker_stays_warm_is_restored_when_empty_and_may_open_many_files(site):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        document = site.run("""
            import threading
            os.environ["OF_FILE"] = "set"

            @task(shared=True)
            async def look(leaves_thread=False):
                files = [open(os.devnull) for _ in range(300)]
                seen = os.getpid(), os.getcwd(), os.environ.pop("OF_FILE", None)
                os.chdir("/")
                if leaves_thread:
                    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
                return seen

            @workflow
            def flow():
                look() >> look(True) >> look()
        """)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    first, second, third = results(document).values()
    assert first == second == [first[0], str(site.folder), "set"]
    assert (third[0] != first[0], third[1:]) == (True, first[1:])


@pytest.mark.long
def test_a_waiting_task_keeps_its_code_through_a_redeploy_and_a_drain_waits_for_it(site, up):
    runner = up()
    old = started(site, "waits")
    site.define(HELPERS.replace("return os.getpid()", "return 'new'"))
    site.cli("deploy", site.project)
    new = started(site, "waits")
    runner.send_signal(signal.SIGTERM)
    while not any(each.draining for each in site.client.queues().runners):
        pass
    (site.folder / "go").touch()
    assert runner.wait() == 0
    site.up()
    pids = [int(each.split()[1]) for each in site.marks()]
    assert [site.client.wait(each).tasks["wait"].result for each in (old, new)] == [pids[0], "new"]
    assert list(map(is_gone, pids)) == [True, True]


@pytest.mark.long
def test_five_thousand_wait_at_once_on_four_slots_in_little_memory():
    findings = dict(benchmark.measure())
    print(*findings, sep="\n")
    assert list(findings.values()) == [True] * 3
