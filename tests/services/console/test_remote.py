import socket
import sqlite3
import sys
from contextlib import closing

import httpx
import pytest

from headrace import AsyncClient, Client, DefinitionError, UsageError
from headrace_console import service
from headrace_console.service import Console
from headrace_events import topics
from headrace_events.config.loading import load_settings
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from tests.support.kafka import free_ports
from tests.support.probes import eventually
from tests.support.site import ready

FLOW = "@workflow\ndef flow():\n    shell('echo token=${HEADRACE_TOKEN:-none}', name='say')\n"


def test_commands_give_the_same_output_and_statuses_through_a_console(console):
    site = console.site
    env = {
        "HEADRACE_BUS": "",
        "HEADRACE_URL": console.url,
        "HEADRACE_TOKEN": console.tokens["shop"],
    }

    run = site.json("start", "ingest", "-p", "region=bad", "--wait", status=1, env=env)
    assert run == site.json("show", run["id"])
    assert "loading <b>bad</b>\u2028on one line\n" in site.cli("logs", run["id"], env=env).stdout
    site.cli("repair", run["id"], "-p", "region=us", "--wait", env=env)
    assert "Did you mean 'ingest'" in site.cli("start", "ingst", status=2, env=env).stderr
    viewer = env | {"HEADRACE_TOKEN": console.tokens["viewer"]}
    assert "role operator" in site.cli("pause", "ingest", status=2, env=viewer).stderr
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        site.cli("runs", "--url", f"http://127.0.0.1:{silent.getsockname()[1]}", status=3, env=env)


def test_every_verb_works_through_a_console(console):
    local = console.site.client
    with Client(url=console.link) as client:
        file = console.site.write("../arrived.csv", "a")
        counted = client.start("count_files", at="2026-01-05", files=[file], wait=True)
        assert (counted.tasks["count"].result, counted) == (1, local.show(counted.id))
        assert client.runs_between("count_files", "2026-01-05", "2026-01-05") == [counted.id]
        assert counted.id in client.succeeded_with("count_files", "count", [counted.version])
        assert client.runs(date="2026-01-05", states=["success"]) == local.runs(date="2026-01-05")
        assert client.wait(client.rerun(counted.id, "count")).repairs == 1
        assert client.why(counted.id) == local.why(counted.id)
        plan = client.backfill("count_files", "2026-01-04", "2026-01-05")
        assert (plan.passed_over, client.wait(plan.runs[0]).partition) == (1, "2026-01-04")

        statuses = client.watch("release", tasks=True)
        approved, marked = client.start("release"), client.start("release")
        waiting = (each.run_id for each in statuses if each.state == "waiting")
        next(run for run in waiting if run == approved)
        assert client.approve(approved, comment="fine") == "sign_off"
        assert next(waiting) == marked
        assert client.wait(client.mark(marked, "sign_off", "skipped")).state == "success"

        client.pause("payroll")
        client.emit("salaries", {"month": 1}, id="held")
        assert eventually(lambda: client.pending("payroll"))[0].data == {"month": 1}
        assert client.discard("payroll", []) == 0
        client.emit("regions", partition="eu")
        assert [(it.partition, it.state) for it in client.partitions("regions")] == [
            ("eu", "present")
        ]
        assert client.discard("payroll", asset="bonuses") == 0
        assert client.discard("payroll") == 1
        client.resume("payroll")
        client.set_variable("cut.off", {"hour": 6})
        assert client.variables() == local.variables() == {"cut.off": {"hour": 6}}
        client.delete_variable("cut.off")
        assert client.prune("90d", dry_run=True).runs == 0
        assert client.dead_letters() == client.runs(limit=0) == []
        assert all(client.status().services.values())
        assert client.runners()[0].id == client.queues().runners[0].id
        for bad in (
            lambda: client.replay("absent"),
            lambda: client.show(".."),
            lambda: client.start("ingest", {"region": float("nan")}),
            lambda: client.why("\udcff"),
        ):
            with pytest.raises(UsageError):
                bad()


