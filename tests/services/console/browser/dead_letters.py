"""Makes dead letters, beside a running Playwright."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from headrace_events import topics
from headrace_events.config.loading import load_settings
from headrace_events.installation.installation import connect
from headrace_events.records import Partition, Record


def publish_junk(site, *values):
    async def publish():
        settings = load_settings(None, bus=site.bus, namespace=site.namespace)
        async with connect(settings) as installation:
            partition = Partition(topics.ASSET_UPDATES.name, 0)
            await installation.bus.publish([Record(partition, None, each) for each in values])

    with ThreadPoolExecutor() as thread:  # this one's event loop is Playwright's
        thread.submit(asyncio.run, publish()).result()
