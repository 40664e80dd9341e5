"""A new `up` writes off the attempts of a killed one at once, if it knows that they are gone."""

import psutil

from headrace_runner import presence
from tests.support.site import is_gone

FLOW = """
@task(retries=1, retry_delay=0)
def work():
    if context().attempt == 1:
        stubborn = "trap '' TERM; echo; exec sleep 600"
        child = subprocess.Popen(stubborn, shell=True, stdout=-1, start_new_session=True)
        child.stdout.readline()
        mark(child.pid)
        gate("first")
    mark(os.path.exists(f"/proc/{open(MARKS).readline().strip()}"))

@workflow
def job(): work()
"""


def start_a_task(site):
    site.env["HEADRACE_LEASE"] = "1h"  # so that only a new runner can end the wait
    site.env["HEADRACE_CACHE_DIR"] = str(site.folder / "cache")
    gate = site.gate("first")
    up = site.up(f"MARKS = {str(site.folder / 'marks')!r}" + FLOW)
    run_id = site.client.start("job")
    gate.wait_for_task()
    return up, run_id, gate


def test_the_retry_starts_once_the_old_processes_are_gone(any_site):
    up, run_id, _gate = start_a_task(any_site)
    up.kill()
    up.wait()
    any_site.up()

    assert any_site.client.wait(run_id).state == "success"
    child, was_alive_at_the_retry = any_site.marks()
    assert is_gone(child)
    assert was_alive_at_the_retry == "False"


def test_a_runner_is_not_gone_while_it_is_frozen_or_a_process_has_escaped(site):
    up, _, _gate = start_a_task(site)
    [folder] = site.folder.glob("cache/*/runners/*")
    runner, child = psutil.Process(up.pid), psutil.Process(int(site.marks()[0]))
    others = [each for each in runner.children(recursive=True) if each != child]
    try:
        runner.suspend()
        assert not presence.is_gone(folder)

        for each in (*others, runner):  # the reaper too, so that nothing ends the child
            each.suspend()
        for each in (*others, runner):
            each.kill()
        while not all(is_gone(each.pid) for each in (*others, runner)):
            psutil.wait_procs(others, timeout=0.05)
        assert not is_gone(child.pid)
        assert not presence.is_gone(folder)
    finally:
        child.kill()
