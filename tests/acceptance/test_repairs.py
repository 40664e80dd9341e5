"""Repair, rerun and mark, through the command line."""

import getpass
from datetime import date

from tests.support.buses import long_on_kafka
from tests.support.site import states

LOADING = """
    @task
    def load(item, factor):
        mark(f"load {{item}}")
        print(f"loading {{item}}")
        if item == {broken}:
            raise ValueError("bad item")
        return item * factor

    @task
    def total(results):
        mark("total")
        return sum(results)

    @workflow(tags=["sales"])
    def ingest(factor: int = 1):
        total(load.map([1, 2, 3], factor=factor)){more}
"""


@long_on_kafka
def test_repair_on_the_old_code_and_then_on_the_new(any_site):
    site = any_site
    site.define(LOADING.format(broken=2, more=""))
    site.client.deploy(site.project)
    site.serve("planner", "dispatcher", "runner")
    run_id = site.json("start", "ingest", "--wait", status=1)["id"]

    site.define(LOADING.format(broken=None, more=" >> empty('added')"))
    site.client.deploy(site.project)
    assert "no longer fits" in (refusal := site.cli("repair", run_id, status=2).stderr)
    assert "added was added. Deploy the fix with the tasks and edges that the run has" in refusal
    assert site.json("repair", run_id, "--original-code", "--wait", status=1)["repairs"] == 1

    site.define(LOADING.format(broken=None, more=""))
    site.client.deploy(site.project)
    run = site.json("repair", run_id, "-p", "factor=10", "--wait")

    assert (run["id"], run["state"], run["tasks"]["total"]["result"]) == (run_id, "success", 24)
    assert sorted(site.marks()) == ["load 1", "load 2", "load 2", "load 2", "load 3", "total"]
    history = run["tasks"]["load"]["items"]["load[1]"]["history"]
    assert [(each["state"], each["version"] == run["version"]) for each in history] == [
        ("failed", False),
        ("failed", False),
        ("success", True),
    ]
    trail = site.json("audit", run_id)
    assert [(each["verb"], each["by"]) for each in trail] == [
        (verb, getpass.getuser()) for verb in ("repair", "repair", "start")
    ]


def test_rerun_over_dates_mark_and_filters(site):
    site.up(LOADING.format(broken=None, more=" >> task(lambda: 1 / 0, name='last')()"))
    runs = [site.client.start("ingest", at=f"2026-03-0{day}", wait=True).id for day in (1, 2, 3)]
    (site.folder / "marks").unlink()

    site.cli(
        "rerun",
        "ingest",
        "load[0]",
        "--from",
        "2026-03-02",
        "--to",
        "2026-03-03",
        "--wait",
        status=1,
    )
    assert site.marks() == ["load 1", "load 1"]
    site.cli("rerun", runs[0], "load[2]", "--downstream", "--wait", status=1)
    assert site.marks()[2:] == ["load 3", "total"]
    assert states(site.json("mark", runs[0], "last", "skipped", "--wait"))["last"] == "skipped"

    def listed(*filters):
        return [run["id"] for run in site.json("runs", *filters)]

    assert listed("--state", "failed") == runs[:0:-1]
    assert listed("--tag", "sales", "--date", "2026-03-02") == [runs[1]]
    assert listed("--tag", "other") == listed("--until", "2000-01-01") == []
    assert listed("--since", "2000-01-01", "--state", "success", "--state", "queued") == [runs[0]]


def test_a_map_that_is_run_again_over_fewer_items_shows_only_those(site):
    site.up(
        """
        from datetime import date

        @workflow
        def flow(days: list[date]):
            task(len).map(task(lambda days: list(map(str, days)), name="source")(days))
        """
    )
    days = [date(2026, 3, day) for day in (1, 2, 3)]
    run_id = site.client.start("flow", {"days": days}, wait=True).id
    run = site.client.wait(site.client.rerun(run_id, "source", {"days": days[:2]}, downstream=True))
    assert list(run.tasks["len"].items) == ["len[0]", "len[1]"]
    shorter = ("-p", 'days=["2026-03-01"]')
    run = site.json("rerun", run_id, "source", "--downstream", *shorter, "--wait")
    assert list(run["tasks"]["len"]["items"]) == ["len[0]"]


