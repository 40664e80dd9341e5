"""`pause`, `why` and `discard` on runs that are already queued."""

import asyncio
from datetime import UTC, datetime

import msgspec

from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.config.loading import load_settings
from headrace_events.installation.installation import connect
from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import RunRequest
from headrace_events.messages.work import Event
from tests.support.in_process import awaiting_review


async def request_as_a_trigger(workflow, run_id):
    now = datetime.now(UTC)
    events = Payload(msgspec.json.encode([Event(run_id, "asset", "orders", None, now)]).decode())
    async with connect(load_settings(None)) as installation, History.open(installation) as history:
        await history.catch_up(topics.DEPLOYMENTS)
        release = history.workflow(workflow).definition.release
        await installation.publish(RunRequest(workflow, run_id, release, now, events))


def test_a_held_run_says_why_and_is_discarded_but_one_started_with_a_file_is_not(client, tmp_path):
    awaiting_review(client)
    statuses = client.watch("release")
    asyncio.run(request_as_a_trigger("release", "triggered"))
    (tmp_path / "a.csv").write_text("a")
    by_hand = client.start("release", files=tmp_path / "a.csv")
    next(each for each in statuses if each.run_id == by_hand)
    client.pause("release")
    assert "is held, as release was paused by" in client.why("triggered")
    assert "is queued. max_concurrent_runs is 1." in client.why(by_hand)
    assert client.discard("release") == 1
    assert "ended as skipped. Discarded by" in client.why("triggered")
    assert "is queued" in client.why(by_hand)
