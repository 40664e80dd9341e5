"""What the trigger service forgets for `retention`, and what it must not."""

import json
from datetime import timedelta

import pytest

from headrace import Asset, FileArrival, Topic
from headrace_events.messages.operations import AskTriggerBlobs, ForgetOld, Reply, SetPaused
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.runs import RunRequest
from headrace_events.messages.trigger_inbox import FilesSettled, SettledFile
from headrace_events.processor.step import Origin
from headrace_events.records import Partition
from headrace_trigger.core.files import FilesListed
from tests.support.cores import only
from tests.support.streams import Streaming
from tests.support.triggering import DAY, Triggering


def forget(world, days=30):
    request = ForgetOld("request", "", "me", world.driver.now - timedelta(days=days))
    world.skipped = only(RunRequest, messages := world.driver.send(request))
    (reply,) = only(Reply, messages)
    return json.loads(world.driver.unpack(reply.answer))


def rows(world, table):
    return [key for key in world.driver.state if key.startswith(f"{table}/")]


def test_an_id_is_forgotten_once_it_has_not_come_for_the_retention():
    world = Triggering(Asset("a"))
    for number in range(1200):
        world.update("a", f"old {number}")
    world.update("a", "repeated")
    world.advance(20 * DAY)
    assert world.update("a", "repeated") == []
    world.advance(20 * DAY)
    world.driver.largest_transaction = 0

    forget(world)

    assert len(rows(world, "seen")) == 1
    assert world.driver.largest_transaction < 600
    assert world.update("a", "repeated") == []


def test_an_id_that_the_first_release_stored_counts_from_the_first_prune():
    world = Triggering(Asset("a"))
    world.driver.state.apply({'seen/["a","x"]': b"true", 'seen/["a","y"]': b"true"})
    world.driver.restore()
    forget(world)
    assert world.update("a", "x") == []
    assert len(rows(world, "seen")) == 2

    world.advance(31 * DAY)
    forget(world)
    assert rows(world, "seen") == []


def test_a_joined_partition_is_forgotten_only_once_it_is_idle_on_every_side():
    world = Triggering(Asset("a") & Asset("b"))
    for partition in ("idle", "corrected"):
        world.update("a", partition=partition)
        world.update("b", partition=partition)
    world.update("a", "pending", "waiting")
    world.advance(40 * DAY)
    assert world.update("b", partition="corrected")

    forget(world)

    assert {key.rpartition("/")[2] for key in rows(world, "consumed")} == {"corrected"}
    assert world.update("b", partition="corrected")
    assert world.taken(world.update("b", "late", "waiting")) == [["pending", "late"]]


BY_KEY = Topic("t").key_by("data.k") & Topic("u").key_by("data.k")


@pytest.mark.parametrize("padding", [0, 300_000])
def test_an_event_whose_key_finds_no_partner_within_the_retention_is_skipped(padding):
    flow = Streaming(BY_KEY)
    flow.read(flow.event("old", k="a", pad="x" * padding), flow.event("alone", k="b"))
    flow.advance(20 * DAY)
    flow.read(flow.event("new", k="a"), flow.event("read-late", k="c", ago=400 * DAY))
    flow.advance(20 * DAY)

    forget(flow)

    assert flow.keyed(flow.skipped) == ["-: old alone"]
    assert "no partner with their key within the retention" in flow.skipped[0].skip_because
    assert [side.unmatched for side in flow.state().sides] == [2]
    runs = flow.read(*(flow.event(key, k=key, topic="u") for key in "ac"))
    assert flow.keyed(runs) == ["a: new a", "c: read-late c"]
    assert flow.left_behind() == ["horizon/"]


def test_many_unmatched_keys_are_each_skipped_once_in_small_steps():
    flow = Streaming(BY_KEY)
    flow.read(*(flow.event(number, k=number) for number in range(1200)))
    flow.advance(31 * DAY)
    flow.driver.largest_transaction = 0

    forget(flow)

    assert sorted(int(id) for ids in flow.taken(flow.skipped) for id in ids) == [*range(1200)]
    assert flow.driver.largest_transaction < 600
    assert flow.left_behind() == ["horizon/"]


def test_an_event_stays_while_its_partner_may_be_held_by_a_pause():
    flow = Streaming(Asset("a").key_by("id") & Asset("b").key_by("id"))
    flow.update("a", "matched")
    flow.update("a", "alone")
    flow.pause()
    flow.update("b", "matched")
    flow.advance(31 * DAY)
    forget(flow)
    assert flow.keyed(flow.skipped + flow.pause(False)) == ["matched: matched matched"]
    forget(flow)
    assert flow.keyed(flow.skipped) == ["-: alone"]


