"""A list of times that was cut short. The clock starts at noon UTC on 1 March 2026."""

from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.public import Alert
from headrace_model.formula import only as formula_of
from headrace_model.triggers import ListedTime, Times, Trigger
from tests.support.cores import only
from tests.support.triggering import DAY, HOURLY, Triggering

FIRST = datetime(2026, 3, 2, tzinfo=UTC)


class Listing(Triggering):
    def deploy_days(self, days, is_cut_short=True):
        listed = tuple(ListedTime(FIRST + timedelta(days=day)) for day in range(days))
        deployment = self.deployment(HOURLY)
        packed = self.driver.unpack(deployment.definitions)
        (definition,) = msgspec.json.decode(packed, type=list[Definition])
        trigger = Trigger(on=formula_of(Times(listed, is_cut_short)))
        packed = self.driver.pack(msgspec.json.encode([replace(definition, trigger=trigger)]))
        self.send(replace(deployment, definitions=packed))

    def states(self):
        return [alert.state for alert in only(Alert, self.messages)]


def test_it_is_an_error_two_weeks_before_the_list_ends_and_again_when_it_has():
    world = Listing()
    world.deploy_days(30)

    world.advance(15 * DAY)
    assert world.states() == []
    world.down_for(DAY)
    (soon,) = only(Alert, world.messages)
    assert (soon.state, soon.triggers) == ("trigger_error", ("listed times until 2026-03-31",))
    assert "will stop after 2026-03-31" in soon.reason

    assert world.advance(60 * DAY)[-1].logical_time == FIRST + timedelta(days=29)
    _, ended = only(Alert, world.messages)
    assert (ended.state, ended.time) == ("trigger_error", FIRST + timedelta(days=29))
    assert "stopped after 2026-03-31" in ended.reason
    assert all("Deploy again" in each.reason for each in (soon, ended))


def test_a_complete_list_ends_with_no_error():
    world = Listing()
    world.deploy_days(30, is_cut_short=False)
    assert len(world.advance(60 * DAY)) == 30
    assert world.states() == []


def test_a_deploy_that_lists_further_ends_the_error_until_its_own_list_runs_out():
    world = Listing()
    world.deploy_days(30)
    world.advance(20 * DAY)

    world.deploy_days(60)
    world.advance(20 * DAY)
    assert world.states() == ["trigger_error", "trigger_ok"]

    world.advance(10 * DAY)
    assert world.states()[2:] == ["trigger_error"]


def test_the_error_ends_when_the_same_list_is_deployed_as_complete():
    world = Listing()
    world.deploy_days(5)
    world.deploy_days(5, is_cut_short=False)
    world.advance(10 * DAY)
    assert world.states() == ["trigger_error", "trigger_ok"]


def test_the_error_ends_with_the_schedule():
    world = Listing()
    world.deploy_days(5)
    world.deploy(HOURLY, name="renamed")
    world.advance(10 * DAY)
    assert world.states() == ["trigger_error", "trigger_ok"]
