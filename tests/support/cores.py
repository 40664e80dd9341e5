"""The product's in-memory driver, starting at a fixed time."""

from datetime import UTC, datetime, timedelta

from headrace_testing import driver

START = datetime(2026, 3, 1, 12, 0, tzinfo=UTC)


class Driver(driver.Driver):
    def __init__(self, make_core, timer_events):
        super().__init__(make_core, timer_events, START)

    def advance(self, seconds):
        return self.advance_to(self.now + timedelta(seconds=seconds))


def only(kind, messages):
    return [message for message in messages if isinstance(message, kind)]
