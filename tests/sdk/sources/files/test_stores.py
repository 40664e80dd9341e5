"""Folders at URLs, on a local S3-compatible server and a local SFTP server."""

import json
import os
import secrets
import sys

import pytest

from headrace.sources.files import settling
from tests.support.file_watching import drop
from tests.support.s3_policy import limited_to_prefix

POLLED = {"poll": "100ms", "secret": "store"}


@pytest.fixture
def s3(s3_server, monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET_STORE", json.dumps(s3_server.options))
    return s3_server


@pytest.fixture
def bucket(s3):
    name = f"bucket-{secrets.token_hex(4)}"
    s3.client.create_bucket(Bucket=name)
    return name


async def test_objects_fire_once_for_each_version(watch, s3, bucket):
    for key in ("in/", "in/a", "in/é [1]?#", "in/b.part", "in/sub/c", "inner/d"):
        s3.put(bucket, key)
    watching = watch(f"s3://{bucket}/in", **POLLED)
    assert await watching.next_run() == ["a", "é [1]?#"]
    s3.put(bucket, "in/a", "2")
    assert await watching.next_run() == ["a"]

    await watching.stop()
    watching.messages.clear()
    s3.put(bucket, "in/new")
    assert await watching.start().next_run() == ["new"]
    assert [len(message.files) for message in watching.messages] == [1]


@pytest.mark.parametrize("pattern", ["**", "*/*"])
async def test_an_empty_prefix_is_no_error_and_markers_count(watch, s3, bucket, pattern):
    watching = watch(f"s3://{bucket}/in", pattern, marker="_SUCCESS", **POLLED)
    assert await watching.next_error() is None
    for key in ("in/1/", "in/1/a", "in/2/", "in/2/b", "in/2/_SUCCESS"):
        s3.put(bucket, key)
    assert await watching.next_run() == ["2/b"]
    s3.put(bucket, "in/1/_SUCCESS")
    assert await watching.next_run() == ["1/a"]


@pytest.mark.parametrize("pattern", ["*", "**"])
async def test_an_empty_prefix_is_no_error_under_a_policy_limited_to_it(watch, s3, bucket, pattern):
    with limited_to_prefix(s3._server, "vendor/in/"):
        watching = watch(f"s3://{bucket}/vendor/in", pattern, **POLLED)
        assert await watching.next_error() is None
        s3.put(bucket, "vendor/in/a")
        assert await watching.next_run() == ["a"]
        forbidden = watch(f"s3://{bucket}/vendor/out", pattern, **POLLED)
        assert "Access Denied" in await forbidden.next_error()


async def test_by_default_an_object_settles_soon_as_it_is_never_seen_in_part(
    watch, s3, bucket, monkeypatch
):
    monkeypatch.setattr(settling, "SHORT_SETTLE_SECONDS", 0.05)
    s3.put(bucket, "in/a")
    assert await watch(f"s3://{bucket}/in", settle=None, **POLLED).next_run() == ["a"]


async def test_by_default_an_sftp_file_waits_longer(watch, sftp, inbox, monkeypatch):
    monkeypatch.setattr(settling, "SHORT_SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(settling, "LONG_SETTLE_SECONDS", 1.5)
    drop(inbox, "a")
    default = watch(f"{sftp.url}/inbox", "?", None, **POLLED)
    assert await default.next_error() is None
    drop(inbox, "a.done")
    marked = watch(f"{sftp.url}/inbox", "?", None, marker="{name}.done", **POLLED)
    assert await marked.next_run() == ["a"]
    assert not default.has_run()
    assert await default.next_run() == ["a"]


async def test_an_old_marker_at_a_url_releases_nothing(watch, sftp, inbox, monkeypatch):
    monkeypatch.setattr(settling, "LONG_SETTLE_SECONDS", 0.05)
    drop(inbox, "a.done", "a", "last", "last.done")
    os.utime(inbox / "a.done", (1000, 1000))
    watching = watch(f"{sftp.url}/inbox", marker="{name}.done", **POLLED)
    assert await watching.next_run() == ["last"]
    assert await watching.next_error() is None
    assert "a is newer than its marker" in await watching.next_error()
    (inbox / "a.done").touch()
    assert await watching.next_run() == ["a"]
    assert await watching.next_error() is None


@pytest.mark.parametrize(("pattern", "prefix"), [("*", ""), ("**", ""), ("**", "in/")])
async def test_a_missing_bucket_is_an_error_until_it_exists(watch, s3, pattern, prefix):
    name = f"later-{secrets.token_hex(4)}"
    watching = watch(f"s3://{name}/{prefix}", pattern, **POLLED)
    assert "does not exist" in await watching.next_error()
    s3.client.create_bucket(Bucket=name)
    s3.put(name, f"{prefix}a")
    assert await watching.next_run() == ["a"]
    assert watching.errors[-1] is None


async def test_sftp_files_fire_through_a_dropped_connection(watch, sftp, inbox):
    drop(inbox, "a b.csv", "day/é.csv", "c.csv.filepart")
    (inbox / "link.csv").symlink_to("a b.csv")
    watching = watch(f"{sftp.url}/inbox", "**/*.csv", **POLLED)
    assert await watching.next_run() == ["a b.csv", "day/é.csv", "link.csv"]
    sftp.drop_connections()
    (inbox / "c.csv.filepart").rename(inbox / "c.csv")
    assert await watching.next_run() == ["c.csv"]
    assert watching.errors == [None]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a disk that takes any bytes as a name")
async def test_an_sftp_name_that_is_not_utf8_is_an_error_that_blocks_nothing(watch, sftp, inbox):
    good = sorted(map(str, range(40)))  # more than one reply holds
    drop(inbox, os.fsdecode(b"caf\xe9"), *good)
    watching = watch(f"{sftp.url}/inbox", **POLLED)
    assert r"caf\xe9 is not valid UTF-8" in await watching.next_error()
    assert await watching.next_run() == good


async def test_each_fault_of_a_secret_shows_until_it_is_put_right(watch, sftp, inbox, monkeypatch):
    monkeypatch.delenv("HEADRACE_SECRET_STORE")
    watching = watch(f"{sftp.url}/inbox/later", **POLLED)
    assert "Set HEADRACE_SECRET_STORE" in await watching.next_error()
    for secret, complaint in [
        ("a bare password", "must hold a JSON object"),
        (json.dumps(sftp.options | {"password": "wrong"}), "Authentication failed"),
        (json.dumps(sftp.options), "does not exist"),
    ]:
        monkeypatch.setenv("HEADRACE_SECRET_STORE", secret)
        assert complaint in await watching.next_error()
    drop(inbox, "later/a")
    assert await watching.next_run() == ["a"]


async def test_a_missing_extra_says_how_to_install_it(watch, s3, sftp, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    for url, extra in [("s3://bucket", "s3"), (sftp.url, "sftp")]:
        assert f'pip install ".[{extra}]"' in await watch(url, **POLLED).next_error()


def test_a_task_is_given_the_url_of_its_object(site, s3, bucket):
    s3.put(bucket, "in/a.csv")
    site.up(f"""
        @task
        def arrived():
            return context().files

        @workflow(on=FileArrival("s3://{bucket}/in", settle=0, poll="1s", secret="store"))
        def ingest():
            arrived()
    """)
    (run,) = site.ended("ingest")
    assert run.tasks["arrived"].result == [f"s3://{bucket}/in/a.csv"]
