from sample import collect

from headrace import testing


def test_the_run_at_five_past_eight_updates_the_hour_before():
    (run,) = testing.feed(collect, [], at="2026-11-05T08:00+01:00", until="10m").runs
    assert [update.partition for update in run.updates] == ["2026-11-05T07"]
