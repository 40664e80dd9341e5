"""The real planner's statuses, through the notifier's core, to the JSON that is posted."""

import json
from datetime import UTC, datetime

import msgspec
import pytest
from openlineage.client.serde import Serde

from headrace import (
    Asset,
    FileArrival,
    TableUpdate,
    Topic,
    copy_file,
    empty,
    run_workflow,
    sleep,
    sql,
    task,
    wait_for_file,
    workflow,
)
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_events.installation.catalog import Definition
from headrace_events.messages.attempts import AttemptStarted, Outcome, Result
from headrace_events.messages.operations import CancelByHand, RepairRun
from headrace_events.messages.payloads import Payload
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.storage import Deployment
from headrace_model.states import RunState
from headrace_model.triggers import Trigger
from headrace_notifier.core.lineage.backlog import EVENTS
from headrace_notifier.core.lineage.declared import Options
from headrace_notifier.core.notifier import Notifier, TimerEvent
from headrace_notifier.core.outbox import DUE
from headrace_notifier.lineage.run_events import run_event
from headrace_notifier.lineage.sql_tables import tables_in
from tests.services.notifier.lineage.receiving import end_of, ends, label, names
from tests.support.cores import START, Driver, only
from tests.support.planning import SKIP, Planning, build, failure, success

OPTIONS = Options("corp", "kafka://broker:9092", tables_in)
# The order in which the two topics of statuses are read.
ORDERS = {
    "as written": lambda status: 0,
    "tasks first": lambda status: isinstance(status, RunStatus),
    "runs first": lambda status: isinstance(status, TaskStatus),
}


class Reported(Planning):
    def __init__(self, *workflows, notify=None):
        super().__init__(*workflows)
        self.notifier = Driver(lambda step: Notifier(step, OPTIONS), TimerEvent)
        self.notifier.blobs = self.driver.blobs
        self.announce(notify)

    def announce(self, notify=None):
        definitions = [
            Definition(name, release, Trigger(), notify=notify or {})
            for name, release in self.releases.items()
        ]
        packed = self.notifier.pack(msgspec.json.encode(definitions))
        self.notifier.feed(Deployment("id", START, "project", True, "/src", packed, (0,)))

    def begin(self, task, run_id="r"):
        self.send(AttemptStarted(self.out[run_id, task].attempt, self.driver.now, "runner"))

    def end(self, task, result=None, run_id="r"):
        self.begin(task, run_id)
        super().end(task, result, run_id)

    def statuses(self):
        return only(RunStatus | TaskStatus, self.messages)

    def events(self, order="as written", statuses=None):
        for number, status in enumerate(sorted(statuses or self.statuses(), key=ORDERS[order])):
            self.notifier.feed(status)
            if number < 20:
                self.notifier.restore()
        self.notifier.settle()
        tables = {key.partition("/")[0] for key in self.notifier.state if "lineage-" in key}
        assert tables <= {"lineage-event", "lineage-replaced"}
        secrets = SecretStore(Settings())
        stored = (EVENTS.decode(row) for _, row in self.notifier.state.scan(EVENTS.prefix))
        return [
            json.loads(Serde.to_json(run_event(it, secrets, secrets.masker()))) for it in stored
        ]


def facets(event):
    return event["run"]["facets"]


@task
def step(item=None): ...


@pytest.mark.parametrize("order", ORDERS)
def test_each_attempt_item_and_repair_is_a_run_of_its_own(order):
    @task(retries=1, retry_delay=0)
    def fetch(): ...

    @task(outlets=[Asset("totals")])
    def load(item): ...

    @workflow
    def flow():
        fetch() >> load.map([0, 1]) >> empty("after")

    run = Reported(flow).start()
    run.end("fetch", failure("flaky"))
    run.end("fetch")
    run.end("load[0]")
    run.end("load[1]", failure("no such column"))
    run.send(RepairRun("request", "flow", "me", "r"))
    run.finish()

    events = run.events(order)
    by_repair = [
        [it for it in events if facets(it)["headrace_run"]["repairs"] == n] for n in (0, 1)
    ]
    assert list(map(ends, by_repair)) == [
        [
            ("flow", "FAIL"),
            ("flow.fetch", "FAIL"),
            ("flow.fetch", "COMPLETE"),
            ("flow.load[0]", "COMPLETE"),
            ("flow.load[1]", "FAIL"),
        ],
        [("flow", "COMPLETE"), ("flow.load[1]", "COMPLETE"), ("flow.after", "COMPLETE")],
    ]
    assert len(ends(events)) == 8
    for start, *of_tasks, end in by_repair:
        assert label(start) == label(end) == "flow"
        assert {facets(it)["parent"]["run"]["runId"] for it in of_tasks} == {start["run"]["runId"]}
    errors = [facets(it)["errorMessage"]["message"] for it in events if it["eventType"] == "FAIL"]
    assert errors[:2] == ["flaky", "no such column"]
    assert names(end_of(events, "flow.load[1]")["outputs"]) == [("corp", "totals")]
    assert names(end_of(events, "flow")["outputs"]) == [("corp", "totals")]
    types = {label(it): it["job"]["facets"]["jobType"]["jobType"] for it in events}
    assert (types["flow"], types["flow.fetch"]) == ("DAG", "TASK")


