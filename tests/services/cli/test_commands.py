"""The command line and the clients, on good input and bad."""

import asyncio
import json
import shutil
import socket
import subprocess
import sys
import urllib.request

import pytest

from headrace import AsyncClient, DefinitionError, Unreachable
from headrace.client.bus import rpc
from tests.support.kafka import free_ports
from tests.support.site import states

FLOWS = """
    @task
    def greet(name):
        print(f"hello {name}")
        if name == "nobody":
            raise ValueError("who?")
        return name

    @workflow
    def hello(name: str = "world"):
        greet.map([name, "again"]) >> empty("done")

    @workflow(on=Asset("orders"))
    def report():
        task(lambda: context().partition, name="look")()
"""


def test_a_day_with_the_command_line(any_site):
    site = any_site
    port = free_ports(1)
    up = site.up(FLOWS, "--port", port)
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz").status == 200

    good = site.json("start", "hello", "-p", "name=a=b", "--wait")
    bad = site.json("start", "hello", "-p", "name=nobody", "--wait", status=1)
    site.cli("emit", "orders", "--id", "1", "--partition", "2026-03-01", "--data", '{"rows": 2}')
    (report,) = site.ended("report")

    assert good["tasks"]["greet"]["result"] == ["a=b", "again"]
    assert states(bad) == {"greet": "failed", "done": "upstream_failed"}
    assert (report.tasks["look"].result, report.events[0].data) == ("2026-03-01", {"rows": 2})
    runs = site.json("runs")
    assert [run["id"] for run in runs] == [report.id, bad["id"], good["id"]]
    assert "tasks" not in runs[0]
    assert [run["id"] for run in site.json("runs", "hello", "--limit", 1)] == [bad["id"]]
    assert site.json("show", good["id"][:6]) == good
    assert "ValueError: who?" in site.cli("show", bad["id"]).stdout
    assert sorted(site.cli("logs", good["id"]).stdout.splitlines()) == [
        "greet[0] | hello a=b",
        "greet[1] | hello again",
    ]
    assert site.cli("logs", good["id"], "greet[1]", "-f").stdout == "hello again\n"
    watch = site.popen("watch", "report", "--from-start", "--json")
    events = [json.loads(watch.stdout.readline()) for _ in range(3)]
    assert [(each["run_id"], each["state"]) for each in events] == [
        (report.id, state) for state in ("queued", "running", "success")
    ]
    up.terminate()
    assert up.wait() == 0
    assert all(json.loads(line)["event"] for line in up.log.read_text().splitlines())


def test_a_mistake_on_the_command_line_is_one_message_and_starts_nothing(site):
    site.up(FLOWS)
    for arguments, message in [
        (("start", "helo"), "Did you mean 'hello'?"),
        (("start", "hello", "-p", "nme=x"), "Did you mean 'name'?"),
        (("start", "hello", "-p", "name"), "NAME=VALUE"),
        (("start", "hello", "--at", "yesterday"), "is not a time"),
        (("start", "hello", "--file", "absent.csv"), "There is no file"),
        (("emit", "orders", "--data", "{rows: 2}"), "--data must be JSON"),
        (("runs", "--bus", "localhost:9092"), "Write kafka://localhost:9092."),
        (("show", "caf\udce9"), "There is no run"),
        (("show", "nothing"), "There is no run"),
        (("run", site.project), "Say which workflow to run: hello, report."),
        (("deploy", "absent"), "There is no file or folder absent."),
    ]:
        (line,) = site.cli(*arguments, status=2).stderr.splitlines()
        assert message in line
    assert site.json("runs") == []


def test_a_broken_definition_is_one_message_with_its_place_and_changes_nothing(site):
    site.client.deploy(site.define(FLOWS).parent)
    head = "@workflow\ndef broken():\n    "
    for source, message in [
        (head + "a = empty('a')\n    a >> empty('b') >> a", "more.py:5: The tasks form a cycle"),
        (
            head + "empty('a')\n    empty('a')",
            "more.py:5: Two tasks are named 'a' (the first is at",
        ),
        (head + "shell('{{ params.x }}')", "more.py:4: 'shell' reads the parameter 'x'"),
        ("@workflow\ndef hello(): empty()", "more.py:2: Two workflows are named 'hello'"),
        ("\nimport not_there", "more.py:2: ModuleNotFoundError: No module named 'not_there'"),
        ("def oops(:", "more.py:2: SyntaxError"),
        ("sys.exit()", "more.py:2: The file exits when it is imported"),
        ("os._exit(9)", "more.py: Importing it ended the process, with status 9"),
        ("@workflow(on=Cron('0 0 30 2 *'))\ndef b(): empty()", "more.py:2: The schedule"),
    ]:
        site.define(source, "more.py")
        with pytest.raises(DefinitionError) as refusal:
            site.client.deploy(site.project)
        (line,) = str(refusal.value).splitlines()
        assert line.startswith(message)
    assert site.cli("deploy", site.project, status=2).stderr == f"error: {line}\n"
    report = site.json("validate", site.project, status=2)
    assert "can never fire" in report["errors"][0]
    assert report["workflows"]["hello"]["tasks"] == {
        "greet": {"after": []},
        "done": {"after": ["greet"]},
    }
    (site.project / "more.py").unlink()
    assert site.json("deploy", site.project)["unchanged"] == ["hello", "report"]


