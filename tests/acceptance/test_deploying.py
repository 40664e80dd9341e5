"""A deploy removes nothing by accident, and ignores no setting in silence."""

import asyncio
import io
import zipfile
from contextlib import asynccontextmanager

import pytest
from structlog.testing import capture_logs

from headrace import AsyncClient
from headrace.history.local_copy import History
from headrace_console.service import Console
from headrace_events.config.loading import load_settings
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.system.aio import cancel_and_wait
from headrace_model.errors import UsageError
from headrace_server.redeploy import Redeployer


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def define(site, *names, file="flows.py"):
    site.define("".join(f"@workflow\ndef {name}(): empty()\n" for name in names), file)
    return site.project


@asynccontextmanager
async def opened(site):
    async with (
        connect(Settings(bus=site.bus), create=True) as installation,
        History.open(installation) as history,
    ):
        yield installation, history


@pytest.fixture(params=["bus", "console"])
async def client(request, site):
    if request.param == "bus":
        async with AsyncClient(site.bus) as client:
            yield client
        return
    async with opened(site) as connection:
        with Console.listening("127.0.0.1", 0) as console:
            serving = asyncio.create_task(console.serve(*connection, probe=None, provider=None))
            async with AsyncClient(url=console.link) as client:
                yield client
            await cancel_and_wait(serving)


async def shipped(installation, history, workflow):
    await AsyncClient.over(installation, history).parameters(workflow)
    bundle = await installation.blobs.get(history.workflow(workflow).definition.release.bundle)
    with zipfile.ZipFile(io.BytesIO(bundle)) as zipped:
        return b"".join(map(zipped.read, zipped.namelist())).decode("latin-1")


async def test_another_repository_at_the_same_path_removes_nothing(site, client):
    await client.deploy(define(site, "billing", "invoices"))
    for dry_run in (True, False):
        with pytest.raises(
            UsageError, match=r"billing, invoices.*headrace\.toml.*--project project"
        ):
            await client.deploy(define(site, "crawl"), dry_run=dry_run)
    assert (await client.deploy(define(site, "billing"))).removed == ["invoices"]
    assert (await client.deploy(define(site, "bills"), project="project")).removed == ["billing"]
    assert (await client.deploy(define(site), allow_empty=True)).removed == ["bills"]


async def test_one_file_of_a_named_project_does_not_remove_the_rest(site):
    site.write("headrace.toml", 'project = "sales"')
    define(site, "report", file="report.py")
    async with AsyncClient(site.bus) as client:
        await client.deploy(define(site, "ingest"))
        with pytest.raises(UsageError, match=r"only a part.*would remove ingest"):
            await client.deploy(site.project / "report.py")


@pytest.mark.parametrize("bus", [".headrace", "kafka://127.0.0.1:1"])
async def test_up_follows_a_rename_but_takes_over_no_project_on_a_shared_bus(site, bus):
    async def deploy(deployer, name):
        define(site, name)
        await deployer.deploy(await deployer.load(), *connection)
        return list(connection[1].deployed())

    # Of the bus, only the setting is looked at: it deploys through the connection it is given.
    first, second = (Redeployer(site.project, lambda: Settings(bus=bus)) for _ in range(2))
    async with opened(site) as connection:
        await deploy(first, "draft")
        assert await deploy(first, "renamed") == ["renamed"]
        if "://" in bus:
            with pytest.raises(UsageError, match="--project project"):
                await deploy(second, "other")
        else:
            assert await deploy(second, "other") == ["other"]


async def test_a_deploy_ships_the_files_variables_but_no_password(site, client, monkeypatch):
    monkeypatch.setenv("HEADRACE_VAR_MINE", "of-this-machine")
    monkeypatch.setenv("HEADRACE_SECRET_API", "s3cr3t-value")
    settings = """
        target = "prod"
        secrets_dir = "../secrets"
        variables = { place = "dev.db", db = "postgres://me:hunter2@db/x", key = "s3cr3t-value" }
        targets.prod.variables = { Place = "%s" }
    """
    site.write("headrace.toml", settings % "prod.db")
    warnings = " ".join((await client.deploy(define(site, "flow"))).warnings)
    for name in ("'db'", "'key'", "secrets_dir"):
        assert name in warnings
    async with opened(site) as connection:
        everything = await shipped(*connection, "flow")
    assert "prod.db" in everything
    for text in ("dev.db", "hunter2", "s3cr3t-value", "of-this-machine"):
        assert text not in everything + warnings
    assert (await client.deploy(site.project)).unchanged == ["flow"]
    site.write("headrace.toml", settings % "other.db")
    assert (await client.deploy(site.project)).changed == ["flow"]


