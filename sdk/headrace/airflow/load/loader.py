"""Loads a project's DAG files, in the loading subprocess."""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from airflow.sdk.exceptions import AirflowException

from headrace.airflow import cosmos_cache, request_routing
from headrace.airflow.errors import Unsupported
from headrace.airflow.load import cosmos, dag_factory, source_checks, watchers
from headrace.airflow.load.dag_files import DAGS, PLUGINS, DagFiles
from headrace.airflow.load.dag_spec import SpecBuilder
from headrace.airflow.load.importing import (
    SourceLocations,
    import_dags,
    set_up_imports,
    using_project_folders,
)
from headrace.airflow.load.task_policy import weight_rule_of
from headrace.airflow.request_routing import NOT_FOUND, Response, variable_response
from headrace.airflow.timetables import assets_of
from headrace.airflow.v2.dags import has_sla
from headrace.airflow.v2.detection import Dialect, Dialects
from headrace.airflow.v2.dialect import written_for
from headrace.airflow.v2.versions import is_v2
from headrace.execution.importing import forget_modules
from headrace.execution.kind_registry import SHIPS
from headrace.execution.project_files import is_project_file, project_modules
from headrace_model.errors import DefinitionError, UsageError
from headrace_model.spec import Task, Workflow
from headrace_model.triggers import Times

_CUSTOM_WEIGHT = "The weight_rule of {!r} is custom, so only its own weight counts."
_GUESSED = "It runs as Airflow 2, because {}. Set that to 2 or 3 in headrace.toml."
_NO_EXECUTOR = (
    "The executor_config of {} has no effect. If a task needs a special machine or image, give "
    "it a queue whose runners have that."
)
_CUT_SHORT = "The timetable of {!r} is listed until {}. Deploy again before then, or it stops."
_NO_SLA = "SLAs are not watched, so a missed one calls and sends nothing. Use dagrun_timeout."


class DagLoader:
    """It also handles the requests that a file makes of Airflow while it is imported."""

    def __init__(
        self, root: Path, files: DagFiles, variables: Mapping[str, Any], version: int | None = None
    ) -> None:
        """`version` is Airflow's, for the files that do not show theirs."""
        self.warnings: list[str] = []
        self.broken_yaml: dict[str, DefinitionError] = {}  # by file. The others' DAGs still load
        self.dialects: dict[str, Dialect] = {}  # of each file that has given a DAG
        self._detection = Dialects(root, _with_neighbours(root, files), version)
        self._for_airflow_2: set[Path] = set()
        self._locations = SourceLocations(root)
        self._files = files
        self._cosmos_cache: dict[str, str] = {}
        self._variables = dict(variables)
        self._seen: dict[int, Any] = {}
        self._watched: set[str] = set()  # the assets whose watchers have a workflow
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
        with request_routing.handled_by(self.handle), using_project_folders(root, folder):
            if test := self._files.settings.own_test:
                set_up_imports(root, folder)
                if not resolve_name(test)(file_path=str(root / file), zip_file=None):
                    return []
            dialect = written_for(self._detection.of(file).version, self._version_of_module)
            with dialect, dag_factory.collecting_failures() as failures:
                made = import_dags(self._locations, file, afresh=afresh)
        for path, error in failures.items():
            problem = f"dag-factory cannot load it: {type(error).__name__}: {error}"
            name = os.path.relpath(path, root)
            self.broken_yaml[name] = DefinitionError(" ".join(problem.split()), name)
        dags = [dag for dag in made if id(dag) not in self._seen]
        self._seen |= {id(dag): dag for dag in dags}
        for dag in dags:
            self._note_dialect(dag)
        if self._detection.of(file).version == 2 or any(map(is_v2, dags)):
            self._for_airflow_2.update(self._detection.imported_by(file))
        return dags

    def _version_of_module(self) -> int | None:
        file = self._locations.file_being_imported()
        return self._detection.of(file).version if file else None

    def _note_dialect(self, dag: Any) -> None:
        dialect = self._detection.of(Path(file := dag.relative_fileloc))
        if is_v2(dag) and dialect.version == 3:
            self.dialects[file] = Dialect(2, f"{dag.dag_id} is given an argument of Airflow 2's")
        elif self.dialects.setdefault(file, dialect).is_guess:
            self.warnings.append(f"{file}: {_GUESSED.format(dialect.reason)}")
        if is_v2(dag) and has_sla(dag):
            self._warn(_NO_SLA, dag)

    def builders_in(self, file: Path, *, afresh: bool = False) -> list[Callable[[], Workflow]]:
        """Each gives the spec of a DAG, or of the watchers of an asset that a DAG follows."""
        builders = list[Callable[[], Workflow]]()
        for dag in self.dags_in(file, afresh=afresh):
            builder = cache(partial(SpecBuilder, dag, self._locations))
            builders.append(partial(self._spec_of, dag, builder))
            for name, asset in assets_of(dag).items():
                if asset.watchers and name not in self._watched:
                    self._watched.add(name)
                    builders.append(partial(self._watcher_of, asset, dag, builder))
        return builders

    @contextmanager
    def _building(self, dag: Any) -> Iterator[None]:
        where = self._locations.where
        try:
            with request_routing.handled_by(self.handle):
                yield
        except Unsupported as error:
            raise DefinitionError(str(error), where(error.subject)) from None
        except (AirflowException, ValueError) as error:  # Airflow's own checks
            raise DefinitionError(f"{type(error).__name__}: {error}", where(dag)) from None

    def _warn(self, message: str, subject: Any) -> None:
        self.warnings.append(str(DefinitionError(message, self._locations.where(subject))))

    def _watcher_of(self, asset: Any, dag: Any, builder: Callable[[], SpecBuilder]) -> Workflow:
        with self._building(dag):
            trigger, warnings = watchers.watching(asset, dag)
            for warning in warnings:
                self._warn(warning, dag)
            return builder().watcher(asset.name, trigger)

    def _spec_of(self, dag: Any, builder: Callable[[], SpecBuilder]) -> Workflow:
        with self._building(dag):
            spec = builder().workflow()
        for clock in spec.trigger.clocks:
            if isinstance(clock, Times) and clock.is_cut_short:
                self._warn(_CUT_SHORT.format(dag.dag_id, clock.listed[-1].at.date()), dag)
        if configured := [task for task in dag.tasks if task.executor_config]:
            others = f" and {len(configured) - 1} more" if configured[1:] else ""
            self._warn(_NO_EXECUTOR.format(f"{configured[0].task_id!r}{others}"), configured[0])
        if files := cosmos.dbt_files(dag, self._locations.root):
            _ship(spec, files)
        for task in dag.tasks:
            if weight_rule_of(task) not in ("downstream", "upstream", "absolute"):
                self._warn(_CUSTOM_WEIGHT.format(task.task_id), task)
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
                file = Path(name).relative_to(root)
                is_old = file in self._for_airflow_2
                problems = list(source_checks.problems_in(root, file, is_v2=is_old))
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


def _with_neighbours(root: Path, files: DagFiles) -> Collection[Path]:
    """A file that is loaded alone must get the version that it has in its folder."""
    if len(files.folder_of) != 1:
        return files.folder_of
    (folder,) = files.folder_of.values()
    found = (root / folder).glob("**/*.py" if folder.parts else "*.py")
    beside = DagFiles(root, [each.relative_to(root) for each in found], folder)
    return {*files.folder_of, *beside.folder_of}
