from tests.sdk.sources.tables.writers import sqlite
from tests.support.postgres import PASSWORD


def on(trigger, name="load"):
    return f"""
        @workflow(name={name!r}, on={trigger})
        def {name}():
            task(lambda: [event.data for event in context().events]).options(name="read")()
    """


def seen_by(site, count, *fields, workflow="load"):
    """What the task of each of the first runs was told."""
    events = [data for run in site.ended(workflow, count) for data in run.tasks["read"].result]
    return [tuple(data[field] for field in fields) for data in events]


def test_delta_versions_are_covered_once_through_downtime(site, delta):
    def ranges(count):
        return seen_by(site, count, "from_version", "to_version")

    delta.append()
    site.define(on('TableUpdate("orders", poll="50ms")'))
    site.cli("deploy", site.project)
    delta.append(2)
    site.serve("planner", "dispatcher", "runner")
    (trigger,) = site.serve("trigger")
    assert ranges(1) == [(1, 2)]

    trigger.kill()
    trigger.wait()
    delta.compact()
    site.serve("trigger")
    delta.append()
    assert ranges(2) == [(1, 2), (3, 4)]


def test_an_iceberg_folder_fires_after_its_quiet_period(site, iceberg):
    iceberg.create()
    first = iceberg.append()
    site.up(on('TableUpdate("orders", poll="50ms", quiet="200ms", min_interval="200ms")'))
    second = iceberg.append()
    site.ended("load")
    iceberg.roll_back_to(first)
    assert seen_by(site, 2, "from_snapshot_id", "to_snapshot_id", "rolled_back") == [
        (first, second, False),
        (second, first, True),
    ]


def test_a_watermark_that_makes_the_same_move_again_runs_again(site):
    shop = site.folder / "shop.db"
    sqlite(shop, "create table orders (id)")
    site.up(on('TableUpdate("sqlite:///shop.db", query="select max(id) from orders", poll="50ms")'))
    insert = "insert into orders values (1)"
    for count, statement in enumerate([insert, "delete from orders", insert], start=1):
        sqlite(shop, statement)
        site.ended("load", count)
    assert seen_by(site, 3, "previous", "watermark") == [(None, 1), (1, None), (None, 1)]


def test_a_database_that_is_down_loses_nothing_and_delays_no_other_trigger(site, postgres, delta):
    postgres.execute("create table orders (id int); insert into orders values (1)")
    delta.append()
    process = site.up(
        on('TableUpdate(secret="db", query="select max(id) from orders", poll="50ms")')
        + on('TableUpdate("orders", poll="50ms")', name="other")
    )
    postgres.stop()
    try:
        error = site.reaches("trigger_error")
        delta.append()
        assert seen_by(site, 1, "to_version", workflow="other") == [(1,)]
    finally:
        postgres.start()
    postgres.execute("insert into orders values (2)")

    assert seen_by(site, 1, "previous", "watermark") == [(1, 2)]
    assert (error.workflow, site.reaches("trigger_ok").workflow) == ("load", "load")
    assert "Cannot query the database" in error.reason
    assert PASSWORD not in error.reason + process.log.read_text()