async def test_up_follows_a_change_of_variables_and_names_what_needs_a_restart(site):
    site.write("headrace.toml", "variables = { n = 1 }")
    deployer = Redeployer(define(site, "flow"), lambda: load_settings(site.project))
    async with opened(site) as (installation, history):
        await deployer.deploy(await deployer.load(), installation, history)
        site.write("headrace.toml", "slots = 99\nvariables = { n = 2 }")
        with capture_logs() as logs:
            await deployer.deploy(await deployer.load(), installation, history)
        assert installation.settings.variables == {"n": 2}
    assert [each["settings"] for each in logs if "restart" in each["event"]] == [["slots"]]


@pytest.mark.parametrize(
    ("settings", "file"),
    [
        ('secrets_dir = "private"', "private/db"),
        ('kafka_key_file = "client.pem"', "client.pem"),
        ('token = "hr_abc"', "headrace.toml"),
    ],
)
async def test_credentials_are_not_shipped(site, settings, file):
    site.write(file, "hunter2")
    site.write("headrace.toml", f'include = ["*"]\n{settings}')
    async with AsyncClient(site.bus) as client:
        with pytest.raises(UsageError, match=f"{file} holds.*headraceignore"):
            await client.deploy(define(site, "flow"))


async def test_a_connected_client_does_not_ignore_the_bus_beside_the_code(site, tmp_path):
    site.write("headrace.toml", 'bus = "../first"')
    async with AsyncClient() as client:
        await client.deploy(define(site, "flow"))
        site.write("headrace.toml", 'bus = "../second"')
        with pytest.raises(UsageError, match=r"second.*this client.*first"):
            await client.deploy(site.project)


async def test_a_token_with_no_url_creates_no_installation_here(site, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_URL", "")
    monkeypatch.setenv("HEADRACE_TOKEN", "hr_abc")
    async with AsyncClient() as client:
        with pytest.raises(UsageError, match="HEADRACE_URL"):
            await client.deploy(define(site, "flow"))
    assert not (tmp_path / ".headrace").exists()


async def test_a_deploy_says_that_partitions_cannot_change(site):
    site.write("headrace.toml", "partitions = 3")
    async with opened(site), AsyncClient(site.bus) as client:
        (warning,) = (await client.deploy(define(site, "flow"))).warnings
    assert "partitions is 3" in warning


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("serve", "planner", "--queue", "gpu", "--bus", "nowhere://"), "--queue is for"),
        (("runs", "--tag", "a", "--tag", "b"), "--tag is given twice"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(site, arguments, message):
    assert message in site.cli(*arguments, status=2).stderr


async def test_a_client_warns_of_a_mistyped_variable(site, monkeypatch):
    monkeypatch.setenv("HEADRACE_NAMESPCE", "staging")
    async with opened(site), AsyncClient(site.bus) as client:
        with pytest.warns(UserWarning, match="Did you mean HEADRACE_NAMESPACE"):
            await client.runs()


def test_a_task_reads_the_deployed_variables_unless_others_override_them(site):
    site.write(
        "headrace.toml",
        """
        variables = { place = "dev.db", stored = "deployed", own = "deployed" }
        targets.prod.variables = { place = "prod.db" }
        """,
    )
    site.define("""
        @workflow
        def flow():
            shell("echo {{ var.place }} {{ var.stored }} {{ var.own }}", name="say")
    """)
    site.cli("deploy", site.project, "--target", "prod")
    site.client.set_variable("stored", "stored")
    site.serve("planner", "dispatcher", "runner", env={"HEADRACE_VAR_OWN": "own"})
    assert site.client.start("flow", wait=True).tasks["say"].result == "prod.db stored own"
