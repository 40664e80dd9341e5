"""An asset past its `max_age` raises one alert, and another when that ends."""

from headrace import Asset, empty
from headrace_events.messages.public import Alert
from tests.support.cores import only
from tests.support.triggering import DAY, HOUR, Triggering


def alerts(world):
    return [each.state for each in only(Alert, world.messages)]


def test_it_is_stale_once_and_fresh_at_the_next_update_through_restarts():
    world = Triggering(Asset("clicks", max_age="2h"))
    world.advance(HOUR)
    world.update("clicks", "one")
    world.advance(2 * HOUR - 1)
    assert alerts(world) == []
    world.advance(1)
    assert alerts(world) == ["stale"]
    world.down_for(DAY)
    world.update("clicks", "one")  # a repeat is no update
    world.deploy(Asset("clicks", max_age="2h") | Asset("other"))
    assert alerts(world) == ["stale"]
    world.update("clicks", "two")
    world.advance(2 * HOUR)
    assert alerts(world) == ["stale", "fresh", "stale"]


def test_a_deploy_that_changes_or_removes_the_limit_takes_effect():
    world = Triggering(Asset("clicks", max_age="1h"))
    world.advance(2 * HOUR)
    for max_age in ("3h", "1h", None):
        world.deploy(Asset("clicks", max_age=max_age))
    world.advance(DAY)
    assert alerts(world) == ["stale", "fresh", "stale", "fresh"]


def test_the_one_alert_names_the_workflow_that_updates_the_asset():
    world = Triggering(Asset("clicks", max_age="1h"))
    world.deploy(Asset("raw"), "writer", "other", body=lambda: empty(outlets=["clicks"]))
    world.advance(DAY)
    [alert] = only(Alert, world.messages)
    assert (alert.workflow, alert.triggers) == ("writer", ("asset clicks",))
