"""Which files a real watcher has the core forget, for `retention`."""

import asyncio
from datetime import UTC, datetime

import pytest

from headrace.sources.files import folder_watcher
from headrace_trigger.core.files import HORIZON, VERSIONS, Version
from tests.support.file_watching import PATIENCE, drop


@pytest.mark.parametrize("is_at_url", [False, True])
async def test_only_a_file_that_the_pattern_would_find_and_does_not_is_forgotten(
    watch, inbox, monkeypatch, request, is_at_url
):
    for name in ("RESCANS_BESIDE_NOTIFICATIONS", "_RESCANS_ALONE"):
        monkeypatch.setattr(folder_watcher, name, folder_watcher.Interval(0.02, 1))
    drop(inbox, "stays.csv", "gone.csv", "other.txt")
    if is_at_url:
        url = f"{request.getfixturevalue('sftp').url}/inbox"
        watching = watch(url, "*.csv", poll="100ms", secret="store")
    else:
        watching = watch(inbox, "*.csv")
    folder = watching.files.folder
    watching.put(VERSIONS, f"ingest/{folder}/other.txt", Version(1, 1))
    assert sorted(await watching.fired_up_to("stays.csv")) == ["gone.csv", "stays.csv"]

    async def listing_after_a_prune():
        watching.put(HORIZON, "", datetime.now(UTC))
        return await asyncio.wait_for(watching.listings.get(), PATIENCE)

    (inbox / "gone.csv").unlink()
    drop(inbox, "first.csv")
    await watching.fired_up_to("first.csv")  # by now it has noticed
    assert await listing_after_a_prune() == {f"{folder}/gone.csv": False}
    drop(inbox, "later.csv")
    await watching.fired_up_to("later.csv")
    assert await listing_after_a_prune() == {f"{folder}/gone.csv": False}

    remembered = [name for name, _ in watching.scan(VERSIONS, f"ingest/{folder}/")]
    assert remembered == ["first.csv", "later.csv", "other.txt", "stays.csv"]
