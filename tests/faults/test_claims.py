"""A task that a runner never began is never charged, and never runs twice."""

import psutil

from tests.support.probes import eventually

FLOW = """
@task
def add(number):
    mark(number)
    return number + 1

@workflow
def count():
    number = 0
    for _ in range(20):
        number = add(number)
"""


def test_work_given_to_a_frozen_runner_runs_once_on_another(any_site):
    site = any_site
    site.env["HEADRACE_LEASE"] = "3s"
    site.define(FLOW)
    site.cli("deploy", site.project)
    *_, frozen = site.serve("planner", "dispatcher", "runner")
    assert site.client.start("count", wait=True).state == "success"
    site.freeze(frozen)
    run_id = site.client.start("count")
    site.reaches("queued", "add", run_id)
    site.serve("runner")
    assert site.client.wait(run_id).state == "success"

    psutil.Process(frozen.pid).resume()
    eventually(lambda: len(site.client.status().runners) == 2)
    frozen.terminate()
    assert frozen.wait() == 0
    assert site.marks() == [str(number) for number in range(20)] * 2
