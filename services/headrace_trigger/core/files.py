"""Which of the files that a watcher reports are new: each version of a file fires once."""

import msgspec
from msgspec import Struct

from headrace_events.catalog import Definition
from headrace_events.messages.routing import FilesSettled, SettledFile
from headrace_events.payloads import Payload
from headrace_events.processor.step import Step, Table
from headrace_events.work import file_event
from headrace_model.triggers import Files
from headrace_trigger.core.joining import Joiner


class Version(Struct, frozen=True, array_like=True):
    size: int
    modified_ns: int
    revision: str = ""  # decides nothing here: it saves the watcher from reading the file again
    digest: str | None = None

    def differs_from(self, other: "Version") -> bool:
        if (self.size, self.modified_ns) != (other.size, other.modified_ns):
            return True
        return bool(self.digest and other.digest and self.digest != other.digest)


# Never forgotten on deletion: a folder that is unmounted looks just like one that was emptied.
VERSIONS = Table("file", Version)  # workflow/path
# The first parts of a report that is too large for one message. Their files count as unseen,
# so if the last part never comes, the next watcher reports them again.
PARTS = Table("file-parts", tuple[Payload, ...])  # workflow/source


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
    events = [
        file_event(definition.name, file.path, file.size, file.modified_ns, step.now)
        for file in latest.values()
        if _record_as_new(step, definition.name, file)
    ]
    joiner = Joiner(step, definition)
    for start in range(0, len(events), source.max_files):
        joiner.offer(settled.source, events[start : start + source.max_files])


def _record_as_new(step: Step, workflow: str, file: SettledFile) -> bool:
    key = f"{workflow}/{file.path}"
    before = step.get(VERSIONS, key)
    version = Version(file.size, file.modified_ns, file.revision, file.digest)
    if version != before:
        step.put(VERSIONS, key, version)
    return before is None or version.differs_from(before)
