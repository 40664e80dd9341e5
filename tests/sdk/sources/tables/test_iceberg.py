import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import fsspec
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from headrace_model.errors import HeadraceError
from tests.sdk.sources.tables.writers import ROW, Delta, sqlite


def snapshots(after, to, rolled_back=False, recreated=False):
    return {
        "format": "iceberg",
        "from_snapshot_id": after,
        "to_snapshot_id": to,
        "rolled_back": rolled_back,
        "recreated": recreated,
    }


@pytest.fixture
def rest_catalog(iceberg):
    """The URL of a server that answers as the REST protocol says, for the one table."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/v1/config"):
                self.answer(200, {"defaults": {}, "overrides": {}})
            elif ("sales", "orders") in iceberg.catalog.list_tables("sales"):
                assert self.path == "/v1/namespaces/sales/tables/orders"
                self.answer(200, {"metadata": json.loads(iceberg.metadata_file.read_text())})
            else:
                self.answer(404, {"error": {"message": "No", "type": "NoSuchTable", "code": 404}})

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(params=["folder", "catalog", "rest"])
def watch(request, iceberg, deploy):
    if request.param == "folder":
        return lambda: deploy(iceberg.path)
    if request.param == "rest":
        url = request.getfixturevalue("rest_catalog")
        return lambda: deploy(url, identifier=iceberg.identifier)
    return lambda: deploy(f"sqlite:///{iceberg.catalog_file}", identifier=iceberg.identifier)


@pytest.fixture
def first(iceberg):
    iceberg.create()
    return iceberg.append()


@pytest.fixture
def watched(iceberg, first, deploy):
    trigger = deploy(iceberg.path)
    assert trigger.poll() is None
    return trigger


def test_each_snapshot_since_the_deploy_is_covered_once(iceberg, first, watch):
    trigger = watch()
    iceberg.append()
    third = iceberg.append()
    assert trigger.poll() == snapshots(first, third)
    assert trigger.poll() is None
    iceberg.table.delete()
    assert trigger.poll() == snapshots(third, iceberg.table.current_snapshot().snapshot_id)


def test_a_table_made_after_the_deploy_fires_with_its_first_rows(iceberg, watch):
    trigger = watch()
    with pytest.raises(HeadraceError, match=r"no (Delta or Iceberg )?table"):
        trigger.poll()
    iceberg.create()
    assert trigger.poll() is None
    first = iceberg.append()
    assert trigger.poll() == snapshots(None, first)


def test_a_table_recreated_over_its_old_files_is_covered_from_its_start(iceberg, first, watch):
    iceberg.append()
    trigger = watch()
    assert trigger.poll() is None
    iceberg.catalog.drop_table(iceberg.identifier)
    iceberg.create()
    anew = iceberg.append()
    assert trigger.poll() == snapshots(None, anew, recreated=True)


def test_upkeep_does_not_fire_and_leaves_no_gap(iceberg, first, watched):
    iceberg.compact()
    assert watched.poll() is None
    iceberg.expire(first)
    iceberg.append(ROW.slice(0, 0))
    assert watched.poll() is None
    latest = iceberg.append()
    assert watched.poll() == snapshots(first, latest)


def test_a_commit_fires_unless_its_summary_shows_that_it_is_empty(iceberg, first, watched):
    zeros = {"total-records": "0", "total-data-files": "0"}  # from iceberg-rust 0.6 and 0.7
    seen = first
    for operation, counts, fires in [
        ("append", zeros, True),
        ("append", zeros, True),
        ("append", {}, True),
        ("append", {"total-records": "5"}, True),
        ("append", {"total-records": "5"}, False),
        ("overwrite", {"total-records": "5"}, True),
        ("delete", {"total-records": "5"}, True),
        ("overwrite", {"total-records": "5", "changed-partition-count": "0"}, False),
        ("append", {"total-records": "5", "added-records": "5"}, True),
    ]:
        latest = iceberg.commit(operation, counts)
        assert watched.poll() == (snapshots(seen, latest) if fires else None), (operation, counts)
        seen = latest if fires else seen


def test_a_total_of_zero_does_not_hide_rows_that_expired_unseen(iceberg, deploy):
    iceberg.create()
    trigger = deploy(iceberg.path)
    assert trigger.poll() is None
    unseen = iceberg.append()
    compacted = iceberg.commit("replace", {"added-data-files": "1", "total-records": "0"})
    iceberg.expire(unseen)
    assert trigger.poll() == snapshots(None, compacted)


@pytest.mark.parametrize("type", ["variant", "geometry(srid:4326)", "timestamp_ns"])
def test_the_types_of_columns_do_not_matter(iceberg, first, watch, type):
    def add_column(metadata):
        column = {"id": 2, "name": "extra", "required": False, "type": type}
        metadata["schemas"][0]["fields"].append(column)
        metadata |= {"format-version": 3, "last-column-id": 2, "next-row-id": 2}

    trigger = watch()
    second = iceberg.append()
    iceberg.edit_metadata(add_column)
    assert trigger.poll() == snapshots(first, second)


def test_the_oldest_format_needs_no_uuid_and_writes_no_snapshot_as_minus_one(iceberg, watch):
    def as_version_one(metadata):
        del metadata["table-uuid"]
        (schema,) = metadata["schemas"]
        metadata |= {"format-version": 1, "schema": schema, "current-snapshot-id": -1}

    iceberg.create()
    iceberg.edit_metadata(as_version_one)
    trigger = watch()
    assert [trigger.poll(), trigger.poll()] == [None, None]


def test_a_compaction_that_lost_a_race_does_not_hide_the_append_that_won(iceberg, first, watched):
    before = iceberg.metadata_file
    won = iceberg.append()
    sqlite(iceberg.catalog_file, f"update iceberg_tables set metadata_location = '{before}'")
    iceberg.compact()  # leaves a later file with the same number
    assert watched.poll() == snapshots(first, won)


def test_compaction_does_not_fire_though_its_parent_has_expired(iceberg, first, watched):
    iceberg.compact()
    iceberg.expire(first)
    assert watched.poll() is None


def test_a_change_that_expired_unseen_behind_a_compaction_fires(iceberg, first, watched):
    unseen = iceberg.append()
    compacted = iceberg.compact()
    iceberg.expire(first, unseen)
    assert watched.poll() == snapshots(first, compacted)


def test_a_rollback_fires_and_says_so(iceberg, first, watched):
    second = iceberg.append()
    assert watched.poll() == snapshots(first, second)
    iceberg.roll_back_to(first)
    assert watched.poll() == snapshots(second, first, rolled_back=True)
    third = iceberg.append()
    assert watched.poll() == snapshots(first, third)


def test_a_rollback_is_noticed_under_later_commits(iceberg, first, watched):
    second = iceberg.append()
    assert watched.poll() == snapshots(first, second)
    iceberg.roll_back_to(first)
    third = iceberg.append()
    iceberg.expire(second)
    assert watched.poll() == snapshots(second, third, rolled_back=True)


def test_a_rollback_between_the_deploy_and_the_first_look_fires(iceberg, first, deploy):
    second = iceberg.append()
    trigger = deploy(iceberg.path)
    iceberg.roll_back_to(first)
    assert trigger.poll() == snapshots(second, first, rolled_back=True)


def test_a_commit_to_another_branch_does_not_fire(iceberg, first, watched):
    iceberg.table.manage_snapshots().create_branch(first, "audit").commit()
    iceberg.table.append(ROW, branch="audit")
    assert watched.poll() is None


def test_metadata_still_being_written_is_passed_over(iceberg, first, watched):
    second = iceberg.append()
    (iceberg.path / "metadata" / "00009-half.metadata.json").write_text('{"format-ver')
    assert watched.poll() == snapshots(first, second)


def test_a_folder_may_change_its_format(iceberg, watched):
    shutil.rmtree(iceberg.path)
    Delta(iceberg.path).append()
    expected = {"format": "delta", "from_version": 0, "to_version": 0, "recreated": True}
    assert watched.poll() == expected


def test_a_secret_chooses_among_catalogs_in_one_database(iceberg, first, deploy, monkeypatch):
    with SqlCatalog("other", uri=f"sqlite:///{iceberg.catalog_file}") as other:
        other.create_namespace("sales")
        other.register_table(iceberg.identifier, iceberg.table.metadata_location)
    with pytest.raises(HeadraceError, match="catalogs lake, other each have"):
        deploy(iceberg.catalog_file, identifier=iceberg.identifier).poll()
    monkeypatch.setenv("HEADRACE_SECRET_LAKE", '{"name": "lake"}')
    trigger = deploy(iceberg.catalog_file, identifier=iceberg.identifier, secret="lake")
    second = iceberg.append()
    assert trigger.poll() == snapshots(first, second)


def test_a_catalog_in_postgres(iceberg, first, postgres, deploy, monkeypatch):
    uri = postgres.url.replace("postgresql:", "postgresql+psycopg:")
    monkeypatch.setenv("HEADRACE_SECRET_LAKE", json.dumps({"uri": postgres.url}))
    with SqlCatalog("lake", uri=uri) as catalog:
        catalog.create_namespace("sales")
        table = catalog.register_table(iceberg.identifier, iceberg.table.metadata_location)
        trigger = deploy(identifier=iceberg.identifier, secret="lake")
        assert trigger.poll() is None
        table.append(ROW)
    assert trigger.poll() == snapshots(first, table.current_snapshot().snapshot_id)


def test_a_folder_behind_a_url(iceberg, first, deploy, namespace):
    def upload():
        for file in sorted((iceberg.path / "metadata").glob("*.json")):
            fsspec.filesystem("memory").put_file(file, f"/{namespace}/metadata/{file.name}")

    upload()
    trigger = deploy(f"memory://{namespace}")
    assert trigger.poll() is None
    second = iceberg.append()
    upload()
    assert trigger.poll() == snapshots(first, second)


def test_a_missing_catalog_is_not_created(deploy, tmp_path):
    with pytest.raises(HeadraceError, match="no SQLite database"):
        deploy(tmp_path / "typo.db", identifier="sales.orders").poll()
    assert not (tmp_path / "typo.db").exists()


def test_only_a_catalog_needs_the_extra(iceberg, first, deploy, monkeypatch):
    for module in ("pyiceberg.catalog", "pyiceberg.table.metadata"):
        monkeypatch.setitem(sys.modules, module, None)
    assert deploy(iceberg.path).poll() is None
    with pytest.raises(HeadraceError, match=r'pip install "\.\[iceberg\]"'):
        deploy(iceberg.catalog_file, identifier=iceberg.identifier).poll()
