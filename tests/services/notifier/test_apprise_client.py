"""What Apprise would post to hosted services. The HTTP library is replaced, so none is called."""

import json

import pytest
import requests

from headrace_notifier.apprise_client import send
from headrace_notifier.core.notification import FailedAttempt, Notification
from tests.support.cores import START

SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
HOSTILE = "<!channel> <@U1> @everyone [here](http://x) \x1b[31mred"
ALERT = Notification("failure", START, "flow", "r1", None, HOSTILE, FailedAttempt("load[3]", 1))


@pytest.fixture
def posts(monkeypatch):
    posts = []

    def answer(session, request, **options):
        posts.append(json.loads(request.body))
        response = requests.Response()
        response.status_code, response._content = 403 if "denied" in request.url else 200, b"ok"
        return response

    monkeypatch.setattr(requests.Session, "send", answer)
    return posts


def test_slack_gets_text_with_no_markup_or_mentions(posts):
    assert send(SLACK, ALERT, ["<!here>"]) is None
    [post] = posts
    text = post["attachments"][0]["text"]
    assert post["mrkdwn"] is False
    assert not any(markup in text for markup in ("<!", "<@", "@everyone", "](", "\x1b"))
    assert "@everyone [here](http://x) red" in text.replace("\u200b", "")


def test_pagerduty_gets_what_fits_with_the_newest_log_lines(posts):
    assert send("pagerduty://routing@key", ALERT, [f"{n} {'x' * 200}" for n in range(20)]) is None
    summary = posts[0]["payload"]["summary"]
    assert len(summary) <= 1024
    assert "headrace logs r1 'load[3]'" in summary
    assert summary.splitlines()[-1].startswith("19 ")
    assert posts[0]["payload"]["severity"] == "critical"


def test_an_error_gives_the_cause_but_nothing_of_the_url(posts):
    assert send("json://127.0.0.1/denied", ALERT, []) == "It answered with HTTP status 403."
    assert send("nonsense://hunter2", ALERT, []) == "Apprise does not understand the URL."


def test_a_title_cannot_start_another_header():
    assert Notification("late", START, "flow\r\nBcc: x").title == "flow Bcc: x is late"