def test_a_rerun_over_dates_names_the_runs_it_left_out_although_another_failed(site):
    site.up(
        """
        @workflow
        def flow(size: int):
            numbers = task(lambda n: list(range(n)), name="numbers")(size)
            task(lambda n: 1 / n, name="part").map(numbers)
        """
    )
    without, failing = (
        site.client.start("flow", {"size": size}, at=f"2026-03-0{size + 1}", wait=True).id
        for size in (0, 1)
    )
    dates = ("--from", "2026-03-01", "--to", "2026-03-02")
    done = site.cli("rerun", "flow", "part[0]", *dates, "--wait", status=2)
    assert f"error: {without}: The run has no task 'part[0]'" in done.stderr
    assert f"{failing}  failed" in done.stdout
    one_date = ("--from", "2026-03-02", "--to", "2026-03-02")
    assert [run["id"] for run in site.json("rerun", "flow", "part", *one_date)] == [failing]


BILLING = """
    @task
    def price(number):
        assert number != {fails}
        return number * {factor}

    @task
    def post(prices):
        assert prices != [200]

    @workflow
    def billing(numbers: list[int]):
        post(price.map(numbers))
"""


def test_a_rerun_by_version_takes_just_the_runs_with_a_result_of_that_code(site):
    def deploy(factor, fails=None):
        site.define(BILLING.format(factor=factor, fails=fails))
        site.cli("deploy", site.project)

    def start(*numbers):
        return site.client.start("billing", {"numbers": numbers}, wait=True)

    site.up(BILLING.format(factor=1, fails=None))
    start(1)
    deploy(100, fails=4)
    wrong, failed_after, partly, never = start(1), start(2), start(3, 4), start(4)
    deploy(1)
    start(5)
    site.client.wait(site.client.repair(partly.id))  # which keeps its first item
    command = "rerun", "billing", "price", "--downstream", "--version", wrong.version
    taken = [wrong.id, failed_after.id, partly.id]
    trial = site.cli(*command, "--dry-run")
    assert (trial.stdout.split(), trial.stderr) == (taken, "Runs that would be rerun: 3.\n")
    assert site.cli("rerun", wrong.id[:12], "price", "--dry-run").stdout.split() == [wrong.id]
    site.cli("rerun", "billing", "price", "--dry-run", status=2)
    reruns = site.json(*command, "--wait")
    assert [run["id"] for run in reruns] == taken
    assert [run["tasks"]["price"]["result"] for run in reruns] == [[1], [2], [3, 4]]
    assert site.client.show(never.id).repairs == 0
    assert "No run of billing has a result of 'price'" in site.cli(*command, status=2).stderr
    assert "has no version 'beef'" in site.cli(*command, "--version", "beef", status=2).stderr


def test_a_rerun_without_outlets_triggers_nothing_even_through_a_child_run(site):
    site.up("""
        @workflow
        def ingest(): empty("load", outlets=[Asset("orders")]) >> run_workflow("child", name="call")
        @workflow
        def child(): empty("copy", outlets=[Asset("copies")])
        @workflow(on=RunFinished("ingest"))
        def report(): empty("build")
    """)
    run = site.client.start("ingest", wait=True).id
    site.cli("rerun", run, "load", "--downstream", "--no-outlets", "--wait")
    site.cli("rerun", run, "load", "--wait")

    assert len(site.client.runs("child")) == 2
    assert {it.name: it.updates for it in site.client.assets()} == {"orders": 2, "copies": 1}
    assert site.ended("report", 2)[1].events[0].time == site.client.show(run).ended_at
