import sqlite3
from pathlib import Path
from types import SimpleNamespace

from headrace import testing, workflow


def test_an_entry_is_appended():
    testing.run(write, at="2026-03-01")
    assert Path("orders.jsonl").read_text() == '{"day": "2026-03-01"}\n'


def test_the_kind_on_the_page_works(monkeypatch):
    monkeypatch.setattr("headrace_journal.kind.execute", execute)

    @workflow
    def note():
        append_entry("notes.jsonl", [1])

    assert testing.run(note).state == "success"
    assert Path("notes.jsonl").read_text() == "[1]\n"


def test_a_poll_yields_what_follows_the_cursor():
    sqlite3.connect("shop.db").executescript(
        "create table orders (id, total); insert into orders values (1, 10), (2, 20)"
    )
    asked = SimpleNamespace(config={"path": "shop.db"}, cursor=1)
    assert list(poll(asked)) == [Found(cursor=2, data={"total": 20})]
