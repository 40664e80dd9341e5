"""The decisions of pruning that need no bus."""

import random
from datetime import timedelta

import msgspec
import pytest

from headrace.client.retention import old_deployments
from headrace.client.retention.old_deployments import Stored
from headrace.client.retention.successes import Successes
from headrace.client.retention.trusted_clock import TrustedClock
from headrace.history.pruning import Success
from headrace_events.installation import catalog
from headrace_model.formula import Formula
from headrace_model.triggers import Asset, Trigger
from tests.support.history import at, deployment

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400


def succeeded(*times, partition=None, is_for_tick=True):
    return Successes.of(Success("id", "flow", time, partition, is_for_tick) for time in times)


def test_years_of_ticks_take_one_entry_and_the_times_of_events_none():
    known = Successes()
    for day in range(1000):
        known |= succeeded(*range(day * DAY, (day + 1) * DAY, HOUR))
    assert len(known.times) == 1
    assert known | succeeded(1.234567, partition="eu", is_for_tick=False) == known


@pytest.mark.parametrize("seed", range(30))
def test_exactly_the_times_that_succeeded_are_known_in_whatever_order_they_were_pruned(seed):
    chance, known, times = random.Random(seed), Successes(), set()
    for _ in range(8):
        span = range(chance.randrange(60), chance.randrange(100), chance.randint(1, 4))
        times.update(some := [each for each in span if chance.random() < 0.9])
        known |= succeeded(*some)
    assert known.times_among(map(at, range(-5, 105))) == set(map(at, times))


def test_a_date_is_known_by_its_partition():
    known = succeeded(1.5, partition="2026-03-01", is_for_tick=False)
    assert known.partitions_among(["2026-03-01", "2026-03-02", None]) == {"2026-03-01"}


def test_a_period_stands_only_for_itself():
    done = ["2026-11-05T00", "2026-10-25T02+02:00", "2026-11/eu"]
    others = ["2026-11-05", "2026-10-25T02+01:00", "2026-10-25T00", "2026-11", "2026-11-01/eu"]
    known = Successes()
    for partition in done:
        known |= succeeded(DAY, partition=partition)
    assert known.partitions_among(done + others) == set(done)
    assert not known.times_among([at(DAY)])


def test_a_right_clock_is_followed():
    clock = TrustedClock(at(0), 0, timedelta(days=90))
    assert [clock.advance(at(n * HOUR), n * HOUR) for n in (1, 2)] == [at(HOUR), at(2 * HOUR)]


@pytest.mark.parametrize("right_for", [0, 100 * HOUR])
def test_a_clock_that_is_years_ahead_for_an_hour_gains_nothing(right_for):
    clock = TrustedClock(at(0), 0, timedelta(days=90))
    if right_for:
        clock.advance(at(right_for), right_for)
    for elapsed in range(right_for + 60, right_for + HOUR, 60):
        assert clock.advance(at(5 * YEAR + elapsed), elapsed) == at(elapsed)
    assert clock.advance(at(200 * HOUR), 200 * HOUR) == at(200 * HOUR)


def test_a_week_of_downtime_is_made_up_within_nine_hours():
    clock = TrustedClock(at(0), 0, timedelta(days=90))
    times = [clock.advance(at(7 * DAY + n * HOUR), n * HOUR) for n in range(10)]
    assert times[2] < at(2 * DAY)
    assert times[-1] == at(7 * DAY + 9 * HOUR)


def stored(offset, project, **assets):
    """`assets` gives the one that each workflow waits for."""
    message = deployment(project, offset, **{name: f"{name}{offset}" for name in assets})
    definitions = [
        msgspec.structs.replace(
            each, trigger=Trigger(Formula("leaf", leaf=Asset(assets[each.name])))
        )
        for each in catalog.decode_definitions(message.definitions.json.encode())
    ]
    return Stored(offset, message, definitions)


def test_of_many_deployments_only_those_stay_that_something_refers_to():
    history = [stored(n, "shop", flow="a" if n < 40 else "b") for n in range(100)]

    needed = old_deployments.needed(history, {"flow7"}, at(98))

    assert needed.offsets == {7, 39, 40, 97, 98, 99}
    assert {each.version for each in needed.releases} == {"flow7", "flow97", "flow98", "flow99"}


@pytest.mark.parametrize("seed", range(40))
def test_the_deployments_that_stay_give_the_same_catalog_though_names_move_between_projects(seed):
    chance, history, whole = random.Random(seed), [], []
    for offset in range(60):
        names = [name for name in "xyz" if chance.random() < 0.4]
        new = stored(offset, chance.choice("pq"), **{n: chance.choice("aaab") for n in names})
        history.append(new)
        whole.append(new)
        if offset % 10 == 9:
            offsets = old_deployments.needed(history, {"x3", "y12"}, at(offset)).offsets
            history = [each for each in history if each.offset in offsets]
            assert old_deployments._applied(history)[:2] == old_deployments._applied(whole)[:2]
