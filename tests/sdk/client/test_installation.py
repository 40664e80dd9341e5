"""Variables, tokens, health and the audit trail."""

from datetime import date

import pytest

from headrace import UsageError
from headrace_model.errors import NotFound


def test_a_variable_keeps_its_type_and_its_name_has_no_case(client):
    client.set_variable("Regions", ["eu", 7])
    assert client.variables() == {"regions": ["eu", 7]}
    client.delete_variable("REGIONS")
    assert client.variables() == {}
    with pytest.raises(NotFound, match="No variable 'regions'"):
        client.delete_variable("regions")


@pytest.mark.parametrize("value", [date(2026, 3, 1), float("nan")])
def test_a_value_that_json_would_change_is_refused(client, value):
    with pytest.raises(UsageError, match="The variable 'day'"):
        client.set_variable("day", value)
    assert client.variables() == {}


def test_a_token_is_listed_until_it_is_revoked_and_its_secret_is_not_stored(client, tmp_path):
    issued = client.create_token("ci", "operator", project="shop")
    assert [(it.name, it.role, it.project) for it in client.tokens()] == [
        ("ci", "operator", "shop")
    ]
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"operator of shop" in stored
    assert issued.token.encode() not in stored
    with pytest.raises(UsageError, match="There is a token 'ci' already"):
        client.create_token("ci")
    client.revoke_token("ci")
    assert client.tokens() == []


def test_the_audit_trail_is_newest_first_and_can_be_about_one_workflow(client):
    client.pause("ingest")
    client.set_variable("region", "eu")
    client.emit("orders")
    client.emit("orders", by_hand=True)
    client.resume("ingest")
    trail = client.audit()
    assert [each.verb for each in trail] == ["resume", "emit", "set variable", "pause", "deploy"]
    assert client.audit("ingest") == [trail[0], trail[3]]
    assert client.audit(limit=1, before=trail[0].id) == [trail[1]]


def test_status_names_the_services_that_answer(client):
    health = client.status()
    assert health.services == dict.fromkeys(("trigger", "planner", "dispatcher", "notifier"), True)
    assert (health.runners, health.problems) == ([], [])


def test_a_closed_client_says_so(client):
    client.close()
    with pytest.raises(RuntimeError, match="This client is closed"):
        client.runs()
