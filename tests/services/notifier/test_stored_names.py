"""The notifier's state as 0.1.0 wrote it. The names in Python have changed since."""

import msgspec

from headrace_notifier.core.notification import FailedAttempt
from headrace_notifier.core.notifier import RunEnded, TimerEvent
from headrace_notifier.core.run_tracking import TrackedRun

RETRY_TIMER = (
    b'{"type":"Notice","news":{"event":"retry","time":"2026-01-01T00:00:00Z","workflow":"flow",'
    b'"run_id":"r1","task":"load[0]","detail":"Why.","culprit":{"task":"load[0]","number":2},'
    b'"speaks_for_items":true},"target":"ops","reached":[7],'
    b'"failing_since":"2026-01-01T00:00:00Z","pause":"PT8S"}'
)


def test_a_notification_that_waits_to_be_retried_is_read_whole():
    entry = msgspec.json.decode(RETRY_TIMER, type=TimerEvent)

    assert entry.notification.failed_attempt == FailedAttempt("load[0]", 2)
    assert msgspec.json.encode(entry) == RETRY_TIMER


def test_what_is_tracked_of_a_run_keeps_its_stored_names():
    run = msgspec.json.decode(b'{"failures":{},"told":["0/load/retry"]}', type=TrackedRun)

    assert run.reported == {"0/load/retry"}
    assert RunEnded.__struct_config__.tag == "WrapUp"
