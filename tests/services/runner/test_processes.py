"""No process outlives its attempt, and no death is anyone else's problem."""

import asyncio
import signal

import psutil

from headrace.history.log_lines import LineAssembler
from headrace_runner.supervisor.attempt_log import AttemptLog
from tests.support.dispatching import ready
from tests.support.site import is_gone, states

SERVICES = ("planner", "dispatcher")
STUBBORN = """
    def start_stubborn_children():
        '''One ignores SIGTERM. The other does too, leaves the session and is orphaned.'''
        deaf = "trap '' TERM; echo $$; exec sleep 600"
        for command in (["sh", "-c", deaf], ["setsid", "-f", "sh", "-c", deaf]):
            child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            mark(child.stdout.readline().strip())
        mark(os.getpid())

    def survivors():
        return [pid for pid in open("marks").read().split() if os.path.exists(f"/proc/{pid}")]
"""


def test_a_timeout_ends_the_whole_tree_before_the_retry_starts(site):
    document = site.run(
        STUBBORN
        + """
    @task(timeout="1s", retries=1, retry_delay=0)
    def hang():
        if context().attempt == 2:
            return survivors()
        start_stubborn_children()
        time.sleep(600)

    @workflow
    def flow():
        hang() >> shell("sleep 600", name="slow", timeout="100ms")
    """,
        status=1,
    )
    assert len(site.marks()) == 3
    assert (document["tasks"]["hang"]["result"], states(document)["slow"]) == ([], "timed_out")
    assert document["tasks"]["slow"]["error"] == "The attempt timed out after 100ms."


def test_what_a_successful_task_leaves_running_is_gone_before_the_next_task(site):
    source = "\n    @workflow\n    def flow(): task(start_stubborn_children)() >> task(survivors)()"
    assert site.run(STUBBORN + source)["tasks"]["survivors"]["result"] == []


def test_a_reaper_ends_each_isolated_tasks_tree_and_then_forks_a_worker_that_is_as_new(site):
    document = site.run(
        """
        imported_by = os.getpid()

        @task(isolated=True)
        def look(earlier):
            new = [
                os.getppid(),
                len(os.listdir("/proc/self/fd")),
                [repr(signal.getsignal(each)) for each in sorted(signal.valid_signals())],
                signal.set_wakeup_fd(-1),
            ]
            assert imported_by == os.getpid()
            assert not any(os.path.exists(f"/proc/{pid}") for pid in earlier["pids"])
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            return {"new": new, "pids": [os.getpid(), child.pid]}

        @workflow
        def flow(): look(look(look({"pids": []})))
        """,
        *("--slots", 1),
    )
    first, second, third = (task["result"]["new"] for task in document["tasks"].values())
    assert first == second == third


def test_a_run_timeout_ends_the_tree_before_the_next_run(site):
    site.up(
        STUBBORN
        + """
    @task
    def work(first):
        if not first:
            return survivors()
        start_stubborn_children()
        time.sleep(600)

    @workflow(timeout="3s")
    def flow(first: bool):
        work(first)
    """
    )
    first, second = (site.client.start("flow", {"first": each}) for each in (True, False))
    assert site.client.wait(second).tasks["work"].result == []
    assert (states(site.client.show(first)), len(site.marks())) == ({"work": "timed_out"}, 3)


def test_a_worker_that_dies_fails_that_attempt_alone_with_the_cause(site):
    document = site.run(
        """
        import ctypes

        @task
        def die(how):
            print("last words", end="")
            if how == "segfault":
                ctypes.string_at(0)
            elif how == "exit":
                os._exit(7)
            elif how == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            elif how == "nameless":
                os.kill(os.getpid(), 40)
            return how

        @workflow
        def flow():
            die.map(["fine", "segfault", "exit", "killed", "nameless", "fine"])
        """,
        status=1,
    )
    assert [item["error"] for item in document["tasks"]["die"]["items"].values()] == [
        None,
        "The task's process was killed by SIGSEGV.",
        "The task's process exited with status 7.",
        "The task's process was killed by SIGKILL, most likely for lack of memory.",
        "The task's process was killed by signal 40.",
        None,
    ]


GATED = (
    STUBBORN
    + """
    @task
    def work():
        if context().attempt == 1:
            start_stubborn_children()
            gate("work")
        return context().attempt

    @workflow
    def once():
        work()

    @workflow
    def twice():
        work.options(retries=1, retry_delay=0)()
    """
)


