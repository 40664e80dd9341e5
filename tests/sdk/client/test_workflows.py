"""What is deployed, and the asset updates that start it."""

import pytest

from headrace import UsageError
from tests.support.one_task import until


def held(client, *ids):
    client.pause("ingest")
    for id in ids:
        client.emit("orders", id=id)
    until(lambda: len(client.pending("ingest")) == len(set(ids)))


def test_workflows_are_listed_by_name_with_their_latest_run(client):
    run = client.start("report", wait=True)
    ingest, release, report = client.workflows()
    assert [each.name for each in (ingest, release, report)] == ["ingest", "release", "report"]
    assert (report.project, report.tags, report.trigger) == ("shop", ("sales",), None)
    assert (report.latest_run.id, release.latest_run) == (run.id, None)
    assert "orders" in ingest.trigger


def test_typed_parameters_are_read_by_their_declared_types(client):
    assert client.parse_params("report", {"region": "7", "rows": "7"}) == {"region": "7", "rows": 7}


def test_an_update_starts_a_run_that_has_its_data(client):
    statuses = client.watch("ingest")
    client.emit("orders", {"rows": 12}, id="a", partition="2026-03-01")
    (event,) = client.wait(next(statuses).run_id).events
    assert (event.id, event.data, event.partition) == ("a", {"rows": 12}, "2026-03-01")
    (asset,) = client.assets()
    assert (asset.name, asset.updates, asset.starts) == ("orders", 1, ["ingest"])


def test_a_pause_holds_each_update_once_until_it_is_resumed(client):
    held(client, "a", "a", "b")
    assert [each.id for each in client.pending("ingest")] == ["a", "b"]
    assert client.runs() == []
    statuses = client.watch("ingest")
    client.resume("ingest")
    assert client.wait(next(statuses).run_id).events[0].id == "a"


def test_an_empty_list_discards_nothing_and_no_list_discards_all(client):
    held(client, "a", "b", "c")
    assert client.discard("ingest", []) == 0
    assert client.discard("ingest", ["b"]) == 1
    assert [each.id for each in client.pending("ingest")] == ["a", "c"]
    assert client.discard("ingest") == 2
    assert client.pending("ingest") == []


def test_one_id_given_as_text_discards_only_that_event(client):
    held(client, "1", "2", "12")
    assert client.discard("ingest", "12") == 1
    assert [each.id for each in client.pending("ingest")] == ["1", "2"]


def test_an_update_whose_data_is_not_json_is_not_published(client):
    with pytest.raises(UsageError, match="The data of an asset update"):
        client.emit("orders", {"rows": float("nan")})
    assert [each.updates for each in client.assets()] == [0]
