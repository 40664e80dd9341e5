"""What the person on call does, through the command line."""

import getpass
import json
import subprocess
from datetime import timedelta

import pytest

from headrace.client import pruning
from headrace_events.bus import open_bus
from headrace_events.records import Partition, Record
from tests.support.site import states

long_on_kafka = pytest.mark.parametrize(
    "bus_address", ["embedded", pytest.param("kafka", marks=pytest.mark.long)], indirect=True
)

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
    site.cli("deploy", site.project)
    site.serve("planner", "dispatcher", "runner")
    run_id = site.json("start", "ingest", "--wait", status=1)["id"]

    site.define(LOADING.format(broken=None, more=" >> empty('added')"))
    site.cli("deploy", site.project)
    assert "no longer fits" in (refusal := site.cli("repair", run_id, status=2).stderr)
    assert "added was added" in refusal
    assert site.json("repair", run_id, "--original-code", "--wait", status=1)["repairs"] == 1

    site.define(LOADING.format(broken=None, more=""))
    site.cli("deploy", site.project)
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
    source = "task(lambda size: list(range(size)), name='source')(size)"
    site.up(f"@workflow\ndef flow(size: int = 3): task(abs).map({source})")
    run_id = site.client.start("flow", wait=True).id
    run = site.json("rerun", run_id, "source", "--downstream", "-p", "size=1", "--wait")
    assert list(run["tasks"]["abs"]["items"]) == ["abs[0]"]


DAILY = """
    @task(outlets=["daily"], depends_on_past=True)
    def day():
        mark(context().ds)
        if context().ds == "2026-02-01":
            gate("day")

    @workflow(on=Cron("0 6 * * *", timezone="Asia/Tokyo"), overlap="skip", end="2026-06-01")
    def daily(): day()

    @workflow(on=Asset("daily"))
    def after(): task(lambda: context().partition, name="look")()
"""


@long_on_kafka
def test_backfill_and_its_cancellation(any_site):
    site = any_site
    site.up(DAILY)
    dates = ("--from", "2026-01-01", "--to", "2026-01-04")
    site.cli("backfill", "daily", "--from", "2026-01-02", "--to", "2026-01-02")
    assert site.cli("backfill", "daily", *dates, "--dry-run").stdout.split() == [
        f"{day}T21:00:00+00:00" for day in ("2025-12-31", "2026-01-02", "2026-01-03")
    ]
    done = site.cli("backfill", "daily", *dates, "--concurrency", 3, "--no-outlets")
    assert "3/3" in done.stderr
    assert sorted(site.marks()) == [f"2026-01-0{day}" for day in (1, 2, 3, 4)]
    assert site.marks().index("2026-01-03") < site.marks().index("2026-01-04")

    again = site.json(
        "backfill",
        "daily",
        "--from",
        "20260104",
        "--to",
        "20260104",
        "--no-outlets",
        "--include-succeeded",
    )
    assert (len(again["runs"]), site.marks().count("2026-01-04")) == (1, 2)
    future = ("--from", "2999-01-01", "--to", "2999-01-02")
    assert "in the future" in site.cli("backfill", "daily", *future, status=2).stderr

    gate = site.gate("day")
    plan = site.json("backfill", "daily", "--from", "2026-02-01", "--to", "2026-02-28", "--no-wait")
    gate.wait_for_task()
    site.cli("cancel", plan["id"])
    assert {site.client.wait(run_id).state for run_id in plan["runs"]} == {"cancelled"}
    assert len(site.json("runs", "--backfill", plan["id"])) == 28

    site.cli("backfill", "after", "--from", "2026-05-01", "--to", "2026-05-02")
    looks = [run.tasks["look"].result for run in site.ended("after", 3)]
    assert looks == [None, "2026-05-01", "2026-05-02"]  # and nothing from --no-outlets


