"""Which of the files that a watcher reports are new: each version of a file fires once.

Versions are remembered by workflow, not by trigger, so an edited pattern fires nothing again and
`a | b` takes a file once. But in `a & b` both must fire, so the first to report a version lists
the other in `owed_to`.
"""

from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.payloads import Payload
from headrace_events.messages.trigger_inbox import FilesSettled, SettledFile
from headrace_events.messages.work import file_event
from headrace_events.processor.step import Step, Table
from headrace_model.formula import Formula
from headrace_model.triggers import Files, NewFiles, Source
from headrace_trigger.core.pending_events import PendingEvents


class Version(Struct, frozen=True, array_like=True):
    size: int
    modified_ns: int
    revision: str = ""  # only for the watcher, which then need not read the file again
    digest: str | None = None
    owed_to: tuple[str, ...] = ()  # sources that may still fire for it
    missing_since: datetime | None = None

    def differs_from(self, other: "Version") -> bool:
        if (self.size, self.modified_ns) != (other.size, other.modified_ns):
            return True
        # A stored digest may cover only the file's ends. A full digest starts with that one.
        return bool(self.digest and other.digest and not self.digest.startswith(other.digest))


# Not forgotten on deletion: a folder that is unmounted looks just like one that was emptied.
VERSIONS = Table("file", Version)  # workflow/path
# With `retention`, it is forgotten once its file has been missing since before both of these. A
# later arrival shows that the folder was there.
HORIZON = Table("horizon", datetime)
LAST_ARRIVALS = Table("last-arrival", datetime)  # workflow/source
# The first parts of a report that is too large for one message. Their files count as unseen,
# so if the last part never comes, the next watcher reports them again.
PARTS = Table("file-parts", tuple[Payload, ...])  # workflow/source

# A suffix of the source in a report whose files are remembered but do not fire: they were there
# before the deploy, or overwrote others. With no files, it says that the baseline is complete.
REMEMBER_ONLY = " (only noted)"


class Arrivals(Struct, frozen=True):
    """A NewFiles trigger has this row once its baseline is complete."""

    fired_at: datetime | None = None


ARRIVALS = Table("arrivals", Arrivals)  # workflow/source


class FilesListed(Struct, frozen=True):
    """What a watcher's whole listing showed of some remembered files. It is never on the bus."""

    workflow: str
    source: str
    is_present: dict[str, bool]  # by path


def on_listed(step: Step, listed: FilesListed) -> None:
    limits = step.get(HORIZON, ""), step.get(LAST_ARRIVALS, f"{listed.workflow}/{listed.source}")
    for path, is_present in listed.is_present.items():
        if (version := step.get(VERSIONS, key := f"{listed.workflow}/{path}")) is None:
            continue
        if is_present or version.missing_since is None:
            step.put(
                VERSIONS, key, replace(version, missing_since=None if is_present else step.now)
            )
        elif is_forgettable(version, *limits):
            step.delete(VERSIONS, key)


def is_forgettable(version: Version, horizon: datetime | None, arrival: datetime | None) -> bool:
    since = version.missing_since
    return bool(since and horizon and arrival and since < min(horizon, arrival))


def on_remember_only(step: Step, workflow: str, source: NewFiles, report: FilesSettled) -> None:
    for file in report.files:
        _record_version(step, workflow, source, set(), file)
    if not report.files and not step.get(ARRIVALS, f"{workflow}/{source}"):
        step.put(ARRIVALS, f"{workflow}/{source}", Arrivals())


def on_settled(step: Step, definition: Definition, source: Files, settled: FilesSettled) -> None:
    key = f"{definition.name}/{settled.source}"
    parts = step.get(PARTS, key) or ()
    if settled.continues:
        step.put(PARTS, key, (*parts, step.pack(msgspec.json.encode(settled.files), 0)))
        return
    if parts:
        step.delete(PARTS, key)
    earlier = [msgspec.json.decode(json, type=list[SettledFile]) for json in step.unpack_all(parts)]
    latest = {file.path: file for part in (*earlier, settled.files) for file in part}
    joined = set(_joined_with(definition.trigger.on or Formula("any"), source))
    events = [
        file_event(definition.name, file.path, file.size, file.modified_ns, step.now)
        for file in latest.values()
        if _record_version(step, definition.name, source, joined, file)
    ]
    if step.get(HORIZON, "") is not None and events:
        step.put(LAST_ARRIVALS, key, step.now)
    if events and isinstance(source, NewFiles):
        step.put(ARRIVALS, key, Arrivals(step.now))
    pending = PendingEvents(step, definition)
    for start in range(0, len(events), source.max_files):
        pending.offer(settled.source, events[start : start + source.max_files])


def _record_version(
    step: Step, workflow: str, source: Files, joined: set[Files], file: SettledFile
) -> bool:
    """Record that the source has seen this version, and say whether it fires."""
    key = f"{workflow}/{file.path}"
    before = step.get(VERSIONS, key)
    version = Version(file.size, file.modified_ns, file.revision, file.digest)
    also_watching = {str(each) for each in joined if file.path.startswith(each.folder)}
    if before is None or version.differs_from(before):
        fires, owed_to = True, also_watching
    elif str(source) in before.owed_to:
        # If no other trigger watches the file now, a deploy has removed the `&`.
        fires, owed_to = bool(also_watching), also_watching.intersection(before.owed_to)
    else:
        fires, owed_to = False, set(before.owed_to)
    version = replace(version, owed_to=tuple(sorted(owed_to)))
    if version != before:
        step.put(VERSIONS, key, version)
    return fires


def _joined_with(formula: Formula[Source], source: Files) -> Iterator[Files]:
    """The other file triggers that an `&` joins to this one."""
    for term in formula.terms:
        if source not in term.leaves():
            continue
        yield from _joined_with(term, source)
        if formula.op == "all":
            beside = (leaf for each in formula.terms if each is not term for leaf in each.leaves())
            yield from (leaf for leaf in beside if isinstance(leaf, Files) and leaf != source)
