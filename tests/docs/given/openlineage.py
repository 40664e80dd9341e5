import sqlite3

from headrace import testing


def test_the_days_orders_are_added_to_totals():
    shop = sqlite3.connect("shop.db")
    shop.executescript(
        "create table orders (day, amount); create table totals (day, amount);"
        "insert into orders values ('2026-03-01', 12), ('2026-03-02', 30)"
    )
    testing.run(totals, at="2026-03-01", secrets={"warehouse": "sqlite:///shop.db"})
    assert shop.execute("select * from totals").fetchall() == [("2026-03-01", 12)]
