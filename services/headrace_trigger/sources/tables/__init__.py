"""Watching tables for changes to their data."""

from headrace_model.triggers import Table
from headrace_trigger.sources.link import Link


async def watch_table(source: Table, link: Link) -> None:
    raise NotImplementedError
