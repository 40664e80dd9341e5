import subprocess
import sys

import pytest

from headrace.authoring.notify import task_notify, workflow_notify
from headrace_model.errors import BadValue

MAIL = "mailto://smtp.example.com:25?from=headrace@example.com&to=ops@example.com"


def test_bare_targets_mean_failure_and_late():
    assert workflow_notify("oncall") == dict.fromkeys(
        ("failure", "late", "stale", "fresh"), ("oncall",)
    )
    assert task_notify([MAIL, "oncall", "oncall"]) == {"failure": (MAIL, "oncall")}
    assert workflow_notify({"retry": "chat", "start": []}) == {"retry": ("chat",)}


@pytest.mark.parametrize(
    "url", [MAIL, "mailto://ops@example.com", "jsons://example.com/hooks/etl", "form://[::1]:80/a"]
)
def test_a_url_without_credentials_is_accepted(url):
    assert task_notify(url) == {"failure": (url,)}


@pytest.mark.parametrize(
    "url",
    [
        "slack://T000/B000/hunter2",
        "pagerduty://hunter2@key",
        "https://hooks.example.com/services/hunter2",
        "mailtos://me:hunter2@example.com",
        "mailtos://me:hunter2/x@example.com",
        "mailto://example.com?user=me&pass=hunter2",
        "json://hunter2@example.com",
        "json://example.com?+Authorization=hunter2",
        "json://example.com/hook/hunter2hunter2hunter2",
        "json://example.com/a,slack://hunter2",
    ],
)
def test_a_url_with_credentials_is_refused_and_not_repeated(url):
    with pytest.raises(BadValue, match="put the URL in a secret") as refusal:
        workflow_notify({"failure": url})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ({"failed": "oncall"}, "Did you mean 'failure'"),
        ({"late": "oncall"}, "Only a workflow"),
        ({MAIL: "failure"}, "keys must be events"),
        ("ops@example.com", "mailto://"),
        ({"failure": 3}, "name of a secret"),
    ],
)
def test_a_mistake_is_told_its_fix(value, advice):
    with pytest.raises(BadValue, match=advice):
        task_notify(value)


def test_apprise_is_imported_only_to_send():
    code = "import sys, headrace, headrace_notifier.service; print('apprise' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
