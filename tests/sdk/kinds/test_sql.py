import io
import secrets
import sqlite3
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest

from headrace import sql, task, wait_for_sql
from headrace.kinds.scripts.databricks_sql import SqlCells
from headrace.kinds.sql import sessions
from headrace.kinds.sql.run_script import run_sql
from headrace_model import limits
from tests.support.one_task import error, mistake, outcome, result, run_of
from tests.support.servers import with_servers

NASTY = "x'); drop table t; -- %s %(p1)s :name ? $1 \\ {{ ds }}"


class Database:
    def __init__(self, name, url):
        self.name, self.secrets = name, {"db": url}

    def outcome(self, text=None, max_rows=None, transaction=True, file=None, split=True, **using):
        options = {"max_rows": max_rows, "transaction": transaction, "file": file, "split": split}
        return outcome(
            lambda: sql(text, connection="db", using=using, **options), secrets=self.secrets
        )

    def rows(self, text=None, **options):
        done = self.outcome(text, **options)
        assert done.state == "success", done.error
        return [tuple(row.values()) for row in done.result]


@pytest.fixture(params=with_servers("sqlite", "duckdb", "postgres"))
def db(request):
    if request.param != "postgres":
        return Database(request.param, f"{request.param}:///data.db")
    server, schema = request.getfixturevalue("postgres"), f"s{secrets.token_hex(4)}"
    server.execute(f"create schema {schema}")
    return Database("postgres", f"{server.url}?options=-csearch_path%3D{schema}")


def only(*names):
    return pytest.mark.parametrize("db", with_servers(*names), indirect=True)


def test_values_are_bound_bare_or_inside_quotes(db):
    script = """
        create table t (a text, b text, n integer);  -- it's {{ ds }}; not a statement
        insert into t values ({{ v }}, 'it''s {{ v }} on {{ ds }}', {{ n }});
        /* ; ' */ select a, b, n % 4, '100% :sure; ?' from t where a like '%{{ part }}%';
    """
    assert db.rows(script, v=NASTY, n=7, part="drop") == [
        (NASTY, f"it's {NASTY} on 2026-03-01", 3, "100% :sure; ?")
    ]
    assert db.rows("select n % 4, '%s :a' from t") == [(3, "%s :a")]
    assert db.rows("select count(*) from t where coalesce('{{ v }}', a) = a", v=None) == [(1,)]


def test_lists_expand_after_in(db):
    db.rows("create table t (n integer); insert into t values (1), (2), (3)")
    for condition, ids, count in [
        ("n in {{ ids }}", [1, 3], 2),
        ("n in ( {{ ids }} )", [1, 3], 2),
        ("n in ({{ ids }})", 2, 1),
        ("n in ({{ ids }})", [], 0),
        ("n not in {{ ids }}", [], 3),
        ("not (n in {{ ids }})", [], 3),
    ]:
        assert db.rows(f"select count(*) from t where {condition}", ids=ids) == [(count,)]


def test_names_go_through_the_identifier_filter(db):
    script = """
        create table {{ ("day_" ~ ds) | identifier }} ({{ column | identifier }} integer);
        insert into "day_2026-03-01" values (1), (2);
        select {{ column | identifier }} from "day_2026-03-01"
        order by {{ column | identifier }} desc
    """
    assert db.rows(script, column="order") == [(2,), (1,)]
    misspelt = db.outcome('select {{ c | identifier }} from "day_2026-03-01"', c="Nope")
    assert "nope" in misspelt.error.lower()
    assert "cannot be an identifier" in db.outcome("select {{ c | identifier }}", c='a"; --').error


def test_a_script_is_one_transaction(db):
    script = "create table t (n integer);\ninsert into t values (1);\n\nselect * from absent"
    assert "statement on line 4 of the SQL failed" in db.outcome(script).error
    assert db.outcome("select * from t").state == "failed"
    assert db.outcome(script, transaction=False).state == "failed"
    own = "begin; delete from t; rollback; begin transaction; insert into t values (2); commit"
    assert db.rows(own) == []
    assert db.rows("select n from t order by n") == [(1,), (2,)]


def test_the_result_is_the_first_rows_of_the_last_query(db, capsys):
    count = "with recursive c(n) as (select 1 union all select n + 1 from c where n < 2500)"
    done = db.outcome(f"select 0; {count} select n, n from c; create table t (a text)", max_rows=2)
    assert done.result == [{"n": 1, "n_2": 1}, {"n": 2, "n_2": 2}]
    assert done.values == {"row_count": 2500}
    assert "rows: 2,500, of which the result keeps 2" in capsys.readouterr().out
    assert db.rows("insert into t values ('a') returning a") == [("a",)]
    assert db.rows("select 1; select a from t where a = 'b'") == []


@only("duckdb", "postgres")
def test_an_unsplit_script_gives_the_rows_of_its_last_query(db):
    script = "create table t (n integer); insert into t values (1); select n from t"
    assert db.rows(script, split=False) == [(1,)]
    assert db.rows('select 0; select n as "Count" from t;', split=False) == [(1,)]
    assert db.rows("select 5; select n + 1 from t; delete from t", split=False) == [(2,)]
    assert db.rows("select n from t") == []
    assert db.outcome("select 1; select 'a'::integer; select 2", split=False).state == "failed"


