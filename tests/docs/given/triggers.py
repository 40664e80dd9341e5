from sample import nightly, nightly_prices, prices, report, stock, valuation

from headrace import testing


def test_the_nightly_update_starts_the_report():
    fed = testing.feed([nightly, report], [], at="2026-03-01", until="1d")
    assert [run.workflow for run in fed.runs] == ["nightly", "report"]
    assert fed.runs[1].tasks["summarise"].result == ["orders"]


def test_the_prices_name_their_date():
    (update,) = testing.run(nightly_prices, at="2026-03-01T02:00").updates
    assert update.partition == "2026-03-01"


def test_only_a_date_that_both_have_is_valued():
    updates = [(prices, "2026-03-01"), (stock, "2026-03-02"), (stock, "2026-03-01")]
    fed = testing.feed(valuation, [testing.event(it, {}, partition=day) for it, day in updates])
    assert [run.tasks["value_stock"].result for run in fed.runs] == ["Both have 2026-03-01"]
