"""A task that a runner goes on to by itself behaves as one that the planner had sent."""

import pytest

FLOWS = """
@task
def add(number):
    mark(f"{context().run_id} {context().task}")
    print("adding to", number)
    context().set("seen", number)
    return number + 1

@task
def pad(number):
    return "x" * 300_000 + str(number)

@task
def measure(text):
    print(context().secret("db"))
    return len(text) + context().get("first", "seen")

@task(retries=1, retry_delay="10ms", on_retry=lambda: mark("retrying"))
def flaky(number):
    assert context().attempt == 2
    return number

@task(timeout="200ms", allow_failure=True)
def stuck(number):
    time.sleep(60)

@task
def held(number):
    gate(context().params["name"])

@group
def twice(number):
    return add(add(number))

@group
def again():
    return add(previous())

@task
def previous():
    return context().previous or 0

@workflow
def line():
    number = flaky(add(measure(pad(add(add.options(name="first")(7))))))
    last = add.options(name="last", on_success=lambda: mark("done"))(number)
    add.options(name="never")(stuck(last))
    twice.map([10, 20, 30])
    again.repeat(until=lambda number: number == 3, max=5)

@workflow
def stopped(name: str):
    add.options(name="after")(held(add(add(0))))
"""


@pytest.mark.long
@pytest.mark.parametrize("runners", [1, 2])
def test_values_logs_retries_timeouts_and_stops_work_in_a_line(any_site, runners):
    site = any_site
    site.env["HEADRACE_SECRET_DB"] = "hunter2-hunter2"
    site.define(FLOWS)
    site.cli("deploy", site.project)
    site.serve("planner", "dispatcher", *["runner"] * runners)
    for _ in range(4):  # only a warm runner is quick enough to go on
        run = site.client.start("line", wait=True)
        results = [run.tasks[name].result for name in ("last", "twice", "again")]
        assert (run.state, results) == ("success", [300_010, [12, 22, 32], 3])
        states = [run.tasks[name].state for name in ("stuck", "never")]
        assert states == ["timed_out", "upstream_failed"]
        assert (run.tasks["flaky"].attempts, run.tasks["last"].attempts) == (2, 1)
    assert "adding to 300009" in site.cli("logs", run.id, "last").stdout
    assert "hunter2" not in site.cli("logs", run.id).stdout

    for stop, state in ("cancel", "cancelled"), ("mark", "success"):
        gate, run_id = site.gate(stop), site.client.start("stopped", params={"name": stop})
        gate.wait_for_task()
        site.cli(stop, run_id, *(["held", "success"] if stop == "mark" else []))
        assert site.client.wait(run_id).tasks["held"].state == state
    marks = site.marks()
    assert (marks.count("retrying"), marks.count("done")) == (4, 4)
    assert len(set(marks)) == len(marks) - 6
