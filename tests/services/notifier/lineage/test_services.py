"""Real processes, with runners, on each bus."""

import json
import sqlite3

import pytest

from tests.services.notifier.lineage.receiving import end_of, ends, names

KEY = "key-for-the-receiver"
NAP = """
    @workflow(max_concurrent_runs=10)
    def flow():
        sleep("1ms", name="nap")
"""


def stored_on(site):
    return b"".join(it.read_bytes() for it in (site.folder / ".bus").rglob("*") if it.is_file())


def test_a_hanging_receiver_delays_no_alert_and_a_kill_loses_nothing(site, receiver, webhook):
    hook, inbox, database = webhook(), site.folder / "inbox", site.folder / "shop.db"
    inbox.mkdir()
    sqlite3.connect(database).close()
    env = {
        "HEADRACE_OPENLINEAGE_URL": receiver.url,
        "HEADRACE_OPENLINEAGE_NAMESPACE": "corp",
        "HEADRACE_SECRET_OPENLINEAGE_API_KEY": KEY,
        "HEADRACE_SECRET_SHOP": f"sqlite:///{database}",
        "HEADRACE_SECRET_WAREHOUSE": "postgresql://me:hunter2@127.0.0.1/shop",
    }
    source = f"""
        @task
        def leak():
            raise ValueError(context().secret("warehouse"))

        @workflow(on=Asset("orders"), notify={{"failure": {hook.url!r}}})
        def flow():
            copy_file({str(database)!r}, "{inbox}/", name="copy", outlets=[Asset("copied")])
            sql("create table totals as select 1 as n", connection="shop", name="sum") >> leak()
    """
    receiver.answer = lambda event: None
    first = site.up(source, env=env)
    site.client.emit("orders")
    receiver.wait_until(lambda: receiver.refused)
    assert hook.next()["title"] == "flow failed"
    first.kill()
    first.wait()

    receiver.answer = lambda event: 201
    second = site.up(env=env)
    events = receiver.once_ended(site.reaches("failed").run_id)
    assert events[0] == receiver.refused[0]
    assert sorted(ends(events)) == [
        ("flow", "FAIL"),
        ("flow.copy", "COMPLETE"),
        ("flow.leak", "FAIL"),
        ("flow.sum", "COMPLETE"),
    ]
    assert names(end_of(events, "flow")["inputs"]) == [("corp", "orders")]
    assert set(names(end_of(events, "flow")["outputs"])) == {
        ("corp", "copied"),
        ("file", f"{inbox}/shop.db"),
        ("connection://shop", "totals"),
    }
    assert receiver.requests[-1] == ("/api/v1/lineage", f"Bearer {KEY}")
    seen = (json.dumps(events) + first.log.read_text() + second.log.read_text()).encode()
    for secret in (b"hunter2", KEY.encode()):
        assert secret not in seen + stored_on(site)


def test_only_the_setting_needs_the_extra_or_stores_anything(site, receiver):
    blocker = site.folder / "blocker"
    blocker.mkdir()
    for name in ("openlineage", "openlineage_sql"):
        (blocker / f"{name}.py").write_text("raise ImportError('not installed')")
    env = {"PYTHONPATH": str(blocker)}
    site.up(NAP, env=env)
    site.client.wait(site.client.start("flow"))
    assert site.client.status().services["notifier"]
    assert b"lineage" not in stored_on(site)

    env["HEADRACE_OPENLINEAGE_URL"] = receiver.url
    assert "the 'openlineage' extra" in site.cli("serve", "notifier", env=env, status=2).stderr


@pytest.mark.long
def test_retention_removes_a_run_whose_events_still_arrive(site, receiver):
    receiver.answer = lambda event: 503
    site.up(NAP, env={"HEADRACE_OPENLINEAGE_URL": receiver.url, "HEADRACE_RETENTION": "1s"})
    site.client.wait(run_id := site.client.start("flow"))
    while site.json("runs"):
        pass

    receiver.answer = lambda event: 201
    assert ends(receiver.once_ended(run_id)) == [("flow", "COMPLETE"), ("flow.nap", "COMPLETE")]


@pytest.mark.long
def test_pruning_keeps_what_a_stopped_notifier_has_yet_to_report(any_site, receiver):
    site, env = any_site, {"HEADRACE_OPENLINEAGE_URL": receiver.url}
    site.define(NAP)
    site.cli("deploy", site.project)
    site.serve("trigger", "planner", "dispatcher")
    [notifier] = site.serve("notifier", env=env)
    receiver.once_ended(site.client.start("flow"))
    assert site.client.status().services["notifier"]
    notifier.terminate()
    notifier.wait()
    site.client.wait(unread := site.client.start("flow"))

    assert site.client.prune("0s").runs == 1  # by a client that lacks the setting
    receiver.accepted.clear()
    site.serve("notifier", env=env)
    events = [each for each in receiver.once_ended(unread) if unread in json.dumps(each)]
    assert ends(events) == [("flow", "COMPLETE"), ("flow.nap", "COMPLETE")]


@pytest.mark.long
def test_on_kafka_two_copies_share_the_work_and_one_takes_over_a_backlog(kafka_site, receiver):
    site, env = kafka_site, {"HEADRACE_OPENLINEAGE_URL": receiver.url}
    site.env["HEADRACE_PARTITIONS"] = "2"
    workflows = [f"flow_{number}" for number in (0, 1, 4, 5)]  # two on each partition
    site.define("".join(NAP.replace("flow()", f"{name}()") for name in workflows))
    site.cli("deploy", site.project)
    site.serve("trigger", "planner", "dispatcher")
    copies = site.serve("notifier", "notifier", env=env)
    receiver.once_ended(*map(site.client.start, workflows))
    assert len(ends(receiver.accepted)) == 8

    receiver.answer = lambda event: 503
    runs = list(map(site.client.start, workflows))
    receiver.wait_until(lambda: len({each["run"]["runId"] for each in receiver.refused}) >= 2)
    while not all("lineage not delivered" in each.log.read_text() for each in copies):
        site.client.status()
    copies[0].kill()
    copies[0].wait()
    receiver.answer = lambda event: 201
    assert len(ends(receiver.once_ended(*runs))) == 16
