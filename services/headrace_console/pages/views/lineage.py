"""How data flows: from what is watched and from assets, through workflows, to assets."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from headrace_console.pages.views.diagram import Box, Diagram, draw
from headrace_console.pages.views.trigger_status import label_of
from headrace_events.installation.catalog import Definition
from headrace_model.graph import reachable
from headrace_model.triggers import Files, NewFiles, Plugin, Source, Table

_WATCHED = {Files: "file", NewFiles: "file", Table: "table", Plugin: "source"}


@dataclass
class Lineage:
    """A box's id is its kind, a colon and its name."""

    labels: dict[str, str] = field(default_factory=dict)
    watched: dict[str, Source] = field(default_factory=dict)
    before: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    after: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def link(self, source: str, target: str) -> None:
        if source != target and target not in self.after[source]:
            self.after[source].append(target)
            self.before[target].append(source)
        for end in (source, target):
            self.labels.setdefault(end, name_of(end))

    def through(self, id: str) -> set[str]:
        """All that is upstream or downstream of it."""
        return reachable(id, self.before) | reachable(id, self.after)

    def diagram(self, shown: set[str]) -> Diagram:
        ids = [id for id in self.labels if id in shown]
        boxes = [Box(id, self.labels[id], id.partition(":")[0]) for id in ids]
        return draw(boxes, {(a, b): False for a in ids for b in self.after[a] if b in shown})

    def newer_input(self, asset: str, updated_at: Mapping[str, float]) -> str | None:
        """Something that it is made from, and that has changed since it did."""
        inputs = (each for producer in self.before[asset] for each in self.before[producer])
        since = updated_at.get(asset, 0)
        return next((each for each in inputs if updated_at.get(each, 0) > since), None)


def name_of(id: str) -> str:
    return id.partition(":")[2]


def lineage_of(definitions: Mapping[str, Definition]) -> Lineage:
    """Workflows that are not among these are left out, though these may name them."""
    lineage = Lineage()

    def ids_of(relations: Iterable[str]) -> list[str]:
        return [
            f"asset:{name[1:-1]}" if name.startswith("[") else f"workflow:{name}"
            for name in relations
            if name.startswith("[") or name in definitions
        ]

    for name, definition in definitions.items():
        workflow = f"workflow:{name}"
        for source in definition.trigger.leaves:
            if kind := _WATCHED.get(type(source)):
                id = f"{kind}:{str(source).partition(' ')[2]}"
                lineage.labels[id], lineage.watched[id] = label_of(source), source
                lineage.link(id, workflow)
        for cause in ids_of(definition.relations.started_by):
            lineage.link(cause, workflow)
        for effect in ids_of(definition.relations.starts):
            lineage.link(workflow, effect)
    return lineage
