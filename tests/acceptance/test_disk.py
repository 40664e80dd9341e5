"""`prune` gives space back, on a disk that is full and past a run that stays."""

import shutil
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from tests.support.disks import MIB, size_of, small_disk
from tests.support.site import Site

FLOWS = """
    @workflow
    def noisy():
        task(lambda: [print("x" * 9999) for _ in range(500)] and None, name="talk")()

    @workflow
    def held():
        task(lambda: print("before the approval"), name="first")() >> approval(name="review")
"""


def fill(site, runs):
    """Gives a run that waits for its approval. Each of the later runs logs 5 MB."""
    site.up(FLOWS)
    held = site.client.start("held")
    site.reaches("waiting", "review")
    for _ in range(runs):
        site.client.start("noisy", wait=True)
    return held


def as_made_by_the_first_release(folder):
    """Such a file cannot shrink as it is."""
    folder.mkdir()
    with closing(sqlite3.connect(folder / "bus.sqlite")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA user_version = 1")


@pytest.mark.parametrize("is_from_first_release", [False, True])
def test_prune_frees_a_full_disk_past_a_run_that_waits(tmp_path, is_from_first_release):
    with small_disk(tmp_path / "disk", 96) as disk, Site(tmp_path, str(disk / "bus"), "x") as site:
        if is_from_first_release:
            as_made_by_the_first_release(disk / "bus")
        held = fill(site, 6)
        assert not site.client.status().problems
        while size_of(disk, "bus.reserve") < 16 * MIB:
            time.sleep(0.1)
        (disk / "other").write_bytes(bytes(shutil.disk_usage(disk).free - 6 * MIB))
        assert "nearly full" in site.cli("status").stdout
        before = size_of(disk / "bus")
        assert before > 30_000_000
        assert site.client.status().storage.used_bytes == pytest.approx(before, rel=0.1)
        with suppress(OSError):
            (disk / "rest").write_bytes(bytes(16 * MIB))
        assert shutil.disk_usage(disk).free < MIB

        pruned = site.client.prune(0)

        assert pruned.runs == 6
        assert size_of(disk / "bus") < 3 * MIB
        assert pruned.returned_bytes > 28_000_000
        assert not site.client.status().problems
        fresh_cache = {"HEADRACE_CACHE_DIR": str(tmp_path / "fresh")}
        assert "before the approval" in site.cli("logs", held, env=fresh_cache).stdout
        site.client.approve(held)
        assert site.client.wait(held).state == "success"
