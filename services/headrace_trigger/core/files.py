"""Which of the files that a watcher reports are new: each version of a file fires once."""

from headrace_events.catalog import Definition
from headrace_events.messages.routing import FilesSettled
from headrace_events.processor.step import Step, Table
from headrace_events.work import file_event
from headrace_model.triggers import Files
from headrace_trigger.core.joining import Joiner

# Never forgotten on deletion: a folder that is unmounted looks just like one that was emptied.
VERSIONS = Table("file", tuple[int, int])  # workflow/path -> size, modified


def on_settled(step: Step, definition: Definition, source: Files, settled: FilesSettled) -> None:
    events = []
    for file in settled.files:
        key, version = f"{definition.name}/{file.path}", (file.size, file.modified_ns)
        if step.get(VERSIONS, key) != version:
            step.put(VERSIONS, key, version)
            events.append(file_event(definition.name, file.path, *version, step.now))
    joiner = Joiner(step, definition)
    for start in range(0, len(events), source.max_files):
        joiner.offer(settled.source, events[start : start + source.max_files])
