"""Audits an installation's statuses from their start, on either bus."""

from headrace_events import topics
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from tests.faults.chaos.workload import Audit


async def audit_of(site, accepted):
    audit = Audit()
    async with connect(Settings(bus=site.bus, namespace=site.namespace)) as installation:
        public = installation.partitions(topics.RUN_STATUS)
        public += installation.partitions(topics.TASK_STATUS)
        async with installation.bus.read(dict.fromkeys(public, 0)) as reader:
            while (batch := await reader.read(0.1)) or audit.outstanding(accepted):
                for delivery in batch:
                    audit.take(delivery.value)
    return audit
