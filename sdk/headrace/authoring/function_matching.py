"""Writes into a spec which function each task runs, and finds that function in a later build."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from headrace.authoring.fingerprints import FUNCTION, Fingerprinter, qualified_name
from headrace.execution.call import Code
from headrace_model.address import ROOT
from headrace_model.errors import UsageError
from headrace_model.graph import callback_id
from headrace_model.names import derive_id
from headrace_model.spec import Task, Workflow


class CodeDiffers(UsageError):
    """Building the workflow here did not give the function that was deployed."""


def tasks_of(spec: Workflow) -> Iterator[tuple[str, Task]]:
    """Each task and callback, with its id."""
    for event, callback in spec.callbacks.items():
        yield callback_id(ROOT, event), callback
    for node in spec.root.all_nodes():
        if isinstance(node.body, Task):
            yield node.id, node.body
        for event, callback in node.callbacks.items():
            yield callback_id(node.id, event), callback


class FunctionIndex:
    """The functions of one build of a workflow. Make it before any of them has run."""

    def __init__(
        self, code: Mapping[str, Code], root: str, deployed_root: str | None = None
    ) -> None:
        self._code = code
        fingerprinter = Fingerprinter(root, deployed_root)
        self._fingerprints = {
            node: fingerprinter.fingerprint(each.function) for node, each in code.items()
        }
        self._root = root if fingerprinter.captures_root else None
        self._nodes_by_key: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for node, each in code.items():
            self._nodes_by_key[
                _key(qualified_name(each.function), self._fingerprints[node])
            ].append(node)
        # A hint tells apart nodes that share a fingerprint. It may differ between machines.
        detailed = Fingerprinter(root, deployed_root, inspects_libraries=True)
        self._hints = {
            node: derive_id(detailed.fingerprint(code[node].function), _retried(code[node]))
            for nodes in self._nodes_by_key.values()
            if len({(id(code[node].function), code[node].retry_on) for node in nodes}) > 1
            for node in nodes
        }

    def write_into(self, spec: Workflow) -> None:
        for node, task in tasks_of(spec):
            if node in self._code:
                task.config["fingerprint"] = self._fingerprints[node]
                extras = {"hint": self._hints.get(node), "root": self._root}
                task.config.update({key: value for key, value in extras.items() if value})

    def find(self, node: str, config: Mapping[str, Any]) -> Code:
        """The function that a deployed task's config describes, whichever node has it now."""
        deployed, hint = config.get("fingerprint"), config.get("hint")
        code = self._code.get(node)
        has_same_name = code and qualified_name(code.function) == config["function"]
        # A spec that 0.1.0 stored has no fingerprint.
        is_same = has_same_name and deployed in (None, self._fingerprints[node])
        if code and is_same and hint in (None, self._hints.get(node)):
            return code
        candidates = self._nodes_by_key.get(_key(config["function"], deployed or {}), [])
        hinted = [each for each in candidates if self._hints.get(each) == hint]
        if found := hinted or ([node] if is_same else candidates if len(candidates) == 1 else []):
            return self._code[found[0]]
        here = self._fingerprints[node] if has_same_name else {}
        raise CodeDiffers(_describe_difference(node, config, here))


def _key(name: str, fingerprint: Mapping[str, str]) -> tuple[str, ...]:
    return name, *(f"{key}={fingerprint[key]}" for key in sorted(fingerprint))


def _retried(code: Code) -> list[str] | None:
    return None if code.retry_on is None else [each.__name__ for each in code.retry_on]


def _describe_difference(node: str, config: Mapping[str, Any], here: Mapping[str, str]) -> str:
    deployed = config.get("fingerprint", {})
    names = sorted(key for key in {*deployed, *here} if deployed.get(key) != here.get(key))
    if FUNCTION in names or not names:
        return (
            f"Loading {config['file']} on the runner did not give the graph that was deployed: "
            f"it has no task {node!r} that calls {config['function']}. The graph must not depend "
            "on the time, the machine or files outside the bundle."
        )
    return (
        f"The task {node!r} captures another value of {', '.join(f'`{n}`' for n in names)} on this "
        f"runner than when {config['file']} was deployed, so it was not run. To use the deploy's "
        "value, pass it as an argument. To use the runner's, compute it inside the task."
    )
