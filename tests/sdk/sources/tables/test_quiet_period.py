from datetime import UTC, datetime, timedelta

from headrace.extending import Passed, Postponed
from headrace.sources.tables.polling import Progress
from headrace.sources.tables.positions import Changes, DeltaPosition
from headrace_model.triggers import Table

START = Progress(DeltaPosition(0), DeltaPosition(0))


def at(seconds):
    return datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def table(quiet=0, min_interval=0):
    return Table("t", quiet=timedelta(seconds=quiet), min_interval=timedelta(seconds=min_interval))


def wrote(progress, version, seconds):
    return progress.after(Changes(DeltaPosition(version), rows_changed=True), at(seconds))


def covered(found):
    return found.data["from_version"], found.data["to_version"]


def test_by_default_a_change_fires_at_once_even_if_the_clock_went_back():
    assert covered(wrote(START, 1, 5).outcome(table(), at(60), at(5))) == (1, 1)


def test_each_change_starts_the_quiet_period_again_and_one_run_covers_them_all():
    progress = wrote(wrote(START, 1, 0), 2, 8)
    assert progress.outcome(table(quiet=10), None, at(17.9)) == Postponed(progress.cursor, at(18))
    assert covered(progress.outcome(table(quiet=10), None, at(18))) == (1, 2)


def test_compaction_does_not_prolong_the_quiet_period():
    progress = wrote(START, 1, 0).after(Changes(DeltaPosition(2), rows_changed=False), at(9))
    assert progress.outcome(table(quiet=10), None, at(9)).until == at(10)


def test_the_minimum_interval_counts_from_the_last_firing():
    progress = wrote(START, 1, 5)
    assert covered(progress.outcome(table(min_interval=60), None, at(5))) == (1, 1)
    assert progress.outcome(table(min_interval=60), at(0), at(59.9)) == Postponed(
        progress.cursor, at(60)
    )
    assert covered(progress.outcome(table(min_interval=60), at(0), at(60))) == (1, 1)


def test_both_must_have_passed():
    both = table(quiet=10, min_interval=60)
    assert wrote(START, 1, 5).outcome(both, at(0), at(5)).until == at(60)
    assert wrote(START, 1, 55).outcome(both, at(0), at(55)).until == at(65)


def test_with_no_change_the_position_stays_and_nothing_fires():
    assert START.outcome(table(), None, at(0)) == Passed(START.cursor)
