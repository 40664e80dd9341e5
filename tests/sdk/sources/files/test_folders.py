"""Real folders. That a file did not fire is shown by a later one, "last", that did."""

import asyncio
import errno
import fcntl
import hashlib
import os
import shutil
import sys
import threading

import pytest
import watchfiles

from headrace.sources.files import folder, folder_watcher, settling
from headrace_events.messages.trigger_inbox import FilesSettled, SettledFile
from headrace_trigger.watchers import blocking_calls
from tests.support.file_watching import drop

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture(autouse=True)
def no_routine_rescans(monkeypatch):
    """Or they would hide a notification that never came."""
    monkeypatch.setattr(
        folder_watcher, "RESCANS_BESIDE_NOTIFICATIONS", folder_watcher.Interval(3600, 1)
    )


async def until_notified(watching, inbox):
    """Setting up notifications ends in one rescan, which cannot find all of these."""
    for name in ("first", "second", "third"):
        drop(inbox, name)
        assert await watching.next_run() == [name]


async def test_files_already_there_share_runs_of_up_to_max_files(watch, inbox):
    drop(inbox, *"abcde")
    watching = watch(inbox, max_files=3)
    assert [await watching.next_run(), await watching.next_run()] == [["a", "b", "c"], ["d", "e"]]


@linux_only
async def test_a_run_may_have_more_files_than_fit_in_a_message(watch, inbox):
    names = sorted("/".join([*["é" * 120] * 12, str(number)]) for number in range(400))
    drop(inbox, *names)
    watching = watch(inbox, "**")
    assert await watching.next_run() == names
    assert len(watching.messages) > 2


async def test_odd_names_fire_and_temporary_ones_do_not(watch, inbox):
    odd = sorted(["two words", "résumé", 'it\'s "so"', "$(x) {name}", "line\nbreak", "[a]*"])
    drop(inbox, *odd, ".hidden", "a.part", "~$a.xlsx", "sub/deeper")
    os.mkfifo(inbox / "pipe")
    watching = watch(inbox)
    assert await watching.next_run() == odd
    (inbox / "a.part").rename(inbox / "a")
    assert await watching.next_run() == ["a"]


@linux_only
async def test_a_name_that_is_not_utf8_is_an_error_that_blocks_nothing(watch, inbox):
    watching = watch(inbox)
    await until_notified(watching, inbox)
    assert await watching.next_error() is None
    latin1 = os.fsdecode(b"caf\xe9")
    drop(inbox, latin1, "good")
    assert await watching.next_run() == ["good"]
    assert r"caf\xe9 is not valid UTF-8" in await watching.next_error()
    (inbox / latin1).rename(inbox / "café")
    assert await watching.next_run() == ["café"]
    assert await watching.next_error() is None


@linux_only
async def test_a_file_waits_for_its_writer_to_close_it(watch, inbox):
    watching = watch(inbox)
    with (inbox / "slow").open("w") as slow:
        print("half", file=slow, flush=True)
        drop(inbox, "last")
        assert await watching.next_run() == ["last"]
    assert await watching.next_run() == ["slow"]


async def test_a_file_waits_for_its_marker(watch, inbox):
    watching = watch(inbox, marker="{name}.done")
    drop(inbox, "a", "last", "last.done")
    assert await watching.next_run() == ["last"]
    drop(inbox, "a.done")
    assert await watching.next_run() == ["a"]


@pytest.mark.parametrize(("marker", "name"), [("{name}.done", "a.done"), ("_SUCCESS", "_SUCCESS")])
async def test_an_old_marker_does_not_release_a_rewritten_file(watch, inbox, marker, name):
    drop(inbox, "a", name)
    watching = watch(inbox, "**", marker=marker)
    assert await watching.next_run() == ["a"]
    drop(inbox, "a", text="half")
    drop(inbox, "later/a", f"later/{name}")
    assert await watching.next_run() == ["later/a"]
    drop(inbox, "a", text="half, and the rest")
    (inbox / name).touch()
    assert await watching.next_run() == ["a"]


async def test_a_marker_counts_from_its_arrival_whatever_times_were_copied(watch, inbox):
    drop(inbox, "a", ".staged")
    os.utime(inbox / "a", (4e9, 4e9))
    os.utime(inbox / ".staged", (1000, 1000))
    (inbox / ".staged").rename(inbox / "a.done")
    assert await watch(inbox, marker="{name}.done").next_run() == ["a"]


