"""A real broker loses the last records of a user's topic, as in a power cut."""

import asyncio
import logging
import os

import pytest

from headrace import Topic, empty, workflow
from tests.faults.chaos.brokers import Brokers
from tests.support.topic_site import TopicSite
from tests.support.user_topics import KafkaTopic


@pytest.mark.long
@pytest.mark.timeout(900)
async def test_a_lost_tail_is_reported_and_no_newer_record_is_missed(
    needs_kafka, tmp_path, namespace, caplog
):
    caplog.set_level(logging.CRITICAL, "aiokafka")
    (tmp_path / "project").mkdir()
    with Brokers(tmp_path / "kafka", count=1) as broker:
        topic = KafkaTopic(broker, "orders").create()

        def send(numbers):
            topic.send(*(b"%d" % number for number in numbers))

        def cut_to(size):
            with broker.killed(0):
                os.truncate(segment, size)
            broker.wait_until_whole()

        @workflow(
            on=Topic("orders", servers=broker.servers).batch(5, wait="1h"), max_concurrent_runs=9
        )
        def flow():
            empty()

        async with TopicSite.open(tmp_path / "project", str(tmp_path / "bus"), namespace) as site:
            await site.deploy(flow)
            send(range(5))
            (segment,) = broker.folder.rglob("orders-0/*.log")
            size = segment.stat().st_size
            send(range(5, 15))
            async with site.serving():
                await site.data(15, "running")
                await asyncio.to_thread(cut_to, size)
                await site.alerts("records_lost")
                await asyncio.to_thread(send, range(15, 20))
                await site.data(20, "running")

            cut_to(size)
            send(range(20, 40))  # past the position, so that the offsets look right
            async with site.serving():
                assert await site.data(40, "running") == [*range(40)]
                assert len(await site.alerts("records_lost", 2)) == 2
