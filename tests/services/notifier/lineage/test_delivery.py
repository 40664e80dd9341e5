"""The services in this process, and a receiver that misbehaves."""

import json
import socket
import ssl
import time

import pytest
import trustme

from headrace import sleep, workflow
from headrace_events.config.settings import parse_setting
from headrace_model.errors import UsageError
from headrace_notifier.lineage import sender
from tests.services.notifier.lineage.receiving import Receiver, ends, label
from tests.support.in_process import client_of

KEY = "key-for-the-receiver"
WHOLE_RUN = [("good", "COMPLETE"), ("good.nap", "COMPLETE")]


@workflow
def good():
    sleep("1ms", name="nap")


@workflow
def odd():
    sleep("1ms", name="poison")


@pytest.fixture
def serving(receiver, tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "FIRST_DELAY_SECONDS", 0.01)
    monkeypatch.setenv("HEADRACE_OPENLINEAGE_URL", f"{receiver.url}/behind/a/proxy")
    monkeypatch.setenv("HEADRACE_SECRET_OPENLINEAGE_API_KEY", KEY)
    return lambda: client_of([good, odd], tmp_path, monkeypatch)


def run(client, name="good"):
    client.wait(run_id := client.start(name))
    return run_id


def eventually(look):
    """For what only `status` shows. Each look is a round trip through the notifier."""
    deadline = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < deadline
    return found


def lineage_problem(client):
    return "".join(each for each in client.status().problems if each.startswith("OpenLineage"))


@pytest.mark.parametrize(
    ("status", "advice"),
    [
        (503, "HTTP status 503"),
        (401, "Check the secret 'openlineage_api_key'"),
        (302, "the URL that it redirects to"),
        (400, "It said: 'Bad. Sent by Bearer ***'"),
        (500, "HTTP status 500"),
    ],
)
def test_a_receiver_that_refuses_everything_loses_nothing(serving, receiver, status, advice):
    receiver.answer = lambda event: status
    with serving() as client:
        run_id = run(client)
        assert advice in eventually(lambda: lineage_problem(client))
        receiver.wait_until(lambda: len(receiver.refused) > 4)
        receiver.answer = lambda event: 201
        receiver.wait_until(lambda: len(receiver.accepted) == 4)
        assert sorted(ends(receiver.once_ended(run_id))) == WHOLE_RUN
        eventually(lambda: not lineage_problem(client))
        assert client.dead_letters() == []
    assert set(receiver.requests) == {("/behind/a/proxy/api/v1/lineage", f"Bearer {KEY}")}


@pytest.mark.parametrize("status", [422, 500])
def test_an_event_that_is_always_rejected_blocks_no_other(serving, receiver, monkeypatch, status):
    monkeypatch.setitem(sender._MOST_REFUSALS, sender.Verdict.CRASHED, 2)
    receiver.answer = lambda event: status if label(event) == "odd.poison" else 201
    with serving() as client:
        runs = [run(client, "odd")]
        while len(letters := client.dead_letters()) < 2:
            assert len(runs) < 30
            runs.append(run(client))
            receiver.once_ended(*runs)
        assert len(ends(receiver.once_ended(*runs))) == 2 * len(runs) - 1
        assert [json.loads(each.value)["eventType"] for each in letters] == ["START", "COMPLETE"]
        assert f"START of odd.poison in run {runs[0]} was rejected" in letters[0].reason
        assert KEY not in repr(letters)
        eventually(lambda: not lineage_problem(client))
        assert "Dead letters: 2." in "".join(client.status().problems)


def test_the_backlog_outlasts_a_prune_and_a_restart_without_the_setting(
    serving, receiver, monkeypatch
):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "HEADRACE_OPENLINEAGE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}"
        )
        with serving() as client:
            run_id = run(client)
            eventually(lambda: "yet: 4. http://127.0.0.1" in lineage_problem(client))
            assert "cannot be reached" in lineage_problem(client)
            eventually(lambda: client.prune("0s").runs)
    monkeypatch.delenv("HEADRACE_OPENLINEAGE_URL")
    with serving() as client:
        assert lineage_problem(client).endswith("4. The notifier has no openlineage_url.")
    monkeypatch.setenv("HEADRACE_OPENLINEAGE_URL", f"{receiver.url}/own/lineage")
    with serving():
        assert ends(receiver.once_ended(run_id)) == WHOLE_RUN
    assert receiver.requests[0][0] == "/own/lineage"


def test_a_private_authority_is_trusted_only_once_it_is_named(serving, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with Receiver(tls) as secure:
        monkeypatch.setenv("HEADRACE_OPENLINEAGE_URL", secure.url)
        with serving() as client:
            run_id = run(client)
            assert "set SSL_CERT_FILE" in eventually(lambda: lineage_problem(client))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        with serving():
            assert ends(secure.once_ended(run_id)) == WHOLE_RUN


def test_a_key_that_cannot_be_a_header_is_named_and_not_shown(serving, monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET_OPENLINEAGE_API_KEY", f"{KEY}\n{KEY}")
    with serving() as client:
        run(client)
        problem = eventually(lambda: lineage_problem(client))
    assert problem.endswith("The secret 'openlineage_api_key' must be one line of ASCII text.")


@pytest.mark.parametrize(
    "url", ["https://me:hunter2@host", "https://host?key=hunter2", "host:5000"]
)
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(
        UsageError, match="A key goes in the secret 'openlineage_api_key'"
    ) as raised:
        parse_setting("openlineage_url", url, "openlineage_url")
    assert "hunter2" not in str(raised.value)
