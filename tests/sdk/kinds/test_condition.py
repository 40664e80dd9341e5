from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from headrace import Cron, condition, task, testing, workflow
from tests.support.one_task import result


@pytest.mark.parametrize(
    ("left", "op", "right", "holds"),
    [
        ("2026-03-01T09:00:00+09:00", "<", "2026-03-01T06:00:00Z", True),
        ("2026-03-01T09:00:00+09:00", "==", "2026-03-01 00:00:00.000Z", True),
        ("2026-03-01T06:00:00.5Z", ">", "2026-03-01T06:00:00Z", True),
        ("2026-03-01T06:00:00.000000001Z", "!=", "2026-03-01T06:00:00Z", True),
        ("2026-03-01T00:30+02:00", ">=", "2026-03-01", False),
        ("{{ logical_time }}", "in", [7, "2026-03-01T01:00+01:00"], True),
        ("{{ logical_time }}", "not in", ["2026-03-01T01:00+01:00"], False),
        ("2026-03-01", "in", "2026-03-01T23:00:00-05:00", True),
        ("2026-03-01", ">", "2026-02", True),
        ("2026-13-45", "<", "2026-14-00", True),
        ("20260301", "==", "2026-03-01", False),
        (True, "in", [1], False),
    ],
)
def test_times_are_compared_as_instants_and_other_text_as_text(left, op, right, holds):
    assert result(lambda: condition(left, op, right)) is holds


def test_a_time_with_no_offset_is_in_the_workflows_zone():
    midnight = datetime.fromisoformat("2026-03-01T00:00Z")

    @workflow(on=Cron("0 9 * * *", timezone="Asia/Tokyo"))
    def flow(since: datetime = midnight) -> None:
        condition(since, "==", "2026-03-01T09:00")

    assert testing.run(flow).tasks["condition"].result is True


@pytest.mark.parametrize(("op", "right"), [("==", "2026-03-01T00:00Z"), ("<", "2026-03-01T06:00Z")])
def test_a_result_in_a_named_zone_is_an_instant_too(op, right):
    nine = task(lambda: datetime(2026, 3, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo")), name="nine")
    flow = workflow(lambda: condition(nine(), op, right), name="flow")
    assert testing.run(flow).tasks["condition"].result is True
