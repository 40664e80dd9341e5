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


def test_the_container_is_given_its_day_and_its_limit(monkeypatch):
    """tests/platform has the real engine."""
    Path("docker").write_text('#!/bin/sh\necho "$@" >> asked; echo loaded')
    Path("docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    run = testing.run(load_day, at="2026-03-01", secrets={"api": "hunter2"})
    assert run.tasks["container"].result == "loaded"
    assert "--memory=2g" in Path("asked").read_text()
    assert "load --day 2026-03-01" in Path("asked").read_text()
