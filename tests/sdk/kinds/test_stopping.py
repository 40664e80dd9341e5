"""On a real runner: what an attempt started elsewhere ends with it."""

import os
from contextlib import suppress

import duckdb
import psutil
import pytest

from tests.support.one_task import until
from tests.support.site import states


def is_querying(postgres):
    return postgres.execute("select 1 from pg_stat_activity where wait_event = 'PgSleep'")


def kill_clients_of(port, up):
    for process in psutil.Process(up.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if any(each.raddr.port == port for each in process.net_connections() if each.raddr):
                process.kill()


def test_a_cancel_stops_the_query_removes_the_container_and_leaves_no_half_file(
    site, postgres, web, engine
):
    web.will(body=b"half", content_length=1000, hang=True)
    site.write(
        "slow.sql",
        """
        set client_connection_check_interval = 0;  -- so that only a cancel request can stop it
        create table never (n int);
        select pg_sleep(600)
        """,
    )
    site.up(
        f"""
        @workflow
        def slow():
            wait_for_file("absent", every="1h")
            sql(file="slow.sql", connection="db")
            container("image", "forever", engine={str(engine.program)!r})
            copy_file("{web.url}/a.csv", "inbox/")
        """,
        *("--slots", 3),  # one too few, if a sensor held one between its polls
        env={"HEADRACE_SECRET_DB": postgres.url},
    )
    inbox, run_id = site.folder / "inbox", site.client.start("slow")
    site.reaches("waiting", "wait_for_file")
    until(lambda: is_querying(postgres))
    until(lambda: (engine.folder / "running").exists() and list(inbox.glob(".*.part")))
    site.client.cancel(run_id)
    assert site.ended("slow")[0].state == "cancelled"
    until(lambda: not (is_querying(postgres) or engine.containers() or os.listdir(inbox)))
    assert postgres.execute("select to_regclass('never')") == [(None,)]


def test_a_post_that_was_cut_off_is_sent_again_only_by_a_repair(site, web):
    web.will(None, hang=True).will(201)
    up = site.up(f"""
        @workflow(defaults={{"retries": 2, "retry_delay": 0}})
        def order():
            http("{web.url}", json={{}})
    """)
    run_id = site.client.start("order")
    until(lambda: web.requests)
    kill_clients_of(web.server_port, up)
    sent = site.ended("order")[0].tasks["http"]
    assert (sent.state, sent.attempts, len(web.requests)) == ("failed", 2, 1)
    assert "not sent again" in sent.error
    site.client.repair(run_id)
    assert (site.ended("order", 2)[1].state, len(web.requests)) == ("success", 2)


@pytest.mark.long
def test_a_timeout_or_a_killed_worker_leaves_nothing_running(site, postgres, web, engine):
    web.will(body=b"half", content_length=1000, hang=True)
    up = site.up(
        f"""
        @workflow(defaults={{"timeout": "4s"}})
        def late():
            sql("select pg_sleep(600)", connection="db")
            endless = "with recursive c(n) as (select 1 union all select n from c) "
            sql(endless + "select max(n) from c", connection="lite")
            sql(endless + "select max(n) from c", connection="duck")
            http("{web.url}")
            container("image", "forever", engine={str(engine.program)!r})

        @workflow
        def killed():
            sql("select pg_sleep(600)", connection="db")
        """,
        env={
            "HEADRACE_SECRET_DB": postgres.url,
            "HEADRACE_SECRET_LITE": "sqlite:///lite.db",
            "HEADRACE_SECRET_DUCK": "duckdb:///duck.db",
        },
    )
    site.client.start("late")
    assert set(states(site.ended("late")[0]).values()) == {"timed_out"}
    until(lambda: not (is_querying(postgres) or engine.containers()))

    site.client.start("killed")
    until(lambda: is_querying(postgres))
    kill_clients_of(postgres.port, up)
    until(lambda: not is_querying(postgres))


@pytest.mark.long
def test_a_task_waits_for_a_locked_duckdb_file(site):
    with duckdb.connect(site.folder / "duck.db") as holder:
        holder.execute("create table t as select 7 as n")
        site.up(
            """
            @workflow
            def read():
                sql("select n from t", connection="duck")
            """,
            env={"HEADRACE_SECRET_DUCK": "duckdb:///duck.db"},
        )
        run_id = site.client.start("read")
        until(lambda: "Waiting for another process" in site.cli("logs", run_id).stdout)
    assert site.ended("read")[0].tasks["sql"].result == [{"n": 7}]
