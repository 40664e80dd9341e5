"""Loads a project's DAG files, in the loading subprocess."""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from airflow.sdk.exceptions import AirflowException

from headrace.airflow import cosmos_cache, request_routing
from headrace.airflow.errors import Unsupported
from headrace.airflow.load import cosmos, dag_factory, source_checks
from headrace.airflow.load.dag_files import DAGS, PLUGINS, DagFiles
from headrace.airflow.load.dag_spec import SpecBuilder
from headrace.airflow.load.importing import (
    SourceLocations,
    as_airflow_s_folders,
    import_dags,
    set_up_imports,
)
from headrace.airflow.load.task_policy import weight_rule_of
from headrace.airflow.request_routing import NOT_FOUND, Response, variable_response
from headrace.execution.importing import forget_modules
from headrace.execution.kind_registry import SHIPS
from headrace.execution.project_files import is_project_file, project_modules
from headrace_model.errors import DefinitionError, UsageError
from headrace_model.spec import Task, Workflow

_CUSTOM_WEIGHT = "The weight_rule of {!r} is custom, so only its own weight counts."


class DagLoader:
    """It also handles the requests that a file makes of Airflow while it is imported."""

    def __init__(self, root: Path, files: DagFiles, variables: Mapping[str, Any]) -> None:
        self.warnings: list[str] = []
        self.broken_yaml: dict[str, DefinitionError] = {}  # by file. The others' DAGs still load
        self._locations = SourceLocations(root)
        self._files = files
        self._cosmos_cache: dict[str, str] = {}
        self._variables = dict(variables)
        self._seen: dict[int, Any] = {}
        self._checked: set[str] = set()
        self._file = Path()
        if root.name == DAGS and any((root.parent / PLUGINS).rglob("*.py")):
            self.warnings.append(
                f"../{PLUGINS} is outside the project, so it does not reach the runners. If the "
                f"DAGs need it, give the folder that holds both: {root.parent}"
            )

    def dags_in(self, file: Path, *, afresh: bool = False) -> list[Any]:
        """The file's DAGs, without those that an earlier file gave."""
        self._file, root = file, self._locations.root
        folder = "/".join(self._files.folder_of[file].parts)
        if self._locations.dags_folder not in ("", folder):  # both may have a `utils`
            forget_modules(project_modules(root))
        if folder != self._locations.dags_folder:
            self._locations = SourceLocations(root, folder)
        with request_routing.handled_by(self.handle), as_airflow_s_folders(root, folder):
            if test := self._files.settings.own_test:
                set_up_imports(root, folder)
                if not resolve_name(test)(file_path=str(root / file), zip_file=None):
                    return []
            with dag_factory.collecting_failures() as failures:
                made = import_dags(self._locations, file, afresh=afresh)
        for path, error in failures.items():
            problem = f"dag-factory cannot load it: {type(error).__name__}: {error}"
            name = os.path.relpath(path, root)
            self.broken_yaml[name] = DefinitionError(" ".join(problem.split()), name)
        dags = [dag for dag in made if id(dag) not in self._seen]
        self._seen |= {id(dag): dag for dag in dags}
        return dags

    def spec_of(self, dag: Any) -> Workflow:
        where = self._locations.where
        try:
            with request_routing.handled_by(self.handle):
                spec = SpecBuilder(dag, self._locations).workflow()
        except Unsupported as error:
            raise DefinitionError(str(error), where(error.subject)) from None
        except (AirflowException, ValueError) as error:  # Airflow's own checks
            raise DefinitionError(f"{type(error).__name__}: {error}", where(dag)) from None
        if files := cosmos.dbt_files(dag, self._locations.root):
            _ship(spec, files)
        for task in dag.tasks:
            if weight_rule_of(task) not in ("downstream", "upstream", "absolute"):
                message = _CUSTOM_WEIGHT.format(task.task_id)
                self.warnings.append(str(DefinitionError(message, where(task))))
        return spec

    def problems_in_sources(self) -> Iterator[DefinitionError]:
        """In the project's files that have been imported so far."""
        root = self._locations.root
        files = {
            getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]
        }
        for name in sorted(filter(None, files - self._checked)):
            problems = []
            if name.endswith(".py") and is_project_file(name, root):
                problems = list(source_checks.problems_in(root, Path(name).relative_to(root)))
            if not problems:  # or else they are the next importer's too
                self._checked.add(name)
            yield from problems

    def handle(self, request: Any) -> Response | None:
        if cosmos_cache.is_for_cache(request):
            return cosmos_cache.answer(request, self._cosmos_cache)
        match request.type:
            case "PutVariable":  # a runner's import stores it
                self._variables[request.key.lower()] = request.value
                return None
            case "DeleteVariable":
                self._variables.pop(request.key.lower(), None)
                return Response("OKResponse", {"ok": True})
            case "GetVariable" if request.key.lower() in self._variables:
                return variable_response(request.key, self._variables[request.key.lower()])
            case "GetVariable":
                self.warnings.append(
                    f"{self._file}: The variable {request.key!r} is read as the file is imported, "
                    "and is not set where it is deployed from. If the graph or schedule depends "
                    f"on it, set AIRFLOW_VAR_{request.key.upper()} there."
                )
                return NOT_FOUND
            case "GetConnection":
                return NOT_FOUND
            case "MaskSecret":
                return None
        raise UsageError(f"Airflow's {request.type} works only in a task. Move the call into one.")


def _ship(spec: Workflow, files: list[str]) -> None:
    """One task names them, as a bundle is for all of them."""
    tasks = (node.body for node in spec.root.all_nodes() if isinstance(node.body, Task))
    if task := next((each for each in tasks if each.kind == "airflow"), None):
        task.config[SHIPS] = [*task.config.get(SHIPS, ()), *files]
