"""What a task was given. No status holds that, so it is worked out again from the run's history."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from headrace.values.references import in_brief
from headrace_console.pages.views.formatting import as_json, pretty_json
from headrace_model import bindings
from headrace_model.address import ROOT, Address
from headrace_model.bindings import Binding, Dict, Fact, Indexes, List, Output, Template, Text
from headrace_model.errors import BadValue
from headrace_model.graph import Graph, inputs_of, reads_of
from headrace_model.spec import ChildRun, EventWait, Map, Node, Task


class Given(NamedTuple):
    name: str
    text: str
    source: str = ""
    is_known: bool = True  # if not, the text says why


class Inputs:
    """Of one instance. `output` gives an instance's result or named value, or raises BadValue."""

    def __init__(
        self,
        graph: Graph,
        reader: Address,
        params: Mapping[str, Any],
        output: Callable[[Address, str | None], Any],
    ) -> None:
        self._graph, self._reader, self._params, self._output = graph, reader, params, output

    def listed(self) -> list[Given]:
        """Its item of each map around it, and then its own inputs."""
        found = [Given("item", text, f"of {name}") for name, text in self._items_as_text()]
        for name, binding in _named_inputs(self._graph.nodes[self._reader.node].node):
            source = self._source_of(binding)
            try:
                found.append(Given(name, _as_text(self._value(binding)), source))
            except BadValue as problem:
                found.append(Given(name, str(problem), source, is_known=False))
        return found

    def item_in_brief(self) -> str:
        return ", ".join(" ".join(text.split()) for _, text in self._items_as_text())

    def param(self, name: str) -> Any:
        if name not in self._params:
            raise BadValue(f"The run has no parameter {name!r}.")
        return self._params[name]

    def output(self, node: str, key: str | None) -> Any:
        return self._output(self._graph.seen_from(self._reader, node), key)

    def item(self, node: str, position: int) -> Any:
        return self._items(node)[position]

    def render(self, template: Template) -> str:
        """Only a runner can fill it in, as it may name secrets."""
        return template.text

    def _items_as_text(self) -> Iterator[tuple[str, str]]:
        for node in reversed(list(_maps_around(self._graph, self._reader.node))):
            with suppress(BadValue):
                items = self._items(node.id)
                yield node.name, _as_text(items[0] if len(items) == 1 else items)

    def _items(self, node: str) -> list[Any]:
        info = self._graph.nodes[node]
        body = info.node.body
        assert isinstance(body, Map)
        lists = [
            self._airflow_list(it) if body.is_airflow_map else self._value(it) for it in body.over
        ]
        try:
            return body.items_at(lists, self._reader.indexes[info.depth])
        except (LookupError, TypeError, ZeroDivisionError):
            raise BadValue("The list that it was taken from has changed since.") from None

    def _airflow_list(self, binding: Binding) -> Any:
        """Airflow maps over indexes. Where they are those of one result, its items say more."""
        match binding:
            case Indexes((Output() as source,)):
                items = self._value(source)
                return list(items.items()) if isinstance(items, dict) else items
        raise BadValue("Only the DAG file has the list.")

    def _value(self, binding: Binding) -> Any:
        match binding:
            case List(items):
                return list(map(self._value, items))
            case Dict(entries):
                return {key: self._value(each) for key, each in entries.items()}
            case Text(parts, is_json):
                text = "".join(map(self._part, parts))
                with suppress(msgspec.DecodeError):
                    return msgspec.json.decode(text) if is_json else text
                return text
        return bindings.evaluate(binding, self)

    def _part(self, part: str | Binding | Fact) -> str:
        if isinstance(part, Fact):
            return "{{" + part.name + "}}"
        value = part if isinstance(part, str) else self._value(part)
        return value if isinstance(value, str) else as_json(value)

    def _source_of(self, binding: Binding) -> str:
        match binding:
            case Output(node):
                return f"from {self._graph.label(self._graph.seen_from(self._reader, node))}"
            case bindings.Param(name):
                return f"from the parameter {name}"
        is_template = any(isinstance(each, Template) for each in bindings.walk(binding))
        return "a template, which the runner fills in" if is_template else ""


def instances_read(graph: Graph, reader: Address, *, only_items: bool) -> set[Address]:
    """Those whose outputs `Inputs` may ask for."""
    nodes = [*_maps_around(graph, reader.node), *[graph.nodes[reader.node].node] * (not only_items)]
    reads = reads_of(*(binding for node in nodes for binding in inputs_of(node)))
    return {graph.seen_from(reader, each.node) for each in reads if isinstance(each, Output)}


def _maps_around(graph: Graph, node: str) -> Iterator[Node]:
    owners = (graph.nodes[it.owner].node for it in graph.enclosing(node) if it.owner != ROOT)
    return (each for each in owners if isinstance(each.body, Map))


def _named_inputs(node: Node) -> Iterator[tuple[str, Binding]]:
    match node.body:
        case Task("python", inputs=inputs):
            if isinstance(args := inputs.get("args"), List):
                yield from ((f"argument {n}", each) for n, each in enumerate(args.items, 1))
            if isinstance(kwargs := inputs.get("kwargs"), Dict):
                yield from kwargs.entries.items()
        case Task(inputs=named) | ChildRun(params=named):
            yield from named.items()
        case Map(over, is_airflow_map=False):
            yield from (("list", each) for each in over)
        case EventWait(key=key) if key is not None:
            yield "key", key


def _as_text(value: Any) -> str:
    json = as_json(value)
    brief = in_brief(json)  # which is not JSON if the value is one table
    return pretty_json(brief.encode()) if brief[:1] == json[:1] else brief
