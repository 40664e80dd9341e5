"""What commands print, on which stream, and the exit status that goes with it."""

import json

from headrace import Asset, sleep, workflow
from tests.support.in_process import awaiting_review, client_of


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_start_prints_only_the_runs_id(cli, client):
    statuses = client.watch("report")
    assert cli("start", "report").out == f"{next(statuses).run_id}\n"


def test_a_run_is_shown_with_its_facts_and_its_tasks(cli, client):
    run = client.start("report", partition="2026-03-01", wait=True)
    shown = rows(cli("show", run.id[:8]).out)
    assert shown[0][:3] == ["report", "run", run.id]
    assert ["partition", "2026-03-01"] in shown
    assert shown[-1][0] == "build"
    assert "success" in shown[-1]
    document = json.loads(cli("show", run.id, "--json").out)
    assert (document["id"], document["tasks"]["build"]["state"]) == (run.id, "success")


def test_a_replaced_update_is_listed_under_its_own_period(cli, tmp_path, monkeypatch):
    @workflow(on=Asset("days", period="day", timezone="Europe/Berlin").complete("month"))
    def monthly():
        sleep("1ms")

    with client_of([monthly], tmp_path, monkeypatch) as client:
        statuses = client.watch("monthly")
        for _ in range(2):
            client.emit("days", partition="2026-03-29")
        client.wait(next(statuses).run_id)
        assert rows(cli("runs").out)[1][1:4] == ["monthly", "skipped", "2026-03-29"]


def test_runs_are_a_table_or_json_and_filters_can_be_repeated(cli, client):
    ended, waiting = client.start("report", wait=True).id, awaiting_review(client)
    table = rows(cli("runs", "--state", "success", "--state", "running").out)
    assert [row[:2] for row in table] == [
        ["RUN", "WORKFLOW"],
        [waiting, "release"],
        [ended, "report"],
    ]
    assert [run["id"] for run in json.loads(cli("runs", "report", "--json").out)] == [ended]
    assert json.loads(cli("runs", "--state", "failed", "--json").out) == []


def test_an_unknown_name_is_one_error_line_and_status_2(cli, client):
    out, err = cli("start", "reprot", "--json", status=2)
    (line,) = err.splitlines()
    assert line.startswith("error: ")
    assert line.endswith("Did you mean 'report'?")
    assert out == ""


def test_waiting_gives_status_1_until_the_run_succeeds(cli, client):
    run = awaiting_review(client)
    assert cli("approve", run, "--reject").out == "The task 'review' is rejected.\n"
    assert client.wait(run).state == "failed"
    out, _ = cli("mark", run, "ship", "success", "--wait", "--json", status=1)
    assert json.loads(out)["state"] == "failed"
    cli("mark", run, "review", "success", "--wait")


def test_workflows_show_a_pause(cli, client):
    cli("pause", "ingest")
    assert rows(cli("workflows").out)[1][:3] == ["ingest", "shop", "paused"]
    cli("resume", "ingest")
    assert rows(cli("workflows").out)[1][:3] == ["ingest", "shop", "on"]


def test_an_update_that_starts_nothing_is_published_with_a_warning(cli, client):
    assert cli("emit", "orders") == ("", "")
    assert "no workflow waits for 'order'. Did you mean 'orders'?" in cli("emit", "order").err
    assert {each.name: each.updates for each in client.assets()} == {"order": 1, "orders": 1}


def test_a_dry_backfill_lists_its_dates_and_starts_nothing(cli, client):
    out, err = cli("backfill", "report", "--from", "2026-03-01", "--to", "2026-03-02", "--dry-run")
    assert [line[:10] for line in out.splitlines()] == ["2026-03-01", "2026-03-02"]
    assert err.startswith("Runs: 2.")
    assert client.runs() == []


def test_a_new_token_is_alone_on_standard_output_and_is_never_listed(cli, client):
    out, err = cli("token", "create", "ci")
    (secret,) = out.split()
    assert "cannot be shown again" in err
    listed = cli("token", "list", "--json").out
    assert [(each["name"], each["role"]) for each in json.loads(listed)] == [("ci", "viewer")]
    assert secret not in listed


def test_status_lists_each_service(cli, client):
    services = [[name, "up"] for name in ("trigger", "planner", "dispatcher", "notifier")]
    assert rows(cli("status").out)[:4] == services
