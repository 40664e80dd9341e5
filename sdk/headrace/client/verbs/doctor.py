"""Finding where the bus is not what it was, and taking a way out."""

import asyncio
from contextlib import AbstractAsyncContextManager

from msgspec import Struct

from headrace.client.audit import action
from headrace.client.verb_decorator import VerbGroup, verb
from headrace_events import topics
from headrace_events.installation.installation import Installation, connect
from headrace_events.installation.layout import describe_mismatch, mismatched, with_later_topics
from headrace_events.processor import ways_out
from headrace_events.processor.examination import Examination, Subject, examine_with_care
from headrace_model.errors import UsageError, listed

_CREATE = "create"


class WayOut(Struct):
    name: str
    effect: str


class Finding(Struct):
    topic: str
    problem: str
    stops_work: bool = True
    ways: list[WayOut] = []
    service: str | None = None
    partition: int | None = None  # of the topic


class DoctorVerbs(VerbGroup):
    @verb("GET", "/doctor", role="admin", all_projects=True, operation="examine_bus")
    async def doctor(self) -> list[Finding]:
        """Where the bus and the services' positions disagree, and the ways out of each."""
        async with self._connect_anyway() as installation:
            await installation.bus.check_storage(quickly=False)
            return (await _findings(installation))[0]

    @verb("POST", "/doctor", role="admin", all_projects=True)
    async def repair_bus(
        self,
        way: str,
        *,
        topic: str | None = None,
        service: str | None = None,
        partition: int | None = None,
    ) -> list[Finding]:
        """Take this way out of every finding that offers it, or of some. Gives those findings."""
        async with self._connect_anyway() as installation:
            findings, examinations = await _findings(installation)
            if findings and topic not in (None, *(each.topic for each in findings)):
                names = listed(sorted({each.topic for each in findings}))
                raise UsageError(f"No finding is about the topic {topic!r}. Choose from: {names}.")
            matching = [
                each
                for each in findings
                if topic in (None, each.topic)
                and service in (None, each.service)
                and partition in (None, each.partition)
            ]
            chosen = [each for each in matching if any(it.name == way for it in each.ways)]
            if not chosen:
                offered = sorted({it.name for each in matching for it in each.ways})
                choices = f"Choose from: {listed(offered)}." if offered else "None has a way out."
                raise UsageError(f"No finding offers {way!r}. {choices}")
            for each in chosen:
                await _repair(installation, examinations, each, way)
            return chosen

    def _connect_anyway(self) -> AbstractAsyncContextManager[Installation]:
        return connect(self._bus.settings, even_if_broken=True)


async def _findings(installation: Installation) -> tuple[list[Finding], list[Examination]]:
    bus, count = installation.bus, installation.partition_count
    layout = await installation.refresh_layout(topics.ALL)
    if broken := mismatched(with_later_topics(layout), count):
        create = WayOut(_CREATE, "Make it again, empty. What it held is lost.")
        return [
            Finding(
                each.name,
                describe_mismatch(each, layout, count, bus.address),
                ways=[] if each.name in layout else [create],
            )
            for each in broken
        ], []
    examinations = await asyncio.gather(
        *(examine_with_care(installation, each) for each in Subject.all_of(installation))
    )
    findings = []
    for examination in examinations:
        service = examination.subject.service
        for each in examination.disagreements:
            stops = each in examination.obstacles
            found = await ways_out.ways_out(installation, examination, each) if stops else []
            ways, (topic, number) = [WayOut(it.name, it.effect) for it in found], each.partition
            findings.append(Finding(topic, each.describe(service), stops, ways, service, number))
    return findings, examinations


async def _repair(
    installation: Installation, examinations: list[Examination], finding: Finding, way: str
) -> None:
    audit = action("doctor", finding.topic, None, f"{way}: {finding.problem}")
    if way == _CREATE:
        await installation.bus.create([topics.BY_NAME[finding.topic]], installation.partition_count)
        if topics.ACTIONS.name in await installation.bus.layout():
            await installation.publish(audit)
    for examination in examinations:
        for each in examination.obstacles:
            is_here = each.partition == (finding.topic, finding.partition)
            if is_here and examination.subject.service == finding.service:
                await ways_out.take(installation, examination, each, way, audit)
