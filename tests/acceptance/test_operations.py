"""Cancelling, pausing, dead letters and variables."""

import asyncio
import getpass

import pytest

from headrace import AsyncClient, UsageError
from headrace.client.bus import rpc
from headrace.client.verbs import starts
from headrace_events.bus import open_bus
from headrace_events.records import Partition, Record
from headrace_model.errors import Unreachable
from tests.support.buses import long_on_kafka
from tests.support.probes import eventually

TICKING = """
    @workflow(on=Asset("tick"))
    def plain(): empty()
"""


SIGN_OFF = """
    @workflow(max_concurrent_runs=2)
    def release(): approval(name="sign_off")
"""


def waiting_for_approval(site):
    run = site.client.start("release")
    eventually(lambda: any(it.state == "waiting" for it in site.client.show(run).tasks.values()))
    return run


@long_on_kafka
async def test_of_two_answers_at_once_one_is_audited_and_the_other_refused(any_site):
    site = any_site
    site.up(SIGN_OFF)
    run = waiting_for_approval(site)
    place = site.bus, site.namespace
    async with AsyncClient(*place) as first, AsyncClient(*place) as second:
        await first.show(run), await second.show(run)
        answers = first.approve(run), second.approve(run, reject=True)
        yes, no = await asyncio.gather(*answers, return_exceptions=True)

    was_approved = site.client.wait(run).state == "success"
    audited = [each.verb for each in site.client.audit(run)]
    assert audited == ["approve" if was_approved else "reject", "start"]
    taken, refused = (yes, no) if was_approved else (no, yes)
    assert taken == "sign_off"
    assert isinstance(refused, UsageError)


def test_the_planner_audits_a_start_and_a_backfill_when_it_takes_them(site):
    up, client = site.up(SIGN_OFF), site.client
    up.terminate()
    up.wait()
    run = client.start("release")
    assert client.audit("release") == []

    site.serve("planner")
    plan = client.backfill("release", "2026-03-01", "2026-03-03")
    client.show(plan.runs[-1])
    assert [(each.verb, each.subject, each.detail) for each in client.audit("release")] == [
        ("backfill", plan.id, "3 runs from 2026-03-01 to 2026-03-03"),
        ("start", run, None),
    ]


def test_with_no_planner_a_cancel_and_an_answer_are_stored_and_audited_when_done(site, monkeypatch):
    up, client = site.up(SIGN_OFF), site.client
    cancelled, approved = waiting_for_approval(site), waiting_for_approval(site)
    up.terminate()
    up.wait()

    with monkeypatch.context() as briefly:
        briefly.setattr(rpc, "ANSWER_SECONDS", 0.1)
        client.cancel(cancelled)
        assert [each.verb for each in client.audit(cancelled)] == ["start"]
        with pytest.raises(Unreachable, match="once it runs"):
            client.approve(approved)

    site.up()
    assert (client.wait(cancelled).state, client.wait(approved).state) == ("cancelled", "success")
    assert [client.audit(run)[0].verb for run in (cancelled, approved)] == ["cancel", "approve"]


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


def test_pause_holds_events_which_can_be_listed_discarded_and_resumed(site):
    up = site.up(TICKING)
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
    assert site.client.discard("plain", []) == 0
    assert "asset tock" in site.cli("discard", "plain", "b", "--asset", "tock", status=2).stderr
    site.cli("discard", "plain", "b")
    site.cli("resume", "plain")
    assert [(run.events[0].id, run.state) for run in site.ended("plain", 3)] == [
        ("b", "skipped"),
        ("a", "success"),
        ("c", "success"),
    ]
    assert [each["verb"] for each in site.json("audit", "plain")] == ["resume", "discard", "pause"]


async def test_a_dead_letter_can_be_corrected_and_replayed(site):
    site.up(TICKING)
    async with open_bus(site.bus, site.namespace, create=False) as bus:
        await bus.publish([Record(Partition("asset-updates", 0), None, b"{'asset': 'tick'}")])
    while not (letters := site.client.dead_letters()):
        pass
    with pytest.raises(UsageError, match="Correct it or dismiss it"):
        site.client.replay(letters[0].id, b"{}", dismiss=True)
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


def test_the_audit_of_a_workflow_is_not_that_of_a_run_whose_id_starts_with_its_name(
    site, monkeypatch
):
    site.up("@workflow\ndef feed(): empty()\n@workflow\ndef other(): empty()")
    monkeypatch.setattr(starts, "new_id", iter(["0" * 16, "feed" * 4]).__next__)
    own, _ = (site.client.start(name, wait=True).id for name in ("feed", "other"))
    assert [each.subject for each in site.client.audit("feed")] == [own]
