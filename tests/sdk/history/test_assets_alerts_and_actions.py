from headrace_events.messages.public import Alert, AssetUpdate
from tests.support.history import action, at, run


async def test_an_asset_has_its_count_its_partitions_and_its_last_updater(history, publish):
    await publish(run("r1", "success", 1), AssetUpdate("orders", "u1", "eu"))
    await publish(AssetUpdate("orders", "u2", "us"))
    await publish(AssetUpdate("orders", "u3", "eu", run_id="r1"))

    (asset,) = history.assets.updated()
    partitions = history.assets.partitions("orders", 9)
    assert (asset.name, asset.updates, asset.partition) == ("orders", 3, "eu")
    assert [(each.partition, each.run_id) for each in partitions] == [("eu", "r1"), ("us", None)]
    assert history.assets.last_updaters() == {"orders": "daily"}


async def test_a_missed_deadline_is_open_until_a_run_succeeds(history, publish):
    await publish(Alert("id", at(5), "daily", "late", "No run by 06:00."), run("r1", "success", 4))
    await publish(run("r2", "success", 6, backfill="b1"), run("r3", "failed", 7))
    assert history.alerts.open(["daily"]) == [("daily", 5, "No run by 06:00.", None)]
    assert history.alerts.open(["hourly"]) == []

    await publish(run("r4", "success", 8))
    assert history.alerts.open(["daily"]) == []


async def test_a_slow_run_is_open_until_it_ends(history, publish):
    await publish(run("r1", "running", 1), Alert("id", at(5), "daily", "slow", "Slow.", "r1"))
    assert history.alerts.open(["daily"]) == [("daily", 5, "Slow.", "r1")]

    await publish(run("r1", "failed", 6))
    assert history.alerts.open(["daily"]) == []


async def test_actions_are_listed_by_subject_or_searched_by_text(history, publish):
    def ids(actions):
        return [each.id for each in actions]

    await publish(action("a1", "pause", "daily", "daily"))
    await publish(action("a2", "cancel", "r1", "daily", by="Bob"))
    await publish(action("a3", "emit", "orders"))

    assert ids(history.actions.about("daily", 9)) == ["a2", "a1"]
    assert ids(history.actions.about(None, 1, before="a3")) == ["a2"]
    assert (history.actions.exists("a1"), history.actions.exists("a9")) == (True, False)
    assert ids(history.actions.search("bOB", 0, 9)) == ["a2"]
    assert ids(history.actions.search("", 1, 1)) == ["a2"]
    assert (history.actions.count(""), history.actions.count("dail")) == (3, 2)
