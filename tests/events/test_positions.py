"""Where a position lies in a log that may have changed."""

import random
from datetime import UTC, datetime

from headrace_events.positions import MARKS_KEPT, Checkpoint, Position, Version
from headrace_events.processor.progress import Progress
from headrace_events.records import Delivery, Partition

INPUT = Partition("asset-updates", 2)
NOW = datetime(2026, 1, 1, tzinfo=UTC)


def record(offset, time):
    """They differ only in time, as updates without an id may."""
    return Delivery(INPUT, offset, b"orders", b"{}", (), time)


def read(log, position):
    """The records that count as new, and the position after them. None is a marker."""
    progress, new = Progress(Checkpoint([(INPUT, position)])), []
    for each in filter(None, log[position.read_from :]):
        new += [each] * progress.is_new(each)
        progress.note_handled(each)
    stored = progress.next_checkpoint({INPUT: len(log)}, NOW).encode()
    return new, Checkpoint.decode(stored, 2).positions[INPUT]


def place(position, log, start=0):
    return position.placed_in(start, len(log), filter(None, log[start:]), NOW)


def test_after_any_loss_it_gives_exactly_the_new_records_or_says_that_it_cannot():
    dice, outcomes = random.Random(1), set()

    def extended(log, most, time):
        offsets = range(len(log), len(log) + dice.randint(0, most))
        return log + [record(at, time) if dice.random() < 0.7 else None for at in offsets]

    for _ in range(500):
        old = extended([record(0, 1)], 60, 1)
        kept = old[: dice.randint(0, len(old))]
        log, (_, position) = extended(kept, 30, 2), read(old, Position())
        placed = place(position, log)
        outcomes.add(placed is None)
        lost = len([*filter(None, old[len(kept) :])])
        assert (placed is None) == (lost >= MARKS_KEPT or not kept)
        if placed:
            assert read(log, placed)[0] == [*filter(None, log[len(kept) :])]
    assert outcomes == {True, False}


def test_records_that_a_broker_was_only_late_to_show_are_not_handled_again():
    log = [record(at, at) for at in range(8)]
    _, position = read(log[:6], Position())
    _, rewound = read(log[:4], place(position, log[:3]))
    new, position = read(log, rewound)
    assert (new, position.missing) == (log[6:], b"")


def test_trimmed_records_count_as_present():
    log = [record(at, at) for at in range(30)]
    _, position = read(log[:20], Position())
    assert [place(position, log, start) for start in (10, 20, 30)] == [position] * 3


def test_an_offset_of_the_first_release_is_trusted_unless_the_log_is_shorter():
    checkpoint = Checkpoint.decode(b'{"asset-updates":2,"deployments":1}', 2)
    assert checkpoint.positions == {INPUT: Position(2), ("deployments", 0): Position(1)}
    assert [place(Position(2), [None] * length) for length in (2, 1)] == [Position(2), None]


def test_only_this_installations_note_is_a_version():
    notes = (Version(5, 7).as_note("ours"), Version(5, 7).as_note("other"), "", "reset by hand")
    assert [Version.from_note(each, "ours") for each in notes] == [(5, 7), *[(0, 0)] * 3]