def test_cancel_reaches_a_child_run(any_site):
    site = any_site
    site.up(
        """
        @workflow
        def child(): task(gate)("child")

        @workflow
        def parent(): run_workflow("child")
        """
    )
    gate, run_id = site.gate("child"), site.client.start("parent")
    gate.wait_for_task()
    site.cli("cancel", run_id)
    assert [site.client.wait(run_id).state, site.ended("child")[0].state] == ["cancelled"] * 2


JOINED = """
    @workflow(on=FileArrival("inbox", settle="10ms"))
    def ingest(): empty(outlets=["orders"])

    @workflow(on=Asset("orders") & Asset("rates"))
    def report():
        branch(lambda: "full", name="pick")() >> [empty("full"), empty("delta")]

    @workflow(on=Asset("tick"))
    def plain(): empty()
"""


def test_pause_holds_events_which_can_be_listed_discarded_and_resumed(site):
    up = site.up(JOINED)
    site.cli("pause", "plain")
    for id in "abc":
        site.client.emit("tick", id=id)
    while len(site.client.pending("plain")) < 3:
        pass
    up.kill()
    site.up()
    assert [each["id"] for each in site.json("pending", "plain")] == ["a", "b", "c"]
    assert f"plain was paused by {getpass.getuser()}" in site.cli("why", "plain").stdout
    assert "paused, 3 pending" in site.cli("workflows").stdout
    assert "no pending event 'z'" in site.cli("discard", "plain", "z", status=2).stderr
    site.cli("discard", "plain", "b")
    site.cli("resume", "plain")
    assert [(run.events[0].id, run.state) for run in site.ended("plain", 3)] == [
        ("b", "skipped"),
        ("a", "success"),
        ("c", "success"),
    ]
    assert [each["verb"] for each in site.json("audit", "plain")] == ["resume", "discard", "pause"]


def test_why_goes_back_through_assets_and_runs_to_the_file(site):
    (site.folder / "inbox").mkdir()
    (site.folder / "inbox" / "a.csv").touch()
    site.up(JOINED)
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
    skipped = site.cli("why", report.id, "delta").stdout
    assert skipped == "delta ended as skipped. The branch pick chose full.\n"
    orders = next(each for each in site.json("assets") if each["name"] == "orders")
    assert (orders["updates"], orders["updated_by"], orders["starts"]) == (
        1,
        ["ingest"],
        ["report"],
    )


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


def test_priority_then_turns_and_a_backfill_last(site):
    site.define(
        """
        @task
        def work(number=0): mark(context().workflow)

        @workflow
        def backlog(): work.map(range(4))

        @workflow
        def newcomer(): work.map(range(2))

        @workflow(defaults={"priority": 1})
        def urgent(): work()

        @workflow(defaults={"priority": 9})
        def old(): work()
        """
    )
    site.cli("deploy", site.project)
    site.serve("planner", "dispatcher")
    site.cli("backfill", "old", "--from", "2026-01-01", "--to", "2026-01-01", "--no-wait")
    for name in ("backlog", "newcomer", "urgent"):
        site.cli("start", name)
    site.serve("runner", env={"HEADRACE_SLOTS": "1"})
    site.ended("old")
    assert site.marks() == ["urgent", *["backlog", "newcomer"] * 2, "backlog", "backlog", "old"]


def test_status_names_the_services_that_do_not_answer(site):
    site.serve("planner")
    assert site.json("status", status=3)["services"] == {
        "trigger": False,
        "planner": True,
        "dispatcher": False,
        "notifier": False,
    }


async def test_a_dead_letter_can_be_corrected_and_replayed(site):
    site.up(JOINED)
    async with open_bus(site.bus, site.namespace, create=False) as bus:
        await bus.publish([Record(Partition("asset-updates", 0), None, b"{'asset': 'tick'}")])
    while not (letters := site.client.dead_letters()):
        pass
    site.cli("replay", letters[0].id, "--as", '{"asset": "tick", "id": "fixed"}')
    assert site.ended("plain")[0].events[0].id == "fixed"
    assert site.json("dead-letters") == []