def test_ids_never_change():
    @workflow
    def flow():
        step()

    run = Reported(flow).start()
    run.finish()
    assert [each["run"]["runId"] for each in run.events()[:2]] == [
        "fbf0fbc8-2f1e-5a02-8905-49eb90ca622e",
        "a6380fe4-2e4f-5c13-82b5-e60893dac144",
    ]


def test_more_tasks_than_fit_a_step_are_read_before_their_run():
    @workflow
    def flow():
        step.map(list(range(110)))

    run = Reported(flow).start()
    run.finish()
    events = run.events("tasks first")
    assert [label(each) for each in events[1:-1:2]] == [f"flow.step[{n}]" for n in range(110)]
    assert (label(events[-1]), events[-1]["eventType"]) == ("flow", "COMPLETE")


@pytest.mark.parametrize("order", ORDERS)
def test_an_asset_that_a_task_emits_is_an_output_with_no_outlet(order):
    @task(outlets=[Asset("totals")])
    def load(): ...

    @workflow
    def flow():
        load()

    updates = [{"asset": name} for name in ("orders", "s3://lake/days", "orders", "totals")]
    run = Reported(flow).start()
    run.end("load", Result(Outcome.SUCCEEDED, emits=Payload(json.dumps(updates))))
    events = run.events(order)
    written = [("corp", "totals"), ("corp", "orders"), ("s3://lake", "days")]
    assert names(end_of(events, "flow.load")["outputs"]) == written
    assert names(end_of(events, "flow")["outputs"]) == written


def test_only_what_began_is_reported_and_a_skip_wrote_nothing():
    @task(outlets=[Asset("totals")], on_success=lambda: None)
    def check(): ...

    @workflow(on_success=lambda: None)
    def flow():
        check() >> step()
        sleep("1s", name="nap")

    run = Reported(flow).start()
    run.start("queued")
    run.send(CancelByHand("request", "flow", "me", "queued"))
    run.end("check", SKIP)
    run.advance(1)
    run.finish()
    events = run.events()
    assert ends(events) == [("flow", "COMPLETE"), ("flow.nap", "COMPLETE"), ("flow.check", "ABORT")]
    assert facets(end_of(events, "flow.check"))["headrace_run"]["state"] == "skipped"
    assert end_of(events, "flow")["outputs"] == []


@pytest.mark.parametrize("order", ORDERS)
def test_a_timeout_of_the_run_ends_no_attempt_twice(order):
    @task(retries=1, retry_delay="1h")
    def retrying(): ...

    @workflow(timeout="1m")
    def flow():
        retrying()
        step()

    run = Reported(flow).start()
    run.end("retrying", failure())
    run.begin("step")
    run.advance(60)
    run.finish(lambda ready: failure("killed"))
    assert run.states() == {"retrying": "timed_out", "step": "timed_out"}
    assert ends(run.events(order)) == [
        (job, "FAIL") for job in ("flow", "flow.retrying", "flow.step")
    ]


def test_a_cancel_aborts_the_run_and_an_attempt_whose_end_never_comes():
    @workflow
    def flow():
        step()

    run = Reported(flow).start()
    run.begin("step")
    end = msgspec.structs.replace(run.runs["r"], state=RunState.CANCELLED)
    events = run.events(statuses=[*run.statuses(), end])
    assert ends(events) == [("flow", "ABORT"), ("flow.step", "ABORT")]


def test_a_run_that_began_before_the_setting_gets_both_events_at_its_end():
    @workflow
    def flow():
        step()

    run = Reported(flow).start()
    run.finish()
    assert ends(run.events(statuses=run.statuses()[-1:])) == [("flow", "COMPLETE")]


