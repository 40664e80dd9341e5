"""Which of the files that a watcher reports are new: each version of a file fires once.

Versions are remembered by workflow, not by trigger, so an edited pattern fires nothing again and
`a | b` takes a file once. But `a & b` needs both: the first to report a version leaves it owed
to the other.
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
    revision: str = ""  # decides nothing here: it saves the watcher from reading the file again
    digest: str | None = None
    owed_to: tuple[str, ...] = ()  # sources that may still fire for it

    def differs_from(self, other: "Version") -> bool:
        if (self.size, self.modified_ns) != (other.size, other.modified_ns):
            return True
        # An earlier digest may be of the file's ends alone, with which a fuller one starts.
        return bool(self.digest and other.digest and not self.digest.startswith(other.digest))


# Never forgotten on deletion: a folder that is unmounted looks just like one that was emptied.
VERSIONS = Table("file", Version)  # workflow/path
# The first parts of a report that is too large for one message. Their files count as unseen,
# so if the last part never comes, the next watcher reports them again.
PARTS = Table("file-parts", tuple[Payload, ...])  # workflow/source

# After a source's name in a report: its files are only to be remembered. They were there before
# the trigger, or have replaced others. An empty such report says that the first look is over.
REMEMBER_ONLY = " (only report)"


class Arrivals(Struct, frozen=True):
    """A trigger on new files has one from the end of its first look."""

    fired_at: datetime | None = None


ARRIVALS = Table("arrivals", Arrivals)  # workflow/source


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
    if events and isinstance(source, NewFiles):
        step.put(ARRIVALS, key, Arrivals(step.now))
    pending = PendingEvents(step, definition)
    for start in range(0, len(events), source.max_files):
        pending.offer(settled.source, events[start : start + source.max_files])


def forget(step: Step, workflow: str, source: str) -> None:
    """Drop a removed trigger's unfinished report, lest it fire if the trigger is put back."""
    step.delete(PARTS, f"{workflow}/{source}")
    step.delete(ARRIVALS, f"{workflow}/{source}")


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
        # With no partner in reach, a deploy has undone the `&` since.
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
