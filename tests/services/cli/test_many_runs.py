"""The filters of `runs`, and cancelling and repairing by them."""

import json

import pytest

from tests.support.in_process import awaiting_review


def test_runs_are_found_by_partition_parameter_and_project(cli, client):
    first = client.start("report", {"rows": 3, "region": "3"}, partition="a", wait=True).id
    second = client.start("report", {"region": "it's"}, partition="b", wait=True).id

    def found(*filters):
        return [run["id"] for run in json.loads(cli("runs", "--json", *filters).out)]

    assert found("--partition", "a") == found("-p", "rows=3", "-p", "region=3") == [first]
    assert found("--param", "region=it's") == [second]
    assert found("-p", "rows=3", "-p", "region=eu") == found("-p", "rows=many") == []
    assert found("--project", "shop") == [second, first]
    assert "Did you mean 'shop'" in cli("runs", "--project", "shpo", status=2).err
    assert [run.id for run in client.runs(params={"rows": 10})] == [second]


def test_queued_runs_are_cancelled_and_repaired_together(cli, client):
    running = awaiting_review(client)
    queued = [client.start("release", partition=each) for each in "aab"]
    client.show(queued[-1])
    cancel = ("cancel", "--workflow", "release", "--state", "queued")
    assert cli(*cancel, "--dry-run").out == "Runs that would be cancelled: 3.\n"
    assert cli(*cancel, "--partition", "a").out == "Runs cancelled: 2.\n"
    states = [client.show(run).state for run in (running, *queued)]
    assert states == ["running", "cancelled", "cancelled", "queued"]
    (action,) = client.audit("cancel")
    assert action.detail == "2 runs with state queued, partition a"
    assert cli("repair", "--workflow", "release").out == "Runs repaired: 0.\n"
    repaired = cli("repair", "--workflow", "release", "--state", "cancelled", "--json")
    assert json.loads(repaired.out) == {"count": 2, "refused": {}}
    assert len(client.runs(states="queued")) == 3


def test_the_runs_that_were_left_are_named(cli, client):
    run = client.start("report", wait=True).id
    printed = cli("repair", "--workflow", "report", "--state", "success", status=2)
    assert f"{run}: Nothing failed" in printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cancel"], "either a run's id, or --workflow"),
        (["cancel", "3f2a", "--workflow", "release"], "either a run's id, or --workflow"),
        (["cancel", "3f2a", "--dry-run"], "go with --workflow"),
        (["cancel", "--workflow", "relaese"], "Did you mean 'release'"),
        (["cancel", "--workflow", "release", "--state", "failed"], "Only queued and running"),
        (["cancel", "--workflow", "release", "--backfill", ""], "'backfill' is empty"),
        (["repair", "--workflow", "release", "--state", "queued"], "Only runs that have ended"),
    ],
)
def test_a_mistaken_command_is_refused(cli, client, arguments, message):
    assert message in cli(*arguments, status=2).err


def test_status_and_why_give_the_backlog(cli, client):
    awaiting_review(client)
    client.show([client.start("release") for _ in range(2)][-1])
    assert "backlog     release: 2 runs queued, the oldest for " in cli("status").out
    assert "release has 2 runs queued, the oldest for " in cli("why", "release").out