def start_gated(site, workflow):
    site.define(GATED)
    site.cli("deploy", site.project)
    site.env["HEADRACE_LEASE"] = "2s"
    *_, runner = site.serve(*SERVICES, "runner")
    gate, run_id = site.gate("work"), site.client.start(workflow)
    gate.wait_for_task()
    return runner, gate, run_id


def test_a_killed_runner_takes_its_processes_along_and_its_attempt_is_retried(any_site):
    runner, _gate, run_id = start_gated(any_site, "twice")
    tree = [psutil.Process(int(pid)) for pid in any_site.marks()]
    runner.kill()
    psutil.wait_procs(tree)
    any_site.serve("runner")
    assert any_site.client.wait(run_id).tasks["work"].result == 2


def test_a_paused_runners_attempt_is_lost_never_run_again_and_killed_when_it_wakes(site):
    runner, _gate, run_id = start_gated(site, "once")
    tree = [psutil.Process(int(pid)) for pid in site.marks()]
    site.freeze(runner)
    site.serve("runner")
    task = site.client.wait(run_id).tasks["work"]
    assert (task.state, task.attempts) == ("failed", 1)
    assert "was lost" in task.error
    runner.send_signal(signal.SIGCONT)
    psutil.wait_procs(tree)
    assert len(site.marks()) == 3


def test_sigterm_drains(site):
    runner, gate, run_id = start_gated(site, "once")
    runner.terminate()
    gate.open()
    assert runner.wait() == 0
    assert site.client.wait(run_id).state == "success"


def test_cancel_reaches_the_processes(any_site):
    _runner, _gate, run_id = start_gated(any_site, "twice")
    any_site.cli("cancel", run_id[:8])
    assert states(any_site.client.wait(run_id)) == {"work": "cancelled"}
    assert all(map(is_gone, any_site.marks()))


def test_ctrl_c_cancels_a_trial_run_cleanly(site):
    site.define(GATED)
    gate, trial = site.gate("work"), site.popen("run", site.project, "once")
    gate.wait_for_task()
    trial.send_signal(signal.SIGINT)
    assert trial.wait() == 1
    assert "Interrupted." in trial.stdout.read()
    assert (trial.log.read_text(), all(map(is_gone, site.marks()))) == ("", True)


async def test_a_long_log_loses_only_its_middle_and_a_repeated_piece_shows_once():
    pieces = []
    log = AttemptLog(ready("a"), pieces.append, limit=20)
    for byte in "é first\n".encode() + b"x" * 1000 + b"\nthe end":
        log.write(bytes([byte]))
        await asyncio.sleep(0)
    log.close()
    lines = LineAssembler()
    texts = [line.text for piece in pieces * 2 for line in lines.add(piece)]
    assert [*texts, *(line.text for line in lines.finish_all())] == [
        "é first",
        "x",
        "[997 bytes cut here: an attempt keeps 64 MiB of log]",
        "xx",
        "the end",
    ]


def test_killing_the_reaper_leaves_nothing_either(site):
    document = site.run(
        """
        @task
        def kill_reaper():
            mark(subprocess.Popen(["sleep", "600"]).pid)
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)

        @workflow
        def flow(): kill_reaper()
        """,
        status=1,
    )
    assert "SIGKILL" in document["reason"]
    assert is_gone(*site.marks())


def test_neither_a_left_thread_nor_a_cleaned_disk_reaches_the_next_task(site):
    site.write("late.py", "ANSWER = 42")
    document = site.run(
        """
        import shutil, threading

        @task
        def first():
            threading.Thread(target=time.sleep, args=[600], daemon=True).start()
            shutil.rmtree(context().code_dir.parent)

        @task
        def second():
            import late
            return [late.ANSWER, threading.active_count()]

        @workflow
        def flow(): first() >> second()
        """,
        *("--slots", 1),
    )
    assert document["tasks"]["second"]["result"] == [42, 1]


def test_the_next_runner_removes_the_folder_of_a_killed_one_and_no_other(site):
    (temporary := site.folder / "temporary").mkdir()
    (temporary / "headrace-notes").mkdir()
    site.env["TMPDIR"] = str(temporary)

    def folders():
        return set(temporary.glob("headrace-*"))

    site.up("@workflow\ndef flow(): empty()")
    in_use = folders()
    (killed,) = site.serve("runner")
    (abandoned,) = folders() - in_use
    killed.kill()
    killed.wait()
    site.serve("runner")
    assert len(in_use) == 2
    assert in_use < folders()
    assert not abandoned.exists()
