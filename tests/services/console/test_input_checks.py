"""The API refuses what it would otherwise ignore, and says what was probably meant."""

import re

import pytest

from headrace import Client
from headrace_model.errors import UsageError

START = "/api/workflows/count_files/runs"
UPDATES = "/api/asset-updates"


def refusal(response):
    response.close()
    assert response.status_code == 400
    return response.json()["detail"]


def test_every_operation_refuses_an_unknown_parameter_or_field(console):
    for path, methods in console.ask("GET", "/api/openapi.json").json()["paths"].items():
        path = re.sub(r"\{\w+\}", "absent", path)
        for method in methods:
            assert "'surplus'" in refusal(console.ask(method, f"{path}?surplus=1")), path
            assert "'surplus'" in refusal(console.ask(method, path, json={"surplus": 1})), path


@pytest.mark.parametrize(
    ("method", "path", "body", "said"),
    [
        ("POST", UPDATES, '{"asset": "a", "payload": {"rows": 1}}', "Did you mean 'data'"),
        ("POST", UPDATES, '{"asset": "a", "partiton": "p"}', "Did you mean 'partition'"),
        ("POST", UPDATES, '{"asset": "a", "sent_by": "erp"}', "asset, data, id, partition"),
        ("POST", UPDATES, '{"asset": "a", "asset": "b"}', "'asset' twice"),
        ("POST", UPDATES, '{"asset": "a", "data": {"n": 1, "n": 2}}', "'n' twice"),
        ("POST", f"{UPDATES}?id=7", '{"asset": "a"}', "'id' goes in the JSON body"),
        ("POST", UPDATES, '{"asset": "a", "by_hand": true}', "'by_hand' goes in the query"),
        ("POST", START, '{"conf": {}}', "Did you mean 'params'"),
        ("POST", START, '{"files": [{"path": "/a", "sise": 1}]}', r"files\[0\].*mean 'size'"),
        ("POST", "/api/deployments", '{"source": {"projet": "a"}}', "mean 'project'"),
        ("POST", "/api/prune?dry_run=true", '{"older_than": "90d"}', "goes in the JSON body"),
        ("POST", "/api/workflows/absent/pause", "until=monday", "not valid JSON"),
        ("GET", "/api/runs?status=failed", None, "Did you mean 'state'"),
        ("GET", "/api/runs?workflow=ingest&workflow=release", None, "'workflow' is given twice"),
        ("GET", "/api/runs?cursor=absent", None, "absent"),
        ("GET", "/api/audit?cursor=absent", None, "absent"),
    ],
)
def test_a_refusal_says_what_was_probably_meant(console, method, path, body, said):
    assert re.search(said, refusal(console.ask(method, path, content=body)))


def test_a_list_can_be_repeated_and_a_body_can_be_empty(console):
    found = console.ask("GET", "/api/runs?workflow=payroll&state=failed&state=success").json()
    assert console.payroll_run in [each["id"] for each in found["items"]]
    assert console.ask("POST", "/api/workflows/refund/resume", json={}).status_code == 204


def test_the_role_is_checked_before_the_input(console):
    assert console.ask("POST", f"{UPDATES}?surplus=1", "viewer").status_code == 403


def test_a_client_takes_one_state_or_file_as_a_list_of_one(console):
    file = console.site.write("../one.csv", "a")
    with console.client("admin") as remote:
        for client in (console.site.client, remote):
            run = client.start("count_files", files=str(file), wait=True)
            assert run.tasks["count"].result == 1
            assert client.runs("count_files", states="success", limit=1)[0].id == run.id


def test_a_path_in_the_url_is_not_dropped(console):
    client = Client(url=f"{console.url}/staging", token=console.tokens["viewer"])
    with client, pytest.raises(UsageError, match="/staging"):
        client.runs()
