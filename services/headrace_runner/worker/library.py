"""Finds a node's function again, by loading the bundle's file and building its workflow."""

from pathlib import Path

from headrace.authoring.builder import Code
from headrace.authoring.steps import qualified_name
from headrace.authoring.workflows import DEFINED
from headrace.loaders.python import IMPORTS, import_workflows
from headrace_model.errors import UsageError
from headrace_model.spec import Task


class Library:
    """One worker only ever loads one bundle."""

    def __init__(self) -> None:
        self._code: dict[str, dict[str, Code]] = {}
        self._imported: set[str] = set()

    def find(self, code_dir: Path, workflow: str, node: str, task: Task) -> Code:
        file = task.config["file"]
        if file not in self._imported:
            with IMPORTS.recording(file):
                import_workflows(code_dir, Path(file))
            self._imported.add(file)
        IMPORTS.restore_environment(file)
        if workflow not in self._code:
            for function in DEFINED:
                if function.name == workflow:
                    self._code[workflow] = function.build(str(code_dir), file).code
        code = self._code.get(workflow, {}).get(node)
        if code is None or qualified_name(code.function) != task.config["function"]:
            raise UsageError(
                f"Loading {file} on the runner did not give the graph that was deployed: "
                f"{workflow!r} has no task {node!r} that calls {task.config['function']}. The "
                "graph must not depend on the time, the machine or files outside the bundle."
            )
        return code
