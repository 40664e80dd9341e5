from headrace import testing


def test_the_update_has_the_result_and_the_named_value():
    (update,) = testing.run(daily, at="2026-03-01").updates
    assert update.data == {"file": "orders-2026-03-01.csv", "rows": 12}
