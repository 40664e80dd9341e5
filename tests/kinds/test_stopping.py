"""On a real runner: what an attempt started elsewhere ends with it."""

import os
from contextlib import suppress

import psutil

from tests.kinds.running import until
from tests.support.site import states

SLEEPING = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"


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
    up = site.up(
        f"""
        @workflow
        def slow():
            wait_for_file("absent", every="1h")
            sql(file="slow.sql", connection="db")
            container("image", "forever", engine={str(engine.program)!r})
            copy_file("{web.url}/a.csv", "inbox/")

        @workflow
        def killed():
            sql("select pg_sleep(600)", connection="db")

        @workflow
        def late():
            sql("select pg_sleep(600)", connection="db", timeout="1s")
            endless = "with c(n) as (select 1 union all select n from c) select max(n) from c"
            sql(endless, connection="lite", timeout="1s")
            http("{web.url}", timeout="1s")
        """,
        *("--slots", 3),  # one too few, if a sensor held one between its polls
        env={"HEADRACE_SECRET_DB": postgres.url, "HEADRACE_SECRET_LITE": "sqlite:///lite.db"},
    )
    inbox = site.folder / "inbox"

    def queries():
        return postgres.execute(SLEEPING)[0][0]

    run_id = site.client.start("slow")
    site.reaches("waiting", "wait_for_file")
    until(
        lambda: queries() and (engine.folder / "running").exists() and list(inbox.glob(".*.part"))
    )
    site.client.cancel(run_id)
    assert site.ended("slow")[0].state == "cancelled"
    until(lambda: not (queries() or engine.containers() or os.listdir(inbox)))
    assert postgres.execute("select to_regclass('never')") == [(None,)]

    site.client.start("late")
    assert set(states(site.ended("late")[0]).values()) == {"timed_out"}
    until(lambda: not queries())

    site.client.start("killed")
    until(queries)
    for process in psutil.Process(up.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if postgres.port in [
                each.raddr.port for each in process.net_connections() if each.raddr
            ]:
                process.kill()
    until(lambda: not queries())