@only("duckdb", "postgres")
def test_an_unsplit_script_may_have_its_own_transaction_but_cannot_leave_it_open(db):
    db.rows("begin transaction; create table t (n integer); commit", split=False)
    assert db.rows("select n from t") == []
    options = {"connection": "db", "split": False, "transaction": False}
    assert "never committed" in mistake(lambda: sql("begin; insert into t values (1)", **options))


def test_an_error_in_a_later_result_fails_the_task_and_commits_nothing(monkeypatch):
    class Cursor(sqlite3.Cursor):
        """Like SQL Server's drivers, it reports a statement's error on reaching its result."""

        def execute(self, batch):
            self.later = batch.split(";")
            self.nextset()

        def nextset(self):
            return bool(self.later and super().execute(self.later.pop(0)))

    def connect(session):
        session._pooled = SimpleNamespace(invalidate=(real := sqlite3.connect("data.db")).close)
        session._connection = SimpleNamespace(cursor=lambda: Cursor(real), commit=real.commit)

    monkeypatch.setattr(sessions, "_SQLite", sessions.Session)
    monkeypatch.setattr(sessions.Session, "connect", connect)
    db = Database("sqlite", "sqlite:///data.db")
    db.rows("create table t (n integer)")
    done = db.outcome("insert into t values (1); select 1; select * from absent", split=False)
    assert done.state == "failed"
    assert "no such table: absent" in done.error
    assert db.rows("select n from t") == []


@only("sqlite")
def test_rows_are_never_cut_short_unasked(db, monkeypatch):
    count = "with recursive c(n) as (select 1 union all select n + 1 from c where n < 1500)"
    assert len(db.rows(f"create table t as {count} select n from c; select n from t")) == 1500
    with closing(SqlCells("db", Path.cwd(), spark=None)) as cells:
        cell = task(lambda: len(cells.run("select n from t", {}, "a.py:1")), name="cell")
        assert "more than _sqldf holds" in error(cell, secrets=db.secrets)

    def counted(max_rows):
        rows = lambda: sql("select n from t", connection="db", max_rows=max_rows, name="rows")  # noqa: E731
        return run_of(
            lambda: task(lambda x: len(x), name="count")(rows()), secrets=db.secrets
        ).tasks

    monkeypatch.setattr(limits, "MAP_ITEMS", 1499)
    tasks = counted(None)
    assert (tasks["rows"].state, tasks["rows"].result[:2]) == ("success", [{"n": 1}, {"n": 2}])
    assert tasks["count"].state == "failed"
    assert "gives 1,500 rows" in tasks["count"].error
    monkeypatch.setattr(limits, "VALUE_BYTES", 1000)
    assert "max_rows=110 or fewer" in counted(200)["count"].error
    assert counted(110)["count"].result == 110


@only("sqlite")
def test_sqlite_is_given_times_as_it_writes_them(db):
    script = """select datetime('2026-03-01'), {{ logical_time }}, {{ logical_time.time() }},
        datetime('2026-03-01 10:00') >= {{ logical_time }}, {{ timedelta(minutes=1) }}"""
    assert db.rows(script) == [("2026-03-01 00:00:00", "2026-03-01 00:00:00", "00:00:00", 1, 60)]


@only("sqlite")
def test_a_statement_is_logged_in_any_locale(db):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as log:
        assert db.rows("select 'é'") == [("é",)]
    assert rb"select '\xe9'" in log.buffer.getvalue()
    assert log.errors == "strict"


def test_a_file_may_have_a_byte_order_mark_and_crlf(db):
    Path("q.sql").write_bytes("\ufeff-- é\r\nselect\xa0'é\r\n{{ ds }}';\r\n-- end\r\n".encode())
    assert db.rows(file="q.sql") == [("é\n2026-03-01",)]


def test_markers_are_parameters_for_plain_callers(db):
    @task
    def query():
        script = """create table a_b (n text); insert into a_b values (:v);
            select n, ':v' from IDENTIFIER(:t || '_b')"""
        return run_sql("db", script, {"v": NASTY, "t": "a"}).first

    assert list(result(query, secrets=db.secrets)[0].values()) == [NASTY, ":v"]


@only("duckdb", "postgres")
def test_casts_and_types(db):
    expected = {
        "{{ n }}::int + 1": 3,
        "date '{{ ds }}' + interval '{{ n }} days'": "2026-03-03T00:00:00",
        "{{ logical_time }} = '2026-03-01 00:00:00Z'::timestamptz": True,
        "2 = any({{ ids }})": True,
        "1.50::numeric(5, 2)": 1.5,
        "12345678901234567.89::numeric(38, 2)": "12345678901234567.89",
        "'NaN'::float8": "nan",
        "'ab'::bytea": "YWI=",
        "array[1, 2]": [1, 2],
        "$$a;'b$$": "a;'b",
        "/* a /* nested; */ comment */ E'\\';'": "';",
    }
    assert db.rows(f"select {', '.join(expected)}", n=2, ids=[1, 2]) == [tuple(expected.values())]


