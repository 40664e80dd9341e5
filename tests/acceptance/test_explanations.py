"""`why`, `assets` and `status`."""

import httpx

JOINED = """
    @workflow(on=FileArrival("inbox", settle="10ms"))
    def ingest(): empty(outlets=["orders", "customers"])

    @workflow(on=Asset("orders") & Asset("customers"))
    def both(): task(lambda: context().emit("totals"), name="tell")()

    @workflow(on=Asset("orders") & Asset("rates"))
    def report():
        branch(lambda: "full", name="pick")() >> [empty("full"), empty("delta")]
"""


def test_why_goes_back_through_assets_and_runs_to_the_file(site):
    (site.folder / "inbox").mkdir()
    (site.folder / "inbox" / "a.csv").touch()
    up = site.up(JOINED)
    (ingest,) = site.ended("ingest")
    while not site.client.pending("report"):
        pass
    assert "report waits for: asset rates." in site.cli("why", "report").stdout
    site.cli("emit", "rates", "--id", "r1")
    (report,) = site.ended("report")

    lines = site.cli("why", report.id).stdout.splitlines()
    assert f"of the asset orders, from run {ingest.id}." in lines[1]
    assert (
        lines[2]
        == f"  Run {ingest.id} of ingest was started by the file {site.folder}/inbox/a.csv."
    )
    assert "the update r1 of the asset rates, from outside" in lines[3]
    assert site.client.why(site.ended("both")[0].id).count("a.csv") == 1
    skipped = site.cli("why", report.id, "delta").stdout
    assert skipped == "delta ended as skipped. The branch pick chose full.\n"
    orders = next(each for each in site.json("assets") if each["name"] == "orders")
    assert (orders["updates"], orders["updated_by"], orders["starts"]) == (
        1,
        ["ingest"],
        ["both", "report"],
    )
    assert {each.name: each.updated_by for each in site.client.assets()}["totals"] == ["both"]
    lineage = httpx.get(
        f"{up.url}/assets", headers={"authorization": f"Bearer {up.token}"}, timeout=60
    )
    assert 'data-from="workflow:both" data-to="asset:totals"' in lineage.text


def test_why_a_task_has_not_started_and_the_state_of_the_installation(site):
    site.up(
        """
        db = Pool("db", slots=1)

        @workflow
        def holder(): task(gate, pool=db)("holder")

        @workflow
        def flow():
            empty("pooled", pool=db) >> empty("later")
            empty("gpu", queue="gpu")
            task(lambda: 1 / 0, name="flaky", retries=1, retry_delay="1h")()
        """,
        *("--queue", "default"),
    )
    gate, holder = site.gate("holder"), site.client.start("holder")
    gate.wait_for_task()
    first, second = site.client.start("flow"), site.client.start("flow")
    site.reaches("waiting", task="flaky")

    answer = site.cli("why", first).stdout
    assert (
        f"pooled is queued. The pool db is full, held by gate of holder (run {holder})." in answer
    )
    assert "gpu is queued. No runner serves the queue gpu." in answer
    assert "flaky is retried at 20" in answer
    assert site.client.why(first, "later").startswith(
        "later has not started. It waits for: pooled.\n"
    )
    assert f"is queued. max_concurrent_runs is 1. Active: {first}." in site.client.why(second)
    health = site.json("status")
    assert health["problems"] == ["No runner serves the queue gpu, where 1 tasks wait."]
    assert [runner["queues"] for runner in site.json("runners")] == [["default"]]

    site.serve("runner", env={"HEADRACE_QUEUES": "gpu"})
    site.cli("mark", first, "flaky", "success")
    gate.open()
    assert site.client.wait(first).state == "success"


def test_status_names_the_services_that_do_not_answer(site):
    site.serve("planner")
    assert site.json("status", status=3)["services"] == {
        "trigger": False,
        "planner": True,
        "dispatcher": False,
        "notifier": False,
    }


def test_why_follows_only_the_first_of_a_roll_ups_many_parts(site):
    site.up("""
        hours = Asset("hours", period="hour")

        @workflow(on=Asset("raw", period="hour"))
        def clean(): empty(outlets=[hours])

        @workflow(on=hours.complete("day"))
        def daily(): empty()
    """)
    for hour in range(24):
        site.client.emit("raw", partition=f"2026-03-01T{hour:02}")
    (daily,) = site.ended("daily")
    lines = site.client.why(daily.id).splitlines()
    assert [" of the asset hours " in line for line in lines[1:3]] == [True, False]
    assert " of the asset raw " in lines[2]
    assert lines[3:] == ["And by 23 more events."]
