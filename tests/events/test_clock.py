"""What counts as a jump of the clock."""

from datetime import timedelta

import pytest

from headrace_events.clock import ClockState, Reading
from tests.support.cores import START

HOUR, YEAR = 3600, 365 * 86400


@pytest.mark.parametrize(
    ("clock", "uptime", "boot", "jump"),
    [
        pytest.param(8 * HOUR, 8 * HOUR, "a", 0, id="a laptop slept"),
        pytest.param(2 * YEAR, 2 * YEAR, "a", 0, id="the service was down for years"),
        pytest.param(5.2, 5, "a", 0, id="drift"),
        pytest.param(4, 5, "a", -1, id="a leap second"),
        pytest.param(HOUR + 5, 5, "a", HOUR, id="forward"),
        pytest.param(HOUR, 3 * HOUR, "a", -2 * HOUR, id="back, while the service was down"),
        pytest.param(HOUR, -90, "b", 0, id="later after a reboot"),
        pytest.param(-0.2, 7, "b", 0, id="another machine that is a little behind"),
        pytest.param(-HOUR, 7, "b", -HOUR, id="another machine that is far behind"),
        pytest.param(10 * YEAR, -90, "b", 10 * YEAR, id="ten years later after a reboot"),
    ],
)
def test_a_jump_is_what_the_uptime_does_not_explain(clock, uptime, boot, jump):
    new = Reading(START + timedelta(seconds=clock), 100 + uptime, boot)
    state, found = ClockState(Reading(START, 100, "a")).after(new)
    assert (found.by.total_seconds() if found else 0) == jump
    assert state == ClockState(new, timedelta(seconds=-jump))