@long_on_kafka
def test_a_variable_is_set_once_and_read_by_tasks_and_templates(any_site):
    site = any_site
    site.up(
        """
        @workflow
        def flow():
            shell("echo {{ var.region }}")
            task(lambda: context().variable("limits"), name="python")()
        """
    )
    site.cli("variables", "set", "limits", '{"rows": 5}', "--json")
    for region in ("007", "us"):
        site.cli("variables", "set", "region", region)
        tasks = site.client.start("flow", wait=True).tasks
        assert (tasks["shell"].result, tasks["python"].result) == (region, {"rows": 5})
    site.cli("variables", "delete", "limits")
    assert site.json("variables") == {"region": "us"}


def test_deploy_from_git_records_the_commit_and_follows_a_target(site):
    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *identity, *arguments], cwd=site.project, text=True)

    def commit(version):
        site.define(f"@workflow\ndef flow(): task(lambda: {version}, name='version')()")
        git("add", ".")
        git("commit", "--quiet", "--no-gpg-sign", "--message", "Change")
        return git("rev-parse", "HEAD").strip()

    site.write("headrace.toml", f'[targets.prod]\nnamespace = "{site.namespace}"')
    git("init", "--quiet")
    first, second = commit(1), commit(2)
    git("tag", "v1", first)
    site.serve("planner", "dispatcher", "runner")
    for options, expected in [(["--ref", "v1"], (first, 1)), ([], (second, 2))]:
        arguments = ("deploy", site.project.as_uri(), "--target", "prod", *options)
        result = site.json(*arguments, env={"HEADRACE_NAMESPACE": "not-this-one"})
        run = site.client.start("flow", wait=True)
        assert (run.commit, run.tasks["version"].result) == expected
        assert (result["project"], result["commit"]) == ("project", expected[0])
    assert "git checkout failed" in site.cli("deploy", site.project, "--ref", "v9", status=2).stderr


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(pruning, "BLOB_GRACE", timedelta(0))


@long_on_kafka
def test_prune_removes_old_runs_and_their_data_but_nothing_that_is_needed(any_site, no_grace):
    site = any_site
    source = """
        @workflow(max_concurrent_runs=2)
        def flow(hold: bool = False):
            large = task(lambda: print("a log line") or "x" * 1_000_000, name="large")()
            large >> task(lambda hold: hold and gate("hold"), name="hold")(hold) >> task(len)(large)
    """
    site.define(source)
    site.cli("deploy", site.project)
    *_, runner = site.serve("trigger", "planner", "dispatcher", "runner")
    old = site.client.start("flow", wait=True).id
    gate, live = site.gate("hold"), site.client.start("flow", {"hold": True})
    gate.wait_for_task()
    site.cli("deploy", site.define(source + "    # a newer version").parent)

    assert site.json("prune", "--older-than", "1h")["runs"] == 0
    assert site.json("prune", "--older-than", "0s", "--dry-run")["runs"] == 1
    pruned = site.client.prune(0)
    assert (pruned.runs, pruned.freed_bytes // 1_000_000) == (1, 1)

    runner.terminate()  # so that the rest needs its code and its data from the bus
    gate.open()
    site.serve("runner")
    assert site.client.wait(live).tasks["len"].result == 1_000_000
    fresh_cache = {"HEADRACE_CACHE_DIR": str(site.folder / "fresh")}
    assert [run["id"] for run in site.json("runs", env=fresh_cache)] == [live]
    assert "a log line" in site.cli("logs", live, env=fresh_cache).stdout
    assert "There is no run" in site.cli("show", old, status=2).stderr
    assert site.client.start("flow", wait=True).state == "success"
    assert "needs a unit" in site.cli("prune", "--older-than", "30", status=2).stderr
    assert json.loads(site.cli("audit", "--json").stdout)[1]["verb"] == "prune"
