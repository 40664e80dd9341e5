import sqlite3

from headrace import testing


def test_the_days_orders_are_added_up():
    sqlite3.connect("shop.db").executescript(
        "create table orders (day, amount);"
        "insert into orders values ('2026-03-01', 12), ('2026-03-02', 30)"
    )
    run = testing.run(daily, at="2026-03-01", secrets={"warehouse": "sqlite:///shop.db"})
    assert run.tasks["announce"].result == "Sold 12"