def test_a_token_for_a_console_on_this_machine_goes_to_no_proxy(console, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        with console.client("viewer") as client:
            assert client.runs("payroll", limit=1)[0].workflow == "payroll"


@pytest.mark.parametrize(
    ("host", "at_a_terminal", "asked", "has_link"),
    [
        ("127.0.0.1", False, None, True),
        ("localhost", False, None, True),
        ("::1", False, None, True),
        ("0.0.0.0", False, None, False),
        ("console.example", False, None, False),
        ("0.0.0.0", True, None, True),
        ("0.0.0.0", False, True, True),
        ("127.0.0.1", True, False, False),
    ],
)
def test_a_link_that_works_from_other_machines_goes_to_no_log_unasked(
    monkeypatch, host, at_a_terminal, asked, has_link
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: at_a_terminal)
    monkeypatch.setattr(service, "listen", lambda *_: socket.create_server(("127.0.0.1", 0)))
    with Console.listening(host, 0, has_link=asked) as console:
        assert ("?token=" in console.link) == has_link


def test_a_console_behind_a_proxy_logs_no_link_unasked(site):
    (console,) = site.serve("console", env={"HEADRACE_CONSOLE_HOSTS": "ops.example"})
    assert "token" not in console.link


async def test_a_failed_deploy_is_kept_for_the_pages_until_the_next_good_one(console):
    folder = console.site.folder / "hr"

    async def load_error():
        _, history = await local.connect()
        await history.catch_up(topics.ACTIONS)
        return history.load_error("hr")

    async with AsyncClient(url=console.link) as client, AsyncClient(console.site.bus) as local:
        (broken := folder / "broken.py").write_text("import headrace\n1 / 0\n")
        with pytest.raises(DefinitionError, match=r"broken\.py:2"):
            await client.deploy(folder)
        broken.unlink()
        assert "ZeroDivisionError" in await load_error()
        assert (await client.deploy(folder)).unchanged == ["payroll", "payroll_audit"]
        assert await load_error() is None


def test_up_records_a_save_that_it_cannot_deploy(console):
    def latest():
        return console.site.client.audit("shop", limit=1)[0]

    broken = console.site.write("broken.py", "import headrace\n1 / 0\n")
    eventually(lambda: latest().verb == "failed deploy")
    assert "broken.py:2" in latest().detail
    broken.unlink()
    eventually(lambda: latest().verb == "deploy")


def test_on_kafka_a_watch_outlasts_its_console(kafka_site):
    site, port = kafka_site, free_ports(1)
    first = ready(site.popen("serve", "console", "--port", port, "--no-link"))
    token = site.client.create_token("ci", "admin").token
    env = {"HEADRACE_URL": first.url, "HEADRACE_TOKEN": token}
    assert (first.token, httpx.get(f"{first.url}healthz").status_code) == ("", 200)
    site.cli("deploy", site.define(FLOW).parent, env=env)

    with Client(url=first.url, token=token) as client:
        statuses = client.watch()
        first.terminate()
        assert first.wait() == 0
        run = site.client.start("flow")
        site.up(None, "--port", port, env=env)

        assert [next(statuses).state for _ in range(3)] == ["queued", "running", "success"]
        assert [line.text for line in client.logs(run, follow=True)] == ["token=none"]
    assert "Traceback" not in first.log.read_text()


async def test_an_installation_from_before_tokens_works_and_gains_their_topic(site):
    async with connect(Settings(bus=site.bus), create=True):
        pass
    with closing(sqlite3.connect(f"{site.bus}/bus.sqlite", isolation_level=None)) as stored:
        assert stored.execute("DELETE FROM partitions WHERE topic LIKE '%.tokens'").rowcount == 1

    async with AsyncClient(site.bus) as client:
        assert await client.tokens() == await client.runs() == []
        await client.create_token("ci")
        assert [each.name for each in await client.tokens()] == ["ci"]


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr("headrace_console.service.USUAL_PORT", port)
        with Console.listening("127.0.0.1", None) as console:
            assert httpx.URL(console.link).port != port
        with (
            pytest.raises(UsageError, match="Pass another --port"),
            Console.listening("127.0.0.1", port),
        ):
            pass


def test_a_bus_and_a_url_override_each_other(monkeypatch):
    monkeypatch.setenv("HEADRACE_URL", "http://127.0.0.1:1/?token=hr_secret")
    assert load_settings().url
    assert "hr_secret" not in repr(load_settings())
    assert load_settings(bus="folder").url is None
    with pytest.raises(UsageError, match="not both"):
        load_settings(bus="folder", url="http://127.0.0.1:1")


def test_run_and_an_unvisited_up_load_no_web_framework(site):
    site.define(FLOW)
    listing = {"PYTHONPROFILEIMPORTTIME": "1"}
    for imports in (
        site.cli("run", site.project, env=listing).stderr,
        site.up(env=listing).log.read_text(),
    ):
        assert "headrace_planner" in imports
        assert not any(name in imports for name in ("fastapi", "uvicorn", "httpx"))


def test_filters_and_bulk_verbs_go_through_the_console(console):
    with console.client("operator") as client:
        run = client.start("payroll", partition="bulk", wait=True)
        filters = {"partition": "bulk", "params": run.params, "project": "hr"}
        assert [each.id for each in client.runs(**filters)] == [run.id]
        assert client.runs(partition="bulk", params={"absent": 1}) == []
        assert client.repair_runs("payroll", states="success", dry_run=True, **filters).count == 1
        assert list(client.repair_runs("payroll", states="success", **filters).refused) == [run.id]
        assert client.cancel_runs("payroll", params={"absent": 1}).count == 0
