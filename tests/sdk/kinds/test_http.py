import json
import socket
import ssl
from base64 import b64decode
from datetime import timedelta

import pytest
import trustme

from headrace import http, task, wait_for_http
from tests.support.one_task import error, mistake, outcome, result, run_of, until
from tests.support.web_server import WebServer


def test_values_stay_text_in_the_url_the_headers_and_the_body(web):
    using = {"base": f"{web.url}/v1", "v": "a/../b?c=d&e#f é", "n": 3}
    web.will(201, {"id": 7})
    done = outcome(
        lambda: http(
            "{{ base }}/orders/{{ v }}?q={{ v }}",
            query={"day": "{{ ds }}", "tag": ["{{ v }}", 2], "unset": None},
            headers={"X-Note": "is {{ n }}"},
            auth=("me", "{{ secret('api') }}"),
            json={"n": "{{ n }}", "text": ['"{{ v }}"'], "at": "{{ logical_time }}"},
            using=using,
        ),
        secrets={"api": "open sesame"},
    )
    assert (done.result, done.values) == ({"id": 7}, {"status": 201})
    (request,) = web.requests
    v = "a%2F..%2Fb%3Fc%3Dd%26e%23f%20%C3%A9"
    assert request.method == "POST"
    assert request.path == f"/v1/orders/{v}?q={v}&day=2026-03-01&tag={v.replace('%20', '+')}&tag=2"
    assert request.headers["x-note"] == "is 3"
    assert b64decode(request.headers["authorization"].split()[1]) == b"me:open sesame"
    assert json.loads(request.body) == {
        "n": 3,
        "text": [f'"{using["v"]}"'],
        "at": "2026-03-01T00:00:00+00:00",
    }


@pytest.mark.parametrize("id", ["", "..", None])
def test_a_value_cannot_widen_a_request(web, id):
    said = error(lambda: http(web.url + "/orders/{{ id }}", "delete", using={"id": id}))
    assert "cannot be a part of a path" in said
    assert web.requests == []


def test_a_value_cannot_add_a_header(web):
    said = error(lambda: http(web.url, headers={"A": "{{ v }}"}, using={"v": "1\r\nB: 2"}))
    assert "line break" in said
    assert web.requests == []


def test_bodies_as_results(web):
    web.will(body="é".encode("latin-1"), content_type="text/plain; charset=latin-1")
    web.will(body=b"\xff\xfe\x00").will(404, b"\xef\xbb\xbfgone").will(body=b"x" * (17 << 20))
    assert result(lambda: http(web.url, form={"a": "1 &"})) == "é"
    assert web.requests[0].body == b"a=1+%26"
    tasks = run_of(lambda: task(lambda body: body, name="take")(http(web.url))).tasks
    assert (tasks["http"].state, tasks["http"].result) == ("success", None)
    assert "is not utf-8 text" in tasks["take"].error
    assert result(lambda: http(web.url, expect=[200, 404])) == "gone"
    assert "past the limit of 16 MiB" in error(lambda: http(web.url))


def test_a_refusal_is_quoted_and_retried_when_the_server_says(web):
    web.will(429, b"slow down", retry_after="120").will(500, b"out of order")
    run = run_of(lambda: http(web.url, retries=1))
    assert run.elapsed == timedelta(seconds=120)
    assert "500 Internal Server Error. out of order" in run.tasks["http"].error


@pytest.mark.parametrize(
    ("answer", "sent"),
    [
        ({"status": 201, "body": b"cut", "content_length": 9}, 1),
        ({"status": None}, 1),
        ({"status": None, "hang": True}, 1),
        ({"status": 302, "location": "/thanks"}, 1),
        ({"status": 500}, 1),
        ({"status": 504}, 1),
        ({"status": 503}, 1),
        ({"status": 503, "retry_after": "soon"}, 1),
        ({"status": 502, "retry_after": "1"}, 1),
        ({"status": 408}, 1),
        ({"status": 499}, 1),
        ({"status": 429}, 3),
        ({"status": 503, "retry_after": "0"}, 3),
        ({"status": 503, "retry_after": "Sun, 01 Mar 2020 00:00:00 GMT"}, 3),
    ],
)
def test_a_post_is_retried_only_if_the_server_has_not_acted_on_it(web, answer, sent):
    web.will(**answer)
    silence = 0.1 if answer.get("hang") else 60
    done = outcome(lambda: http(web.url, json={}, retries=2, silence=silence))
    assert (done.state, done.attempts) == ("failed", sent)
    assert ("not sent again" in done.error) == (sent == 1)
    until(lambda: len(web.requests) == sent)


