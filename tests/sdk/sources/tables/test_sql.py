import re
import sys
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from headrace.sources.tables.positions import Watermark
from headrace.sources.tables.sql import SqlReader
from headrace_model.errors import HeadraceError
from tests.sdk.sources.tables.writers import sqlite
from tests.support.paths import CHECKOUT

MAX_ID = "select max(id) from orders"


def moved(previous, watermark):
    return {"format": "sql", "previous": previous, "watermark": watermark}


@pytest.fixture
def shop(tmp_path):
    path = tmp_path / "100% shop #1.db"
    sqlite(path, "create table orders (id); insert into orders values (1), (2)")
    return path


def test_any_move_of_the_watermark_fires_and_ranges_meet(shop, deploy):
    trigger = deploy(shop, query=MAX_ID)
    assert trigger.poll() is None
    for statement, event in [
        ("insert into orders values (3), (4)", moved(2, 4)),
        ("vacuum", None),
        ("delete from orders where id > 1", moved(4, 1)),
        ("delete from orders", moved(1, None)),
        ("vacuum", None),
        ("insert into orders values (1)", moved(None, 1)),
    ]:
        sqlite(shop, statement)
        assert trigger.poll() == event, statement


def test_a_late_first_look_fires_once_as_it_cannot_know(shop, deploy):
    long_ago = datetime.now(UTC) - timedelta(minutes=1)
    trigger = deploy(shop, query=MAX_ID, since=long_ago)
    assert [trigger.poll(), trigger.poll()] == [moved(None, 2), None]
    assert deploy(shop, query=f"{MAX_ID} where id > 9", since=long_ago).poll() is None


def test_a_deploy_by_a_clock_that_is_ahead_gives_no_starting_point(shop):
    reader = SqlReader(str(shop), MAX_ID)
    assert reader.position_at(datetime.now(UTC) + timedelta(hours=1)) == Watermark(None)


def test_a_missing_file_is_not_created_and_its_first_rows_fire(tmp_path, deploy):
    path = tmp_path / "later.db"
    trigger = deploy(path, query=MAX_ID)
    with pytest.raises(HeadraceError, match="no SQLite database"):
        trigger.poll()
    assert not path.exists()
    sqlite(path, "create table orders (id); insert into orders values (7)")
    assert trigger.poll() == moved(None, 7)


def test_a_replaced_file_is_read_anew(shop, tmp_path, deploy):
    trigger = deploy(shop, query=MAX_ID)
    assert trigger.poll() is None
    sqlite(tmp_path / "new.db", "create table orders (id); insert into orders values (9)")
    (tmp_path / "new.db").replace(shop)
    assert trigger.poll() == moved(2, 9)


def test_several_columns_are_one_watermark(shop, deploy):
    trigger = deploy(shop, query="select max(id), count(*) from orders")
    assert trigger.poll() is None
    sqlite(shop, "delete from orders where id = 1")
    assert trigger.poll() == moved([2, 2], [2, 1])


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("select id from orders", "several rows"),
        ("select max(id) from nowhere", "no such table: nowhere"),
        ("select zeroblob(5000)", "over 4096 bytes"),
        ("delete from orders", "readonly"),
    ],
)
def test_an_unfit_query_says_why(shop, deploy, query, complaint):
    with pytest.raises(HeadraceError, match=complaint):
        deploy(shop, query=query).poll()


@pytest.mark.parametrize(
    ("type", "literal", "watermark"),
    [
        ("bigint", "9007199254740993", 9007199254740993),
        ("float8", "0.1", 0.1),
        ("float8", "NaN", "nan"),
        ("numeric", "12345678901234567890.10", "12345678901234567890.10"),
        ("text", "é 1", "é 1"),
        ("date", "2026-03-01", "2026-03-01"),
        ("timestamp", "2026-03-01 06:00:00.000001", "2026-03-01T06:00:00.000001"),
        ("timestamptz", "2026-03-01 07:00+01", "2026-03-01T06:00:00+00:00"),
    ],
)
def test_watermarks_keep_their_precision(postgres, deploy, type, literal, watermark):
    postgres.execute(f"create table orders (id {type})")
    trigger = deploy(secret="db", query=f"{MAX_ID} where id::text not like '%:none'")
    assert trigger.poll() is None
    postgres.execute(f"insert into orders values ('{literal}')")
    assert [trigger.poll(), trigger.poll()] == [moved(None, watermark), None]


def test_the_manuals_query_for_postgres_sees_commits_that_come_late(postgres, deploy):
    manual = (CHECKOUT / "docs/reference/triggers/tables.md").read_text()
    query = re.search(r'secret="db", query="(.+?)"', manual)[1]
    postgres.execute("create table orders (id int, updated_at timestamptz default now())")
    postgres.execute("insert into orders values (1)")
    trigger = deploy(secret="db", query=query)
    assert trigger.poll() is None
    for late in [
        "insert into orders values (2)",
        "update orders set updated_at = now() where id = 1",
        "delete from orders where id = 1",
    ]:
        with psycopg.connect(postgres.url) as slow_writer:
            slow_writer.execute(late)
            postgres.execute("insert into orders values (3)")
            assert trigger.poll()
        assert trigger.poll(), late
    postgres.execute("vacuum (full, freeze) orders")
    assert trigger.poll() is None


def test_no_transaction_stays_open_between_polls(postgres, deploy):
    postgres.execute("create table orders (id int)")
    deploy(secret="db", query=MAX_ID).poll()
    states = "select distinct state from pg_stat_activity where application_name = 'headrace'"
    assert postgres.execute(states) == [("idle",)]


def test_a_query_that_writes_is_rolled_back(postgres, deploy):
    postgres.execute("create table orders (id int)")
    deploy(secret="db", query="insert into orders values (1) returning id").poll()
    assert postgres.execute("select count(*) from orders") == [(0,)]


@pytest.mark.parametrize(
    ("url", "module", "advice"),
    [
        ("sqlite:///shop.db", "sqlalchemy", r'pip install "\.\[sql\]"'),
        ("postgres://127.0.0.1/shop", "psycopg", r'pip install "\.\[postgres\]"'),
        ("mysql+pymysql://127.0.0.1/shop", "pymysql", r"driver for mysql\+pymysql://"),
    ],
)
def test_a_missing_library_says_what_to_install(deploy, monkeypatch, url, module, advice):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(HeadraceError, match=advice):
        deploy(url, query=MAX_ID).poll()