async def test_a_file_that_stays_newer_than_its_marker_is_an_error(watch, inbox, monkeypatch):
    monkeypatch.setattr(settling, "LONG_SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(
        folder_watcher, "RESCANS_BESIDE_NOTIFICATIONS", folder_watcher.Interval(0.1, 1)
    )
    drop(inbox, "a.done", "a")
    while (inbox / "a").stat().st_mtime_ns <= (inbox / "a.done").stat().st_ctime_ns:
        drop(inbox, "a")
    watching = watch(inbox, marker="{name}.done")
    assert await watching.next_error() is None
    assert "a is newer than its marker" in await watching.next_error()
    (inbox / "a.done").touch()
    assert await watching.next_run() == ["a"]
    assert await watching.next_error() is None


@linux_only
@pytest.mark.parametrize("obstacle", ["another user's file", "a network mount"])
async def test_by_default_a_file_waits_longer_if_writers_cannot_be_seen(
    watch, inbox, monkeypatch, obstacle
):
    def refuse_lease(file, command, argument, real=fcntl.fcntl):  # root would be given one
        if command == fcntl.F_SETLEASE and "theirs" in os.readlink(f"/proc/self/fd/{file}"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(file, command, argument)

    if obstacle == "a network mount":
        monkeypatch.setattr(folder, "is_local", lambda path: not path.endswith("/theirs"))
    else:
        monkeypatch.setattr(fcntl, "fcntl", refuse_lease)
    monkeypatch.setattr(settling, "SHORT_SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(settling, "LONG_SETTLE_SECONDS", 1)
    drop(inbox, "ours/a", "theirs/b", "theirs/b.done")
    default, marked = watch(inbox, "*/?", None), watch(inbox, "*/?", None, marker="{name}.done")
    chosen = watch(inbox, "*/?", "50ms")
    assert await default.next_run() == ["ours/a"]
    assert await chosen.next_run() == ["ours/a", "theirs/b"]
    assert await marked.next_run() == ["theirs/b"]
    assert not default.has_run()
    assert await default.next_run() == ["theirs/b"]


async def test_a_change_in_the_middle_fires_though_size_and_time_are_kept(watch, inbox):
    watching = watch(inbox)
    for middle in "12":
        drop(inbox, ".a", text=middle.center(500_000))
        os.utime(inbox / ".a", (1000, 1000))
        (inbox / ".a").rename(inbox / "a")
        assert await watching.next_run() == ["a"]


async def test_a_digest_of_a_files_ends_alone_still_stands_for_it(watch, inbox):
    """Version 0.1.0 stored those."""
    drop(inbox, "a", text=" " * 500_000)
    ends = hashlib.blake2b(b" " * 256 * 1024, digest_size=12).hexdigest()
    stored = SettledFile(str(inbox / "a"), 500_000, (inbox / "a").stat().st_mtime_ns, "1", ends)
    watching = watch(inbox)
    await watching.publish(FilesSettled("ingest", watching.source, (stored,)))
    assert await watching.next_run() == ["a"]
    drop(inbox, "last")
    assert await watching.next_run() == ["last"]


async def test_one_marker_releases_a_whole_folder_as_one_run(watch, inbox):
    drop(inbox, "monday/a", "monday/b", "tuesday/c", "tuesday/_SUCCESS")
    watching = watch(inbox, "**", marker="_SUCCESS")
    assert await watching.next_run() == ["tuesday/c"]
    drop(inbox, "monday/_SUCCESS")
    assert await watching.next_run() == ["monday/a", "monday/b"]


async def test_each_overwrite_fires_even_one_that_keeps_the_size_and_time(watch, inbox):
    watching = watch(inbox)
    for text in ("1", "22", "33"):
        drop(inbox, ".a", text=text)
        os.utime(inbox / ".a", (1000, 1000))
        (inbox / ".a").rename(inbox / "a")
        assert await watching.next_run() == ["a"]


async def test_deletion_and_new_permissions_do_not_fire_but_a_name_that_returns_does(watch, inbox):
    drop(inbox, "a", "b")
    watching = watch(inbox)
    assert await watching.next_run() == ["a", "b"]
    (inbox / "a").unlink()
    (inbox / "b").chmod(0o600)
    drop(inbox, "last")
    assert await watching.next_run() == ["last"]
    drop(inbox, "a")
    assert await watching.next_run() == ["a"]


async def test_a_restart_reports_only_what_happened_meanwhile(watch, inbox):
    drop(inbox, "kept", "edited")
    watching = watch(inbox)
    await watching.next_run()
    await watching.stop()
    watching.messages.clear()
    drop(inbox, "edited", "new", text="22")
    assert await watching.start().next_run() == ["edited", "new"]
    assert [len(message.files) for message in watching.messages] == [2]


async def test_sub_folders_are_found_whether_made_or_moved_in(watch, inbox, tmp_path):
    watching = watch(inbox, "**")
    await until_notified(watching, inbox)
    made = [f"{number}/deep/er/a" for number in range(20)]
    drop(inbox, *made)
    drop(tmp_path, "staged/deep/b")
    (tmp_path / "staged").rename(inbox / "moved")
    fired = []
    while len(fired) <= len(made):
        fired += await watching.next_run()
    assert sorted(fired) == sorted([*made, "moved/deep/b"])
    drop(inbox, "moved/deep/last")
    assert await watching.next_run() == ["moved/deep/last"]


async def test_a_link_to_a_folder_is_not_followed(watch, inbox, tmp_path):
    (tmp_path / "outside").mkdir()
    (inbox / "link").symlink_to(tmp_path / "outside")
    watching = watch(inbox, "**")
    await until_notified(watching, inbox)
    drop(inbox, "link/a", "last")
    assert await watching.next_run() == ["last"]


async def test_a_missing_folder_is_an_error_until_it_exists(watch, tmp_path):
    watching = watch(tmp_path / "later")
    assert "later does not exist" in await watching.next_error()
    await until_notified(watching, tmp_path / "later")
    assert await watching.next_error() is None


@pytest.mark.parametrize("pattern", ["*", "**"])
async def test_a_restored_folder_fires_nothing_again_and_is_heard(watch, inbox, tmp_path, pattern):
    watching = watch(inbox, pattern)
    await until_notified(watching, inbox)
    shutil.copytree(inbox, tmp_path / "backup")
    shutil.rmtree(inbox)
    shutil.copytree(tmp_path / "backup", inbox)
    for name in ("fourth", "fifth", "sixth"):
        drop(inbox, name)
        assert await watching.next_run() == [name]


async def test_a_folder_that_goes_and_comes_back_fires_only_what_is_new(watch, inbox, tmp_path):
    watching = watch(inbox)
    await until_notified(watching, inbox)
    assert await watching.next_error() is None
    inbox.rename(tmp_path / "unmounted")
    assert "does not exist" in await watching.next_error()
    drop(tmp_path / "unmounted", "new")
    (tmp_path / "unmounted").rename(inbox)
    assert await watching.next_run() == ["new"]
    assert await watching.next_error() is None


async def test_an_unreadable_sub_folder_is_an_error_that_loses_nothing(watch, inbox, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions would not stop root
        if path == str(inbox / "locked"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    drop(inbox, "locked/a", "open/b")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        watching = watch(inbox, "**")
        assert await watching.next_run() == ["open/b"]
        assert "locked: Permission denied" in await watching.next_error()
    (inbox / "locked").chmod(0o755)
    assert await watching.next_run() == ["locked/a"]


async def test_rescans_find_files_when_notifications_cannot_be_had(watch, inbox, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(watchfiles, "watch", refuse)
    watching = watch(inbox)
    assert await watching.next_error() is None
    drop(inbox, "a")
    assert await watching.next_run() == ["a"]


async def test_hung_mounts_show_as_errors_and_hold_up_nothing(watch, inbox, tmp_path, monkeypatch):
    def scan(self, known, real=folder.Folder.scan):
        if "hung" in self.prefix.split("/"):
            mount_answers.wait()
        return real(self, known)

    mount_answers = threading.Event()
    monkeypatch.setattr(folder.Folder, "scan", scan)
    drop(tmp_path, "hung/a")
    with monkeypatch.context() as patch:
        patch.setattr(blocking_calls, "SLOW_SECONDS", 0.1)
        stuck = [watch(tmp_path / "hung") for _ in range(50)]  # more than any default pool holds
        for each in stuck:
            assert "does not answer" in await each.next_error()

    assert await asyncio.to_thread(sum, [1, 2]) == 3
    await until_notified(watch(inbox), inbox)
    for each in stuck[1:]:
        await each.stop()
    mount_answers.set()
    assert await stuck[0].next_run() == ["a"]


@linux_only
async def test_a_hundred_triggers_are_all_notified_through_one_instance(watch, tmp_path):
    folders = [tmp_path / str(number) for number in range(100)]
    for each in folders:
        each.mkdir()
    await asyncio.gather(*(until_notified(watch(each), each) for each in folders))
    with os.scandir("/proc/self/fd") as descriptors:
        kinds = [os.path.realpath(each) for each in descriptors]
    assert 1 <= sum("inotify" in os.path.basename(kind) for kind in kinds) <= 2
