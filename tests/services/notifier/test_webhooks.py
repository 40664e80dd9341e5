"""Redirects and certificates, against real servers."""

import json

import pytest
import requests

from headrace_notifier.apprise_client import send
from headrace_notifier.core.notification import Notification
from tests.support.cores import START
from tests.support.web_server import WebServer

ALERT = Notification("late", START, "flow")


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with WebServer() as server:
        yield server


def hook(server, scheme="json"):
    return f"{scheme}://127.0.0.1:{server.server_port}/hook"


@pytest.mark.parametrize("scheme", ["json", "form", "xml"])
@pytest.mark.parametrize("status", [301, 302, 303])
def test_a_redirect_that_would_drop_the_message_is_a_failure(web, scheme, status):
    web.will(307, location="/moved").will(status, location="/login").will()
    assert f"redirect (HTTP status {status})" in send(hook(web, scheme), ALERT, [])
    assert [each.path for each in web.requests] == ["/hook", "/moved"]


def test_a_redirect_that_keeps_the_message_is_followed_only_on_the_same_site(web):
    with WebServer() as other:
        web.will(308, location="/hook/").will().will(307, location=other.url)
        assert send(hook(web), ALERT, []) is None
        assert json.loads(web.requests[1].body)["title"] == "flow is late"
        assert "redirect (HTTP status 307)" in send(hook(web) + "?+X-Key=k", ALERT, [])
        assert other.requests == []


def test_a_url_can_ask_for_any_redirect_and_other_requests_are_left_alone(web):
    web.will(302, location="/thanks").will().will(302, location="/thanks").will()
    assert send(hook(web) + "?redirect=yes", ALERT, []) is None
    assert requests.post(web.url).status_code == 200


def test_the_systems_certificate_authorities_are_trusted(monkeypatch, tmp_path):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    server = WebServer()
    authority = server.use_tls()
    with server:
        assert send(hook(server, "jsons"), ALERT, []) == "The connection failed."
        authority.cert_pem.write_to_path(tmp_path / "system.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
        assert send(hook(server, "jsons"), ALERT, []) is None