def test_a_topic_that_a_workflow_has_not_read_is_needed_from_its_start():
    assert forget(Triggering(Topic("clicks"))) == [["clicks", 0]]


class Inbox:
    def __init__(self):
        trigger = FileArrival("/inbox")
        self.source, self.world = str(trigger.formula.leaf), Triggering(trigger)
        forget(self.world)

    def fires(self, name):
        file = SettledFile(f"/inbox/{name}", 1, 1, "", None)
        return bool(self.world.send(FilesSettled("flow", self.source, (file,))))

    def days_later(self, days, **is_present):
        self.world.advance(days * DAY)
        forget(self.world)
        listed = {f"/inbox/{name}": each for name, each in is_present.items()}
        self.world.send(FilesListed("flow", self.source, listed))


def test_a_file_is_forgotten_once_it_has_been_missing_for_the_retention_while_others_came():
    inbox = Inbox()
    assert all(map(inbox.fires, ("gone", "stays", "back")))
    inbox.days_later(100, gone=False, back=False)
    inbox.days_later(1, back=True)
    assert inbox.fires("later")
    inbox.days_later(28, gone=False, back=False)
    assert len(rows(inbox.world, "file")) == 4

    inbox.days_later(2, gone=False, back=False)

    assert [inbox.fires(name) for name in ("gone", "stays", "back")] == [True, False, False]


def test_the_files_of_a_folder_that_is_unmounted_for_longer_than_the_retention_are_remembered():
    inbox = Inbox()
    assert inbox.fires("a")
    inbox.days_later(1, a=False)
    inbox.days_later(400, a=False)
    assert not inbox.fires("a")


def test_the_parts_of_a_window_stay_until_every_window_that_needs_them_is_old():
    world = Triggering(Asset("a", period="day").trailing(3))
    for day in range(1, 29):
        world.update("a", f"02-{day:02}", f"2026-02-{day:02}")
    world.advance(1)

    forget(world, days=0)

    # The first two windows still wait for the end of January, and the next two are to come.
    assert {key[-2:] for key in rows(world, "consumed")} == {"01", "02", "27", "28"}
    assert rows(world, "last-update") == []
    assert not [key for key in rows(world, "roll-up-tally") if "2026-02-1" in key]
    assert world.taken(world.update("a", "new", "2026-03-01")) == [["(02-27)", "(02-28)", "new"]]


def test_a_coarse_period_stays_while_a_fine_one_in_it_waits_for_a_third_side():
    days, hours, more = Asset("a", period="day"), *(Asset(it, period="hour") for it in "bc")
    world = Triggering(days & hours & more)
    world.update("a", "day", "2026-01-01")
    for asset, hour in (("b", 1), ("c", 1), ("b", 2)):
        world.update(asset, f"{asset}{hour}", f"2026-01-01T0{hour}")
    world.advance(40 * DAY)

    forget(world)

    assert len(rows(world, "consumed")) == 1
    assert world.taken(world.update("c", "c2", "2026-01-01T02")) == [["(day)", "b2", "c2"]]


def test_nothing_is_left_of_a_roll_ups_old_segments_or_of_the_days_that_never_came():
    world = Triggering(Asset("a", period="day").complete("week"))
    before = set(world.driver.state)
    for day in (*range(5, 12), *range(19, 26)):
        world.update("a", partition=f"2026-01-{day:02}/closed-shop")
    world.advance(DAY)

    forget(world, days=0)

    left = set(world.driver.state) - before
    assert [key for key in left if "flow" in key or "closed-shop" in key] == []


def test_blobs_are_listed_a_few_rows_at_a_time_while_other_input_is_handled():
    world = Triggering(Asset("a"))
    driver = world.driver
    driver.send(SetPaused("pause", "flow", "ann", paused=True))
    of_the_deployment = set(driver.blobs)
    for number in range(1100):
        size = 50_000 if number % 100 in (0, 99) else 0
        update = AssetUpdate("a", str(number), data=json.dumps({"pad": "x" * size}))
        driver.send(update, Origin(Partition("asset-updates", 0), number))
    blobs = sorted(digest[:8] for digest in driver.blobs.keys() - of_the_deployment)
    steps, step = [], driver.step
    driver.step = lambda *arguments: steps.append(1) or step(*arguments)

    (reply,) = only(Reply, driver.send(AskTriggerBlobs("request", "", "ann")))

    assert sorted(json.loads(driver.unpack(reply.answer))) == blobs
    assert (len(blobs), rows(world, "blobs-found")) == (22, [])
    assert len(steps) > 3
