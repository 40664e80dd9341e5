from datetime import timedelta
from pathlib import Path

import pytest

from headrace import TableUpdate
from headrace_model.errors import DefinitionError
from headrace_model.triggers import Table

QUERY = "select max(id) from orders"


def source(*location, **options):
    (table,) = TableUpdate(*location, **options).formula.leaves()
    return table


@pytest.mark.parametrize("location", ["shop.db", Path("shop.db"), "sqlite:///shop.db"])
def test_an_sqlite_file_is_resolved_at_deploy(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert source(location, query=QUERY) == Table(str(tmp_path / "shop.db"), QUERY)


def test_options_reach_the_model():
    table = source("s3://lake/orders/", secret="lake", poll="5s", quiet="1m", min_interval=3600)
    durations = timedelta(seconds=5), timedelta(minutes=1), timedelta(hours=1)
    assert table == Table("s3://lake/orders", None, None, "lake", *durations)


@pytest.mark.parametrize(
    ("location", "options", "advice"),
    [
        (None, {}, "needs the path or URL"),
        ("", {}, "must be some text"),
        (["a", "b"], {}, "must be some text"),
        ("postgresql://db/shop", {}, "Add query="),
        ("shop.db", {}, "Add query="),
        ("orders", {"secret": "lake"}, "takes no secret"),
        ("orders", {"poll": 0}, "at least 50ms"),
        ("shop.db", {"query": QUERY, "identifier": "a.b"}, "not both"),
        ("shop.db", {"query": "orders"}, "selects a watermark"),
        (None, {"query": QUERY}, "in one way"),
        ("postgresql://db/shop", {"query": QUERY, "secret": "db"}, "in one way"),
        ("s3://lake/orders", {"query": QUERY}, "needs a database"),
        ("sqlite://", {"query": QUERY}, "must name a file"),
        ("sqlite://shop.db", {"query": QUERY}, "must name a file"),
        ("postgresql://me:hunter2@db/shop", {"query": QUERY}, "password"),
        ("postgresql://db/shop?password=hunter2", {"query": QUERY}, "password"),
        ("postgresql://me@corp:hunter2@db/shop", {"query": QUERY}, "password"),
        ("postgresql://me:hunter2/x@db/shop", {"query": QUERY}, "password"),
        ("postgresql://db/shop?sslpassword=hunter2", {"query": QUERY}, "password"),
        ("mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Dhunter2", {"query": QUERY}, "password"),
        ("duckdb:///md:shop?motherduck_token=hunter2", {"query": QUERY}, "password"),
        (None, {"query": QUERY, "secret": "postgresql://me:hunter2@db/shop"}, "not its value"),
        (None, {"identifier": "sales.orders"}, "needs its Iceberg catalog"),
        ("s3://lake", {"identifier": "sales.orders"}, "needs a catalog"),
        ("catalog.db", {"identifier": "orders"}, "needs its namespace"),
    ],
)
def test_a_mistake_is_refused_with_advice(location, options, advice):
    with pytest.raises(DefinitionError, match=advice) as refusal:
        TableUpdate(location, **options)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("url", ["sftp://me@corp@host:22/in/a@b", "sftp://me@[::1]/in/a:b@c"])
def test_a_port_or_an_at_sign_is_no_password(url):
    assert source(url).location == url
