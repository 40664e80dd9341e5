import json
from itertools import count

import httpx
import pytest

from headrace import UsageError
from headrace.extending import Found, Passed, Source, add_task
from headrace_events.messages.trigger_inbox import TableAdvanced
from headrace_trigger.watchers.batches import take_batch
from tests.support.one_task import mistake, until
from tests.support.site import is_gone
from tests.support.triggering import Triggering

UNRULY = """
import os, re
from headrace.extending import Found

def poll(asked):
    print("noise")
    match asked.config["how"]:
        case "spins":  # and holds the interpreter's lock
            with open("spinning", "a") as file:
                file.write(f"{os.getpid()}\\n")
            re.match("(a*)*b", "a" * 100)
        case "exits":
            os._exit(1)
        case "raises":
            raise ValueError(f"bad key {asked.secret} for https://ann:hunter2@shop.example")
        case "leaks":
            yield Found(1, {"key": asked.secret})
"""


def test_the_example_adds_a_kind_and_a_source_that_outlives_a_crash(site, packages):
    journal = site.folder / "orders.jsonl"
    journal.write_text("".join(f'{{"n": {n}}}\n' for n in range(3)) + '{"n": ')
    first = site.up("""
        from headrace_journal import NewEntry, append

        @workflow
        def write(n: int = 0):
            append("orders.jsonl", {"n": "{{ params.n }}"})

        @workflow(on=NewEntry("orders.jsonl", poll="50ms"))
        def read():
            pass
    """)
    site.ended("read", 3)
    first.kill()
    first.wait()
    with journal.open("a") as file:
        file.write("3}\n")
    up = site.up()
    site.client.start("write", {"n": 4})
    runs = site.ended("read", 5)
    assert [[event.data["n"] for event in run.events] for run in runs] == [[n] for n in range(5)]
    assert runs[0].events[0].name == f"journal {journal}"
    page = httpx.get(
        f"{up.url}/assets", headers={"authorization": f"Bearer {up.token}"}, timeout=60
    )
    assert f'data-from="source:journal {journal}" data-to="workflow:read"' in page.text
    assert "journal …/orders.jsonl: updated" in page.text


def test_unruly_sources_are_reported_and_hold_nothing_up(site, packages):
    (packages.folder / "unruly.py").write_text(UNRULY)
    packages.declare("unruly", {"headrace.sources": {"unruly": "unruly"}})
    up = site.up(
        """
        from headrace.extending import Source

        def unruly(how, **options):
            return Source("unruly", how, {"how": how}, secret="key", **options)

        @workflow(on=Asset("orders") | unruly("spins", timeout="2s"))
        def steady():
            empty()

        @workflow(on=unruly("exits") | unruly("raises") | unruly("leaks"))
        def broken():
            empty()
        """,
        env={"HEADRACE_SECRET_KEY": "open-sesame"},
    )
    site.client.emit("orders")
    assert site.ended("steady")[0].state == "success"
    expected = {
        "spins": "The source did not answer within 2s",
        "exits": "The source's process ended",
        "raises": "ValueError: bad key *** for https://***@shop.example",
        "leaks": "An event or a cursor holds a secret",
    }
    for status in site.client.watch(from_start=True, triggers=True):
        assert status.workflow == "steady" or status.state == "trigger_error"
        if status.state == "trigger_error":
            assert status.reason.startswith(expected.pop(status.triggers[0].split()[-1]))
        if not expected:
            break
    up.terminate()
    up.wait()
    spinning = site.folder / "spinning"  # absent if the machine was too busy for it to begin
    until(lambda: not spinning.exists() or all(map(is_gone, spinning.read_text().split())))


def test_a_batch_reported_twice_or_late_fires_once(packages):
    trigger = Triggering(Source("journal", "j"))

    def report(previous, position, *events):
        advanced = TableAdvanced("flow", "source journal j", previous, position, json.dumps(events))
        return trigger.send(advanced)

    runs = report(None, "[1,7]", [{}, None], [{}, None], [{}, "2026-03-01"])
    assert [run.partition for run in runs] == [None, None, "2026-03-01"]
    assert len({run.run_id for run in runs}) == 3
    trigger.down_for(60)
    assert report(None, "[1,7]", [{}, None]) == report(None, "[1,9]", [{}, None]) == []
    assert len(report("[1,7]", "[2,9]", [{}, None])) == 1


def test_batches_lose_nothing_where_events_share_a_cursor():
    def poll(cursor):
        return (Found(n // 7, n) for n in count(0 if cursor is None else 7 * cursor + 7))

    cursor, seen = None, []
    for _ in range(3):
        batch = take_batch(poll(cursor), cursor)
        cursor, seen = batch.cursor, seen + [data for data, _ in batch.events]
        assert batch.has_more
    assert seen == list(range(315))
    assert take_batch([Passed((1, 2))], None).cursor == [1, 2]


@pytest.mark.parametrize(
    ("items", "says"),
    [
        ([Found(4), Found(5), Found(6)], "would fire for ever"),
        ([Found(6), Passed(5)], "would repeat"),
        ([{"id": 6}], "must yield Found or Passed"),
        ([Found(6, {1, 2})], "not JSON data"),
        ([Found(6, partition="")], "A partition must be"),
        ((Found(6, "x" * 1000) for _ in count()), "past the limit"),
    ],
)
def test_what_would_lose_or_double_events_is_refused(items, says):
    with pytest.raises(UsageError, match=says):
        take_batch(items, 5)


def test_mistakes_are_found_at_load_time(packages):
    packages.declare("broken", {"headrace.kinds": {"absent": "nowhere", "inert": "json"}})
    assert "must end in .jsonl" in mistake(lambda: add_task("journal", config={"path": "a"}))
    assert "'jornal' is not known here" in mistake(lambda: add_task("jornal"))
    assert "No module named 'nowhere'" in mistake(lambda: add_task("absent"))
    assert "no function 'execute'" in mistake(lambda: add_task("inert"))
    assert "'headrace.sources' entry points" in mistake(lambda: Source("jornal", "a"))