@only("postgres")
def test_postgres_bodies_notices_and_limits(db, capsys):
    script = """
        create function f(n int) returns int language plpgsql as $f$ begin
            raise notice 'got %', n; return n + 1; end $f$;
        create function g(n int) returns int begin atomic select case when n > 0 then n end; end;
        select f({{ n }}), g({{ n }}), {{ data }}::jsonb ? 'a'
    """
    assert db.rows(script, n=1, data={"a": 1}) == [(2, 1, True)]
    assert "NOTICE: got 1" in capsys.readouterr().out
    assert db.rows("vacuum pg_am", transaction=False) == []
    assert "not in CREATE" in db.outcome("create view v as select {{ n }}", n=1).error
    late = db.outcome("select 1 / (3000 - n) from generate_series(1, 3000) n", max_rows=1)
    assert "division by zero" in late.error


@only("sqlite")
def test_sqlite_triggers_and_pragmas(db):
    script = """
        pragma foreign_keys = on;
        create table a (id integer primary key); create table [b;] (id references a);
        create trigger copy after insert on a begin
            insert into [b;] select case when new.id > 0 then new.id end; select 1;
        end;
        insert into a values (1); select * from [b;]
    """
    assert db.rows(script) == [(1,)]
    assert (
        "FOREIGN KEY" in db.outcome("pragma foreign_keys = on; insert into [b;] values (9)").error
    )


def test_a_sensor_polls_until_the_first_column_is_true_and_commits_nothing(db):
    def wait(query):
        sensor = lambda: wait_for_sql(query, connection="db", every="1h", timeout="90m")  # noqa: E731
        return outcome(sensor, secrets=db.secrets)

    if db.name != "postgres":
        assert wait("select 1").state == "timed_out"
        assert not Path("data.db").exists()
    db.rows("create table t (day text)")
    query = "select count(*) as n from t where day = {{ ds }}"
    assert wait(query).state == "timed_out"
    assert wait(f"insert into t values ('2026-03-01'); {query}").result == [{"n": 1}]
    assert db.rows("select * from t") == []


def test_a_bad_connection_is_named_without_its_password(postgres, monkeypatch):
    def failure(url):
        return error(lambda: sql("select 1", connection="db"), secrets={"db": url})

    refused = failure(postgres.url.replace("not-for-the-bus", "wrong-word"))
    assert "Cannot connect to 'db'" in refused
    assert "wrong-word" not in refused
    assert "%40" in failure("postgresql://me:p@ssword@127.0.0.1/x")
    assert "driver for nosuch://" in failure("nosuch://127.0.0.1/x")
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert 'pip install ".[duckdb]"' in failure("duckdb:///x")


def test_rows_feed_later_tasks():
    def add():
        rows = sql("select 2 as n", connection="db")
        sql("select {{ n }} * 2 as n", connection="db", using={"n": rows[0]["n"]})

    assert run_of(add, secrets={"db": "sqlite://"}).tasks["sql_2"].result == [{"n": 4}]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("select * from {{ ds }}", "| identifier"),
        ("select * from t_{{ ds }}", "part of a name"),
        ('select "{{ ds }}"', "part of a name"),
        ("select * from t order by {{ ds }}", "| identifier"),
        ("select * from t order by abs(a), {{ ds }} desc", "| identifier"),
        ("select 1 in ({{ files | join(',') }})", "Joined, a list is one value"),
        ("select 1;\ndo $$ select {{ ds }} $$", "Line 2 of the SQL: A value cannot be bound"),
        ("select interval '{{ ds }}' day", "unit inside the quotes"),
        ("select 'open", "never closed"),
        ("begin; delete from t", "never committed"),
        ("-- nothing\n;", "no statement"),
        ("load.sql", "file='load.sql'"),
    ],
)
def test_mistakes_are_found_at_load_time(text, says):
    assert says in mistake(lambda: sql(text, connection="db"))


def test_mistakes_in_a_file_name_its_line():
    for content, says in [
        (b"select 1;\r\n\r\nselect {{ dss }}", "q.sql:3: The template name 'dss'"),
        (b"select 1;\nselect * from {{ ds }}", "q.sql:2: A name goes here"),
        (b"select 1;\nselect {{ ds", "q.sql:2: The template"),
        ("select 1;\n-- é".encode("cp1252"), "q.sql:2: It is not UTF-8"),
        ("select 1".encode("utf-16"), "q.sql:1: It is not UTF-8"),
        ("select 1".encode("utf-16-le"), "q.sql:1: It is not UTF-8"),
    ]:
        Path("q.sql").write_bytes(content)
        assert mistake(lambda: sql(file="q.sql", connection="db")).startswith(says)
    assert "does not exist" in mistake(lambda: sql(file="absent.sql", connection="db"))
    assert "outside the project" in mistake(lambda: sql(file="../q.sql", connection="db"))
    said = mistake(lambda: sql("select 1", connection="postgresql://me:hunter2@db/x"))
    assert "name of a secret" in said
    assert "hunter2" not in said