def test_a_child_names_its_parent_and_a_period_is_the_nominal_time():
    @workflow
    def child():
        step()

    @workflow
    def flow():
        run_workflow(child, name="child")

    run = Reported(flow, child).start(partition="2026-03-29", period="day", timezone="Europe/Paris")
    run.finish()
    events = run.events()
    assert len(ends(events)) == 4
    parent = facets(end_of(events, "child"))["parent"]
    assert parent["run"] == {"runId": end_of(events, "flow")["run"]["runId"]}
    assert parent["job"] == {"namespace": "corp", "name": "flow"}
    nominal = facets(end_of(events, "flow.child"))["nominalTime"]
    assert [datetime.fromisoformat(nominal[f"nominal{it}Time"]) for it in ("Start", "End")] == [
        datetime(2026, 3, 28, 23, tzinfo=UTC),
        datetime(2026, 3, 29, 22, tzinfo=UTC),
    ]


def test_a_run_reads_what_triggers_it():
    @workflow(
        on=Asset("orders")
        | Topic("clicks")
        | FileArrival("s3://lake/in")
        | TableUpdate("/lake/sales")
        | TableUpdate("postgresql://me@db/shop", query="select max(id) from people")
        | TableUpdate("https://catalog/api", identifier="sales.daily")
    )
    def flow():
        step()

    arrival = {"id": "1", "kind": "file", "name": "s3://lake/in/a.csv", "data": {}}
    run = Reported(flow).start(events=[arrival | {"time": START.isoformat()}])
    run.finish()
    assert set(names(run.events()[0]["inputs"])) == {
        ("corp", "orders"),
        ("kafka://broker:9092", "clicks"),
        ("s3://lake", "in/a.csv"),
        ("file", "/lake/sales"),
        ("postgres://db:5432", "shop.public.people"),
        ("https://catalog/api", "sales.daily"),
    }


def test_tasks_name_their_files_and_tables_and_no_secret(monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET_WAREHOUSE", "postgresql://me:hunter2@db/shop")

    @workflow
    def flow():
        wait_for_file("/srv/in", pattern="*.csv", name="wait")
        copy_file("https://host/exports/{{ ds }}.csv", "s3://lake/raw/", name="copy")
        sql("insert into totals select * from orders", connection="warehouse", name="known")
        sql("select * from orders", connection="elsewhere", name="unknown")

    run = Reported(flow).start()
    run.end("wait", Result(Outcome.RESCHEDULED, again_after=1))
    run.advance(1)
    run.end("wait", success(["/srv/in/a.csv"]))
    run.end("copy", success("s3://lake/raw/1.csv"))
    run.end("known")
    run.end("unknown", failure("Neither hunter2 nor mysql://me:swordfish@db works."))
    events = run.events()
    assert {
        job: [names(end_of(events, job)[side]) for side in ("inputs", "outputs")]
        for job, _ in ends(events)[1:]
    } == {
        "flow.wait": [[("file", "/srv/in/a.csv")], []],
        "flow.copy": [[("https://host", "/exports")], [("s3://lake", "raw/1.csv")]],
        "flow.known": [
            [("postgres://db:5432", "shop.public.orders")],
            [("postgres://db:5432", "shop.public.totals")],
        ],
        "flow.unknown": [[("connection://elsewhere", "orders")], []],
    }
    assert len(events) == 10
    assert "Neither *** nor mysql://***@db works." in json.dumps(events)
    assert "hunter2" not in json.dumps(events)


def test_a_run_keeps_the_outlets_of_its_own_version():
    def version(asset):
        @workflow
        def flow():
            empty("load", outlets=[Asset(asset)])

        return build(flow)

    run = Reported(version("old")).start()
    run.finish()
    run.deploy(version("new"))
    run.announce()
    assert names(run.events()[-1]["outputs"]) == [("corp", "old")]


def test_a_status_whose_lineage_fails_still_sends_its_alert():
    @workflow
    def flow():
        step()

    run = Reported(flow, notify={"": {"start": ("oncall",)}}).start()
    notifier, status = run.notifier, run.runs["r"]
    notifier.blobs[run.releases["flow"].spec.blob.digest] = b"damaged"
    with pytest.raises(msgspec.DecodeError):
        notifier.feed(status)
    notifier.step(lambda step: notifier.machine.core.give_up(step, status, "damaged"))
    assert len(notifier.state.scan(DUE.prefix)) == 1
