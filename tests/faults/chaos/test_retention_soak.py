"""Five minutes of steady work with `retention` set, past a run that waits all the while."""

import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.disks import MIB, size_of

SECONDS = 300
# Services trim what they have consumed once a minute, and a large value stays for two.
WINDOW_SECONDS = 60
FLOWS = """
    @workflow(on=Asset("a") & Asset("b"), max_concurrent_runs=4)
    def join():
        large = task(lambda: print("x" * 20_000) or "y" * 60_000, name="large")()
        task(lambda text: mark("join"), name="use")(large)

    @workflow(on=FileArrival({inbox!r}, settle="50ms"), max_concurrent_runs=4)
    def load():
        @task
        def take():
            for event in context().events:
                mark(os.path.basename(event.name))
                if not event.name.endswith("stays"):
                    os.remove(event.name)
        take()

    @workflow(on=Topic("clicks").key_by("data.user"))
    def click():
        task(lambda: mark("click"), name="count")()

    @workflow(on=Every("1s"))
    def tick():
        task(lambda: None, name="follow", depends_on_past=True)()

    @workflow
    def held():
        large = task(lambda: print("my own line") or "z" * 100_000, name="large")()
        large >> approval(name="review") >> task(len)(large)
    # version {version}
"""


def rows_in(folder):
    """Of each topic, each table of state, and each table of the cache.

    For `runners` it gives the oldest row's age in seconds. A busy runner gathers its reports, so
    how many it sends in a minute depends on the machine's load.
    """
    counts = Counter()
    with closing(sqlite3.connect(folder / "bus.sqlite")) as bus:
        query = "SELECT topic, count(*) FROM records JOIN partitions ON id = partition GROUP BY 1"
        counts.update({topic.partition(".")[2]: n for topic, n in bus.execute(query)})
        (oldest,) = bus.execute(
            "SELECT min(appended_at) FROM records JOIN partitions ON id = partition "
            "WHERE topic LIKE '%.runners'"
        ).fetchone()
        counts["runners"] = time.time() - oldest if oldest else 0
        counts.update(
            f"state {it.partition('/')[0]}" for (it,) in bus.execute("SELECT key FROM state")
        )
    with closing(sqlite3.connect(next(folder.glob("cache/*/history-*.sqlite")))) as cache:
        for (table,) in cache.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            counts[f"cache {table}"] = cache.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
    return counts


@pytest.mark.long
@pytest.mark.timeout(SECONDS + 200)
def test_with_retention_the_folder_stays_flat_under_steady_work(site, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", "")
    folder, inbox = Path(site.bus), site.folder / "inbox"
    inbox.mkdir()
    (inbox / "stays").write_text("1")
    env = {"HEADRACE_RETENTION": "10s"}
    up = site.up(FLOWS.format(inbox=str(inbox), version=0), env=env)
    held = site.client.start("held")
    windows = [Counter() for _ in range(SECONDS // WINDOW_SECONDS)]
    began, rounds = time.monotonic(), 0
    while (elapsed := time.monotonic() - began) < SECONDS:
        rounds += 1
        for asset in "ab":
            site.client.emit(asset, id=f"{rounds}", partition=f"p{rounds}")
        site.client.produce("clicks", {"user": rounds, "padding": "p" * 5000})
        (inbox / f"{rounds}.csv").write_text("1")
        if rounds % 20 == 0:
            site.define(FLOWS.format(inbox=str(inbox), version=rounds))
        if rounds % 2 == 0:
            sample = rows_in(folder) + Counter(bytes=size_of(folder))
            windows[int(elapsed // WINDOW_SECONDS)] |= sample  # the peak of each
        time.sleep(max(0, began + rounds / 2 - time.monotonic()))

    print(f"{rounds} rounds. Peak MiB by minute: {[round(it['bytes'] / MIB, 1) for it in windows]}")
    print(f"Seconds that `runners` went untrimmed: {[round(it['runners']) for it in windows]}")
    grown = {
        name: [each[name] for each in windows]
        for name in windows[-1].keys() - {"replies"}  # which are kept for five minutes
        if windows[-1][name] > 1.25 * max(windows[1][name], windows[2][name]) + 40
    }
    assert grown == {}
    assert "pruning put off" not in up.log.read_text()

    up.terminate()
    up.wait()
    site.up(env=env)  # a new watcher looks at every file
    assert "my own line" in site.cli("logs", held, env={"HEADRACE_CACHE_DIR": "fresh"}).stdout
    site.client.approve(held)
    assert site.client.wait(held).tasks["len"].result == 100_000
    (inbox / "last.csv").write_text("1")
    files = ["stays", "last.csv", *(f"{n}.csv" for n in range(1, rounds + 1))]
    expected = Counter(files, join=rounds, click=rounds)
    while expected - Counter(site.marks()):
        time.sleep(0.1)
    assert Counter(site.marks()) == expected
