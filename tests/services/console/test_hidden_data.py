"""What a token must not learn, though it may see the workflow."""

from tests.support.probes import eventually

OLD = """
    from headrace import *

    @workflow(on=Asset("a") & Asset("b"))
    def ledger(note: str = "the old secret"):
        shell("echo the old secret; false", name="post")
"""
NEW = """
    from headrace import *

    @workflow(on=Asset("a") & Asset("b"))
    def ledger():
        empty("post")
"""
OTHER = NEW.replace("ledger", "journal")


def test_a_workflows_past_does_not_go_with_its_name_to_another_project(console):
    def deploy(project, source):
        file = console.site.write(f"../{project}/flows.py", source)
        admin.deploy(file.parent.resolve(), project=project)

    with console.client("admin") as admin:
        token = admin.create_token("heir", "operator", project="heir").token
        deploy("forebear", OLD)
        old = admin.start("ledger", wait=True)
        admin.emit("a", {"note": "the old secret"})
        eventually(lambda: admin.pending("ledger"))
        deploy("forebear", OTHER)
        deploy("heir", NEW)
        assert admin.show(old.id).state == "failed"

    with console.client(token) as heir:
        own = heir.start("ledger", wait=True)
        assert [run.id for run in heir.runs()] == [own.id]
        assert [each.subject for each in heir.audit()] == [own.id, "heir"]
        assert next(heir.watch("ledger", from_start=True, tasks=True)).run_id == own.id
        assert "the old secret" not in str(heir.pending("ledger"))
    for path in (
        f"/workflows/ledger/source?version={old.version}",
        *(f"/runs/{old.id}{part}" for part in ("", "/log.txt")),
        *(f"/api/runs/{old.id}{part}" for part in ("", "/logs")),
    ):
        assert console.ask("GET", path, token).status_code == 404, path
    repair = console.ask("POST", f"/api/runs/{old.id}/repair", token, json={"original_code": True})
    assert repair.status_code == 404
    tabs = (f"/workflows/ledger{tab}" for tab in ("", "/grid", "/runs", "/source"))
    for path in ("/", "/runs", "/audit", *tabs):
        page = console.ask("GET", path, token).text
        assert own.id in page or own.version in page, path
        assert old.id not in page, path
        assert old.version not in page, path
    assert '/runs?state=failed"><b>0<' in console.ask("GET", "/", token).text


def test_only_an_admin_reads_the_files_of_a_bundle_that_are_not_code(console):
    files = {
        "flows.py": NEW.replace("ledger", "mailing"),
        "headrace.toml": 'include = ["*.csv"]\n',
        "select.sql": "SELECT address",
        "people.csv": "a private address",
    }
    for name, text in files.items():
        folder = console.site.write(f"../mail/{name}", text).parent.resolve()
    with console.client("admin") as admin:
        admin.deploy(folder)

    def source(file, token):
        return console.ask("GET", f"/workflows/mailing/source?file={file}", token).text

    assert "a private address" in source("people.csv", "admin")
    assert "a private address" not in source("people.csv", "operator")
    code = source("select.sql", "viewer")
    assert "SELECT" in code
    assert "people.csv" not in code
    assert "Only an admin sees what is not code: 1 file." in code
