import os
import sqlite3
from pathlib import Path

import httpx

from headrace import testing


def test_the_export_is_kept_and_the_total_is_sent(monkeypatch):
    sent = []

    def answer(transport, request):
        sent.append((request.method, request.url.path, request.read()))
        return httpx.Response(200, json={})

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
    Path("exports").mkdir()
    Path("exports/2026-03-01.csv").write_text("12\n")
    os.utime("exports/2026-03-01.csv", (0, 0))
    sqlite3.connect("shop.db").executescript(
        "create table orders (day, amount); insert into orders values ('2026-03-01', 12)"
    )
    given = {
        "variables": {"api": "http://localhost"},
        "secrets": {"warehouse": "sqlite:///shop.db"},
    }
    run = testing.run(daily, at="2026-03-01", replace={"send_email": None}, **given)
    assert run.state == "success", run.reason
    assert Path("archive/2026-03-01.csv").read_text() == "12\n"
    assert sent == [("POST", "/totals/2026-03-01", b'{"total":12}')]
