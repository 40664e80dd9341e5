"""What a workflow's spec shows of the data that it and its tasks read and write."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from headrace_model import triggers
from headrace_model.bindings import Binding, Literal, Template
from headrace_model.spec import EventWait, Loop, Map, Node, Task, Workflow
from headrace_notifier.core.lineage import datasets
from headrace_notifier.core.lineage.datasets import Dataset

_MOST_FILES = 100
_FIRST_BRACES = re.compile(r"\{[{%#]")


class Options(NamedTuple):
    namespace: str
    kafka_servers: str | None  # the installation's
    # The tables that some SQL, which may be a template, reads and writes.
    tables_in: Callable[[str], tuple[Sequence[str], Sequence[str]]]


class Flow(NamedTuple):
    inputs: tuple[Dataset, ...] = ()
    outputs: tuple[Dataset, ...] = ()


class Declared:
    """Of one version of a workflow."""

    def __init__(self, workflow: Workflow | None, options: Options) -> None:
        self._options = options
        self._leaves = workflow.trigger.leaves if workflow else ()
        self.nodes = {node.id: node for node in workflow.root.all_nodes()} if workflow else {}
        self._flows: dict[str, Flow] = {}
        # A map or loop is not reported itself, so its outlets are those of the tasks in it.
        self._outer_outlets: dict[str, tuple[str, ...]] = {}
        for node in self.nodes.values():
            if isinstance(node.body, Map | Loop):
                outlets = (*self._outer_outlets.get(node.id, ()), *node.policy.outlets)
                self._outer_outlets |= {inner.id: outlets for inner in node.body.scope.nodes}

    @property
    def watches_files(self) -> bool:
        return any(isinstance(leaf, triggers.Files) for leaf in self._leaves)

    def inputs_of_run(self, arrived: Sequence[str]) -> tuple[Dataset, ...]:
        """The files that arrived stand in for the folders that are watched."""
        files = _files(arrived)
        leaves = [it for it in self._leaves if not (files and isinstance(it, triggers.Files))]
        return _distinct(*(each for leaf in leaves for each in self._of_source(leaf)), *files)

    def of_task(self, node_id: str, result: str | None, emitted: Sequence[str]) -> Flow:
        """`result` is the JSON that it succeeded with, and `emitted` the assets that it updated."""
        inputs, outputs = self._with_result(node_id, result)
        assets = (datasets.of_asset(name, self._options.namespace) for name in emitted)
        return Flow(inputs, _distinct(*outputs, *assets))

    def _with_result(self, node_id: str, result: str | None) -> Flow:
        if (node := self.nodes.get(node_id)) is None:
            return Flow()
        if (flow := self._flows.get(node_id)) is None:
            flow = self._flows[node_id] = self._of_node(node)
        match node.body:
            case Task("copy") if result:
                return Flow(flow.inputs, _distinct(*flow.outputs, *_files_in(result)))
            case Task("file_sensor") if result:
                return Flow(_files_in(result), flow.outputs)
        return flow

    def _of_node(self, node: Node) -> Flow:
        outlets = (*node.policy.outlets, *self._outer_outlets.get(node.id, ()))
        outputs = [datasets.of_asset(name, self._options.namespace) for name in outlets]
        inputs: list[Dataset] = []
        match node.body:
            case EventWait(sources):
                inputs += (each for source in sources for each in self._of_source(source))
            case Task("copy", _, given):
                inputs += _fixed_location(given.get("source"))
            case Task("sql" | "sql_sensor", {"connection": str(secret)}, given):
                read, written = self._options.tables_in(_text_of(given.get("script")))
                inputs += (datasets.in_connection(secret, table) for table in read)
                outputs += (datasets.in_connection(secret, table) for table in written)
        return Flow(_distinct(*inputs), _distinct(*outputs))

    def _of_source(self, source: triggers.Source) -> Iterator[Dataset]:
        options = self._options
        match source:
            case triggers.Asset(name):
                yield datasets.of_asset(name, options.namespace)
            case triggers.Topic(name, servers=servers):
                yield datasets.of_topic(name, servers or options.kafka_servers, options.namespace)
            case triggers.Files(folder):
                yield datasets.at_location(folder)
            case triggers.Table(str(location), None, None):
                yield datasets.at_location(location)
            case triggers.Table(location, None, str(identifier), secret):
                yield (
                    datasets.in_catalog(location, identifier)
                    if location
                    else Dataset(f"connection://{secret}", identifier)
                )
            case triggers.Table(location, str(query), _, secret):
                for table in options.tables_in(query)[0]:
                    yield (
                        datasets.in_database(location, table)
                        or datasets.in_catalog(location, table)
                        if location
                        else datasets.in_connection(secret or "", table)
                    )


def _text_of(binding: Binding | None) -> str:
    match binding:
        case Template(text) | Literal(str(text)):
            return text
    return ""


def _fixed_location(binding: Binding | None) -> list[Dataset]:
    """Only a runner renders a template, so of one this is the folder before its first value."""
    location = _text_of(binding)
    if isinstance(binding, Template) and (braces := _FIRST_BRACES.search(location)):
        location = location[: braces.start()].rpartition("/")[0]
    return [datasets.at_location(location)] if _is_location(location) else []


def _is_location(text: object) -> bool:
    return isinstance(text, str) and (text.startswith("/") or "://" in text)


def _files_in(result: str) -> tuple[Dataset, ...]:
    found = msgspec.json.decode(result)
    return _files(list(filter(_is_location, found if isinstance(found, list) else [found])))


def _files(locations: Sequence[str]) -> tuple[Dataset, ...]:
    if len(locations) > _MOST_FILES:
        locations = sorted({each.rpartition("/")[0] for each in locations})[:_MOST_FILES]
    return _distinct(*map(datasets.at_location, locations))


def _distinct(*all: Dataset) -> tuple[Dataset, ...]:
    return tuple(dict.fromkeys(all))