def test_files_of_any_name_load_and_only_those_that_import_headrace(site):
    site.write("script.py", "raise SystemExit('not a workflow file: from headrace import x')")
    site.write("team/shared.py", "NAME = 'shared'")
    body = "@workflow(name={name!r})\ndef flow(): task(lambda: NAME)()"
    for name in ("email", "my-flow", "v1.2", "team/nested"):
        source = "from team.shared import NAME\n" + body.format(name=name.replace("/", "_"))
        file = site.define(source, f"{name}.py")
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    site.up()
    for name in ("email", "my-flow", "v1.2", "team_nested"):
        assert site.client.start(name, wait=True).tasks["lambda"].result == "shared"


def test_up_redeploys_on_change_and_a_run_keeps_the_code_it_started_with(site):
    source = """
        @workflow(on={trigger})
        def flow():
            task(gate)("first") >> task(lambda: {version}, name="version")()

        @workflow(on={announce})
        def announce(): empty()
    """
    site.up(source.format(version=1, trigger=None, announce=None))
    gate, old = site.gate("first"), site.client.start("flow")
    gate.wait_for_task()
    site.define(source.format(version=2, trigger=None, announce="Every('100ms')"))
    site.ended("announce")
    new = site.client.start("flow")
    gate.open()
    assert site.client.wait(old).tasks["version"].result == 1
    gate.open()
    assert site.client.wait(new).tasks["version"].result == 2


def test_a_deploy_replaces_only_its_own_project(site):
    site.client.deploy(site.define(FLOWS).parent)
    twin = site.folder / "elsewhere" / "project"
    twin.mkdir(parents=True)
    (twin / "flows.py").write_text("from headrace import *\n@workflow\ndef hello(): empty()")
    assert "would replace its workflows" in site.cli("deploy", twin, status=2).stderr
    taken = site.cli("deploy", twin, "--project", "other", status=2).stderr
    assert "'hello' belongs to the project 'project'" in taken
    for _ in range(2):
        moved = site.json("deploy", twin, "--project", "project", "--dry-run")
        assert (moved["changed"], moved["removed"]) == (["hello"], ["report"])


@pytest.mark.parametrize("command", [("emit", "orders"), ("runs",), ("start", "hello")])
def test_only_up_serve_and_deploy_create_an_installation(any_site, command):
    for _ in range(2):
        assert "no Headrace installation" in any_site.cli(*command, status=3).stderr
    assert not (any_site.folder / ".bus").exists()


@pytest.mark.parametrize("listens", [False, True], ids=["refused", "silent"])
def test_an_unreachable_broker_is_exit_3_and_names_the_address(site, listens):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        (line,) = site.cli("runs", "--bus", f"kafka://{address}", status=3).stderr.splitlines()
    assert address in line


def test_a_request_that_no_planner_answers_says_so_and_is_not_lost(site, monkeypatch):
    monkeypatch.setattr(rpc, "ANSWER_SECONDS", 0)
    site.client.deploy(site.define(FLOWS).parent)
    with pytest.raises(Unreachable, match="No planner answered"):
        site.client.start("hello", wait=True)
    site.client.emit("orders", id="while down")
    site.up()
    assert site.ended("hello")[0].state == "success"
    assert site.ended("report")[0].events[0].id == "while down"


async def test_the_async_client_sees_whatever_follows_its_call_of_watch(site):
    site.up(FLOWS)
    async with AsyncClient(site.bus, site.namespace) as client:
        statuses = client.watch("report")
        await client.emit("orders", {"rows": 1})
        seen = []
        async for status in statuses:
            seen.append(status.state)
            if status.state == "success":
                break
        assert seen == ["queued", "running", "success"]
        assert (await client.show(status.run_id)).events[0].data == {"rows": 1}


async def test_closing_a_client_ends_its_watches(site):
    site.client.deploy(site.define(FLOWS).parent)
    async with AsyncClient(site.bus, site.namespace) as client:
        statuses = client.watch()
        reading = asyncio.ensure_future(anext(statuses))
        await client.connect()
    for read in (reading, anext(statuses)):
        with pytest.raises(RuntimeError, match="is closed"):
            await read


@pytest.mark.parametrize(
    "program",
    ["Client().emit('orders')", "asyncio.run(AsyncClient().emit('orders'))"],
)
def test_a_client_that_is_never_closed_lets_its_program_end_quietly(any_site, program):
    any_site.client.deploy(any_site.define(FLOWS).parent)
    setup = f"import asyncio, os; from headrace import *; os.environ.update({any_site.env!r})"
    done = subprocess.run([sys.executable, "-c", f"{setup}; {program}"], capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")


def test_next_prints_times_with_their_offset(site):
    options = ("--timezone", "Europe/Paris", "--after", "2026-03-28", "-n", 2)
    assert site.cli("next", "30 2 * * *", *options).stdout.split() == [
        "2026-03-28T02:30:00+01:00",
        "2026-03-29T03:00:00+02:00",
    ]


def test_services_stop_when_their_bus_is_removed_under_them(site):
    up = site.up(FLOWS)
    shutil.rmtree(site.bus)
    assert up.wait() == 3
    assert "was removed or replaced" in up.log.read_text()


def test_a_damaged_cache_is_made_anew(site):
    site.cli("deploy", site.define(FLOWS).parent)
    (cache,) = (site.folder / ".cache").glob("*/history-*.sqlite")
    cache.write_bytes(b"junk" * 1000)
    assert site.json("runs", "hello") == []


def test_a_run_goes_on_when_nobody_reads_its_output(site):
    site.define("@workflow\ndef flow(): task(print)('first') >> task(mark)('last')")
    trial = site.popen("run", site.project)
    trial.stdout.close()
    assert (trial.wait(), site.marks(), trial.log.read_text()) == (0, ["last"], "")
