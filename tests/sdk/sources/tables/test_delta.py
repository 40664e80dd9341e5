import json
import shutil
import sys
from contextlib import nullcontext

import fsspec
import pytest
from deltalake import DeltaTable
from moto.server import ThreadedMotoServer

from headrace_model.errors import HeadraceError
from tests.sdk.sources.tables.writers import ROW
from tests.support.s3_policy import limited_to_prefix


def versions(first, last, recreated=False):
    return {"format": "delta", "from_version": first, "to_version": last, "recreated": recreated}


@pytest.fixture
def watched(delta, deploy):
    """Versions 0 and 1 are from before the deploy."""
    delta.append(2)
    trigger = deploy(delta.path)
    assert trigger.poll() is None
    return trigger


def test_each_version_is_covered_once(delta, watched):
    delta.append()
    assert watched.poll() == versions(2, 2)
    assert watched.poll() is None
    delta.append(2)
    assert watched.poll() == versions(3, 4)
    delta.table.delete()
    assert watched.poll() == versions(5, 5)


def test_commits_between_the_deploy_and_the_first_look_fire(delta, deploy):
    delta.append(2)
    trigger = deploy(delta.path)
    delta.append(2)
    assert trigger.poll() == versions(2, 3)


def test_a_table_made_after_the_deploy_fires_with_its_first_rows(delta, deploy):
    trigger = deploy(delta.path)
    with pytest.raises(HeadraceError, match="no Delta or Iceberg table"):
        trigger.poll()
    DeltaTable.create(delta.path, ROW.schema)
    assert trigger.poll() is None
    delta.append()
    assert trigger.poll() == versions(0, 1)


def test_upkeep_does_not_fire_and_leaves_no_gap(delta, watched):
    for upkeep in (delta.compact, delta.vacuum, delta.clean_up_log):
        upkeep()
        assert watched.poll() is None
    assert watched.poll() is None
    delta.append()
    assert watched.poll() == versions(2, delta.table.version())


def test_commits_cleaned_up_unseen_fire(delta, watched):
    delta.append(2)
    delta.clean_up_log()
    assert watched.poll() == versions(2, 4)
    delta.append()
    assert watched.poll() == versions(5, 5)


def test_a_log_that_is_only_a_checkpoint_is_followed(delta, deploy):
    delta.append()
    delta.clean_up_log()
    trigger = deploy(delta.path)
    assert trigger.poll() is None
    last = delta.path / "_delta_log" / f"{1:020}.json"
    content = last.read_bytes()
    last.unlink()
    assert trigger.poll() is None
    last.write_bytes(content)
    delta.append()
    assert trigger.poll() == versions(2, 2)


@pytest.mark.parametrize("commits", [1, 2, 3])
def test_a_recreated_table_is_covered_from_its_start(delta, watched, commits):
    shutil.rmtree(delta.path)
    delta.append(commits)
    assert watched.poll() == versions(0, commits - 1, recreated=True)
    delta.append()
    assert watched.poll() == versions(commits, commits)


def test_a_table_half_deleted_is_an_error_and_not_a_change(delta, watched):
    (delta.path / "_delta_log" / f"{1:020}.json").unlink()
    with pytest.raises(HeadraceError, match="ends at version 0"):
        watched.poll()


def test_a_table_that_is_unmounted_and_comes_back_is_the_same_table(delta, watched, tmp_path):
    delta.path.rename(tmp_path / "away")
    with pytest.raises(HeadraceError, match="no Delta or Iceberg table"):
        watched.poll()
    shutil.copytree(tmp_path / "away", delta.path, copy_function=shutil.copy)
    assert watched.poll() is None


def test_a_torn_commit_is_an_error_until_it_is_whole(delta, watched):
    delta.append()
    commit = delta.path / "_delta_log" / f"{2:020}.json"
    content = commit.read_bytes()
    commit.write_bytes(content[:30])
    with pytest.raises(HeadraceError, match="not a whole Delta commit"):
        watched.poll()
    commit.write_bytes(content)
    assert watched.poll() == versions(2, 2)


@pytest.mark.parametrize(
    "actions",
    [
        [{"commitInfo": {"timestamp": "2026-03-01T06:00:00Z"}}, {"add": {"dataChange": True}}],
        [{"commitInfo": {"timestamp": 1772344800000.5}}, {"remove": {"dataChange": True}}],
        [{"add": {"path": "a.parquet"}}],
        [{"add": {"path": "a.parquet", "dataChange": None}}],
    ],
)
def test_a_commit_fires_whatever_its_optional_fields_hold(delta, watched, actions):
    (delta.path / "_delta_log" / f"{2:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert watched.poll() == versions(2, 2)


def test_only_a_url_needs_the_extra(delta, deploy, monkeypatch):
    delta.append()
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert deploy(delta.path).poll() is None
    with pytest.raises(HeadraceError, match=r'pip install "\.\[delta\]"'):
        deploy("memory://orders").poll()


@pytest.fixture
def server():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def bucket(server, monkeypatch):
    _, port = server.get_host_and_port()
    options = {"key": "test-key", "secret": "test-key", "endpoint_url": f"http://127.0.0.1:{port}"}
    monkeypatch.setenv("HEADRACE_SECRET_LAKE", json.dumps(options))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    store = fsspec.filesystem("s3", **options)
    store.mkdir("lake")
    yield store
    store.rm("lake", recursive=True)


@pytest.mark.parametrize("is_limited", [False, True])
def test_a_table_in_an_object_store(delta, deploy, server, bucket, is_limited):
    def upload():
        for commit in (delta.path / "_delta_log").glob("*.json"):
            bucket.pipe_file(f"lake/orders/_delta_log/{commit.name}", commit.read_bytes())

    with limited_to_prefix(server, "orders/") if is_limited else nullcontext():
        delta.append(2)
        trigger = deploy("s3://lake/orders", secret="lake")
        with pytest.raises(HeadraceError, match="no Delta or Iceberg table"):
            trigger.poll()
        upload()
        assert trigger.poll() is None
        delta.append()
        upload()
        assert trigger.poll() == versions(2, 2)