def test_a_post_is_retried_if_it_never_connected_but_not_if_its_redirect_fails(web):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert outcome(lambda: http(nowhere, json={}, retries=1)).attempts == 2
        web.will(303, location=nowhere).will(303, location="/gone").will(404)
        for _ in range(2):
            assert outcome(lambda: http(web.url, json={}, retries=1)).attempts == 1


@pytest.mark.parametrize(
    ("options", "attempts"),
    [
        ({"method": "PUT"}, 2),
        ({"method": "PUT", "idempotent": False}, 1),
        ({"idempotent": True}, 2),
        ({"headers": {"Idempotency-Key": "{{ idempotency_key }}"}}, 2),
    ],
)
def test_an_idempotent_request_is_always_retried(web, options, attempts):
    web.will(None)
    assert outcome(lambda: http(web.url, json={}, retries=1, **options)).attempts == attempts


def test_redirects_neither_leak_headers_nor_lose_a_body(web):
    with WebServer() as other:
        web.will(302, location="/next").will(302, location=other.url)
        result(lambda: http(web.url, headers={"X-Key": "k"}))
        assert [each.headers.get("x-key") for each in web.requests + other.requests] == [
            "k",
            "k",
            None,
        ]
        assert f"302 Found, to {other.url}" in error(lambda: http(web.url, body="data"))
        assert len(other.requests) == 1
    web.answers.clear()
    web.will(307, location="/next").will()
    result(lambda: http(web.url, body="data"))
    assert (web.requests[-1].path, web.requests[-1].body) == ("/next", b"data")


def test_the_systems_certificate_authorities_are_trusted(monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    server = WebServer()
    authority, url = server.use_tls(), server.url
    with server.will(body=b"hello"):
        assert "CERTIFICATE_VERIFY_FAILED" in error(lambda: http(url))
        # In place of adding the authority to this machine's store.
        monkeypatch.setattr(
            ssl.SSLContext, "set_default_verify_paths", lambda self: authority.configure_trust(self)
        )
        assert result(lambda: http(url)) == "hello"
        trustme.CA().cert_pem.write_to_path("only.pem")
        monkeypatch.setenv("SSL_CERT_FILE", "only.pem")
        assert "CERTIFICATE_VERIFY_FAILED" in error(lambda: http(url))


def test_a_sensor_takes_202_to_mean_not_yet_unless_told_otherwise(web):
    web.will(202, b"queued").will(200, b"done").will(202, b"queued")
    assert result(lambda: wait_for_http(web.url)) == "done"
    assert result(lambda: wait_for_http(web.url, expect=202)) == "queued"
    assert result(lambda: wait_for_http(web.url, containing="queued")) == "queued"


def test_a_sensor_polls_until_the_answer_is_right(web):
    web.will(404).will(body=b"cut", content_length=9).will(body={"job": {"state": "busy"}})
    web.will(body={"job": {"state": "done", "rows": 3}})
    run = run_of(lambda: wait_for_http(web.url, containing={"job": {"state": "done"}}, every="1m"))
    done = run.tasks["wait_for_http"]
    assert (done.result["job"]["rows"], done.attempts, run.elapsed) == (3, 1, timedelta(minutes=3))
    assert (
        outcome(lambda: wait_for_http(web.url, containing="x", timeout="40s")).state == "timed_out"
    )
    web.answers.clear()
    web.will(401)
    assert "401" in error(lambda: wait_for_http(web.url))


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"url": "example.com"}, "must start with https://"),
        ({"url": "https://me:word@example.com"}, "password in a URL"),
        ({"method": "PSOT"}, "Did you mean 'POST'"),
        ({"json": {}, "body": "x"}, "one body"),
        ({"body": {"a": 1}}, "json= or form="),
        ({"headers": {"A B": "1"}}, "name of a header"),
        ({"headers": ["A"]}, "must be a dict"),
        ({"expect": "200"}, "whole number"),
        ({"auth": "me"}, "is a pair"),
        ({"params": {}}, "no option 'params'"),
    ],
)
def test_mistakes_are_found_at_load_time(options, says):
    assert says in mistake(lambda: http(**{"url": "https://example.com"} | options))
