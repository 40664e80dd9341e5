"""Polls a plug-in's source in a process of its own, which can be killed."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import msgspec

from headrace_events.config.secret_store import SecretStore, environment_for_user_code
from headrace_model import limits
from headrace_model.durations import describe_duration
from headrace_model.errors import HeadraceError
from headrace_model.triggers import Polled
from headrace_trigger.watchers.batches import Batch, PollFunction, Request
from headrace_trigger.watchers.context import WatchContext


@asynccontextmanager
async def in_process(source: Polled, context: WatchContext) -> AsyncIterator[PollFunction]:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "headrace_trigger.watchers.plugin_process"),
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        env=environment_for_user_code(),
        start_new_session=True,
        limit=limits.MIB,
    )
    try:
        yield partial(_poll, process, source, context.secrets)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def _poll(process: Process, source: Polled, secrets: SecretStore, request: Request) -> Batch:
    assert process.stdin
    assert process.stdout
    secret, seconds = source.secret and secrets.get(source.secret), source.timeout.total_seconds()
    process.stdin.write(msgspec.json.encode((request, secret, seconds)) + b"\n")
    try:
        async with asyncio.timeout(seconds):
            line = await process.stdout.readline()
    except TimeoutError:
        limit = describe_duration(source.timeout)
        raise HeadraceError(f"The source did not answer within {limit}, and was stopped.") from None
    if not line.endswith(b"\n"):
        raise HeadraceError("The source's process ended in the middle of a poll.")
    batch = msgspec.json.decode(line, type=Batch)
    if not batch.error and batch.cursor != request.cursor and secrets.masker().finds(line.decode()):
        raise HeadraceError(
            "An event or a cursor holds a secret, which would be stored on the bus. Leave it out."
        )
    return batch
