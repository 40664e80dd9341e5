"""A verb is declared once, and both clients, the request and the route follow from that."""

import asyncio
import inspect
import subprocess
import sys

import pytest
from fastapi import APIRouter

from headrace import AsyncClient, Client, UsageError
from headrace.client.verb_decorator import Verb, VerbGroup, verb
from headrace.client.verbs import Verbs
from headrace.client.verbs.arguments import Label
from headrace.history.local_copy import History
from headrace_console import api
from headrace_console.api import routing, verb_routes
from headrace_console.service import Console
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.system.aio import cancel_and_wait
from headrace_model.errors import Forbidden
from tests.support.paths import CHECKOUT

TYPED_PROGRAM = """
from collections.abc import AsyncIterator, Iterator
from typing import assert_type

from headrace import AsyncClient, Client
from headrace.history.documents import RunDocument, RunSummary, Status

def blocking(client: Client) -> None:
    assert_type(client.approve("run", reject=True), str)
    assert_type(client.runs(states=["failed"]), list[RunSummary])
    assert_type(client.show("run"), RunDocument)
    assert_type(client.start("flow"), str)
    assert_type(client.start("flow", wait=True), RunDocument)
    assert_type(client.watch(tasks=True), Iterator[Status])
    client.cancel(1)  # type: ignore[arg-type]
    client.approve("run", rejected=True)  # type: ignore[call-arg]

async def awaiting(client: AsyncClient) -> None:
    assert_type(await client.approve("run", reject=True), str)
    assert_type(await client.runs(states=["failed"]), list[RunSummary])
    assert_type(await client.show("run"), RunDocument)
    assert_type(await client.start("flow"), str)
    assert_type(await client.start("flow", wait=True), RunDocument)
    assert_type(client.watch(tasks=True), AsyncIterator[Status])
    await client.cancel(1)  # type: ignore[arg-type]
    client.cancel("run")  # type: ignore[unused-coroutine]
"""


class GreetingVerbs(VerbGroup):
    @verb("POST", "/greetings/{name}", role="operator")
    async def greet(self, name: str, greeting: Label = "Hello", *, times: int = 1) -> list[str]:
        """Greet someone."""
        await self._bus.connect()
        return [f"{greeting}, {name}, from {self._bus.caller or 'the bus'}"] * times


class AsyncGreeter(AsyncClient, GreetingVerbs):
    pass


class Greeter(Client, GreetingVerbs):
    pass


def test_mypy_infers_the_types_of_both_clients(tmp_path):
    """Strict mypy also reports an `ignore` that was not needed."""
    (program := tmp_path / "program.py").write_text(TYPED_PROGRAM)
    command = [sys.executable, "-m", "mypy", program]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_one_declaration_gives_both_clients_on_both_back_ends_and_a_route(site, monkeypatch):
    router = APIRouter(prefix="/api")
    for module in (api, routing):
        monkeypatch.setattr(module, "router", router)
    monkeypatch.setattr(routing, "_described", [])
    verb_routes.add_routes(GreetingVerbs)

    def greet_blocking(place):
        with Greeter(**place) as client:
            return client.greet("A. N.", "Hi")

    async with (
        connect(Settings(bus=site.bus), create=True) as installation,
        History.open(installation) as history,
    ):
        admin = AsyncClient.over(installation, history)
        operator = (await admin.create_token("ops", "operator")).token
        viewer = (await admin.create_token("guest")).token
        with Console.listening("127.0.0.1", 0, has_link=False) as console:
            serving = asyncio.create_task(
                console.serve(installation, history, probe=None, provider=None)
            )
            remote = {"url": console.link, "token": operator}
            for place, origin in (({"bus": site.bus}, "the bus"), (remote, "ops")):
                async with AsyncGreeter(**place) as client:
                    assert await client.greet("Ada", times=2) == [f"Hello, Ada, from {origin}"] * 2
                greeted = await asyncio.to_thread(greet_blocking, place)
                assert greeted == [f"Hi, A. N., from {origin}"]
            async with AsyncGreeter(**remote) as client:
                with pytest.raises(UsageError, match="not a valid Greet"):
                    await client.greet("Ada", "o" * 10_000)
            async with AsyncGreeter(url=console.link, token=viewer) as client:
                with pytest.raises(Forbidden, match="role operator"):
                    await client.greet("Ada")
            await cancel_and_wait(serving)

    document = routing.describe()
    operation = document["paths"]["/api/greetings/{name}"]["post"]
    assert operation["description"] == "Greet someone.\n\nRole: operator."
    assert list(document["components"]["schemas"]["Greet"]["properties"]) == ["greeting", "times"]


def test_a_verb_looks_like_an_ordinary_method():
    assert inspect.iscoroutinefunction(AsyncClient.cancel)
    assert not inspect.iscoroutinefunction(Client.cancel)
    assert list(inspect.signature(Client.cancel).parameters) == ["self", "run"]
    assert Client.cancel.__doc__.startswith("Stop a run")


def test_no_subject_hides_the_verb_of_another():
    members = (each for group in Verbs.__mro__ for each in vars(group).items())
    names = [name for name, member in members if isinstance(member, Verb)]
    assert len(names) == len(set(names)) > 30
