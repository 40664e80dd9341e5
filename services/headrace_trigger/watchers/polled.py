"""Polls one plug-in's source, and has each batch's events and cursor committed together."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from typing import Any

import msgspec

from headrace_events.config.secret_store import environment_for_user_code
from headrace_model import limits
from headrace_model.durations import describe_duration
from headrace_model.errors import HeadraceError
from headrace_model.triggers import Plugin
from headrace_trigger.watchers.batches import Batch, Question
from headrace_trigger.watchers.context import Link
from headrace_trigger.watchers.cursors import advance, cursor_of

# Batches are numbered, so that a late report is dropped even if a cursor comes round again.
_Position = tuple[int, Any]


async def watch_plugin(source: Plugin, link: Link) -> None:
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
        while True:
            stored = cursor_of(link)
            number, cursor = msgspec.json.decode(
                stored.position if stored else "[0,null]", type=_Position
            )
            batch = await _poll(process, source, link, cursor)
            if batch.cursor != cursor:
                position = msgspec.json.encode((number + 1, batch.cursor)).decode()
                await advance(link, stored, position, batch.events)
            await link.looked()
            await asyncio.sleep(0 if batch.has_more else source.poll.total_seconds())
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def _poll(process: Process, source: Plugin, link: Link, cursor: Any) -> Batch:
    assert process.stdin
    assert process.stdout
    secret = source.secret and link.secrets.get(source.secret)
    seconds = source.timeout.total_seconds()
    question = Question(source.kind, source.config, cursor, link.since, secret, seconds)
    process.stdin.write(msgspec.json.encode(question) + b"\n")
    try:
        async with asyncio.timeout(seconds):
            line = await process.stdout.readline()
    except TimeoutError:
        limit = describe_duration(source.timeout)
        raise HeadraceError(f"The source did not answer within {limit}, and was stopped.") from None
    if not line.endswith(b"\n"):
        raise HeadraceError("The source's process ended in the middle of a poll.")
    batch = msgspec.json.decode(line, type=Batch)
    if batch.error:
        raise HeadraceError(batch.error)
    if batch.cursor != cursor and link.secrets.masker().finds(line.decode()):
        raise HeadraceError(
            "An event or a cursor holds a secret, which would be stored on the bus. Leave it out."
        )
    return batch
