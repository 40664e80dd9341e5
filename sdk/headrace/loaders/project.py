"""Loads a project into specs and a bundle, and checks its workflows against each other."""

import asyncio
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace
from pathspec import GitIgnoreSpec

from headrace.airflow.v2.detection import Dialect
from headrace.bundles.archive import add_file, pack
from headrace.bundles.data_files import add_files_read
from headrace.bundles.selection import is_document, is_library, is_outside, root_of, select_files
from headrace.bundles.synced_files import apply_sync
from headrace.databricks.job_files import load_jobs
from headrace.databricks.loaded_jobs import LoadedJobs, ReferencedFiles
from headrace.environments.pyproject import PYPROJECT, requirements_of_pyproject
from headrace.environments.requirements import RequirementFiles, read_requirement_files
from headrace.environments.store import EnvironmentStore
from headrace.execution.kind_registry import SHIPS
from headrace.kinds.scripts.notebook_cells import is_source_notebook
from headrace.loaders.airflow_project import AirflowProject
from headrace.loaders.broken_files import add_errors, errors_of, without_broken_files
from headrace.loaders.partition_joins import unmatched_joins
from headrace.loaders.project_tests import DEFINES_WORKFLOW, without_tests
from headrace.loaders.report import Report
from headrace.loaders.subprocess_loader import announce_build, load_in_subprocess
from headrace.sources.files.watched_folders import data_folders
from headrace_events.config import deployed_calendars
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_model.errors import DefinitionError, UsageError
from headrace_model.project_rules import check_together, share_declarations
from headrace_model.spec import Task, Workflow


@dataclass(frozen=True)
class LoadedProject:
    path: Path
    workflows: list[Workflow]
    errors: list[str]
    warnings: list[str]
    watched: frozenset[Path]
    bundle: bytes
    named: frozenset[Path] = frozenset()  # the files that its tasks and jobs name, or looked for
    # With `keep_going`: the files that are left out, and their errors, which are not in `errors`.
    broken: Mapping[str, list[str]] = field(default_factory=dict)
    root: Path = Path()  # the folder that the names in the bundle start from
    dialects: Mapping[str, Dialect] = field(default_factory=dict)  # of the DAG files

    @property
    def errors_of_broken_files(self) -> list[str]:
        return errors_of(self.broken)

    def require_valid(self) -> None:
        if self.errors:
            raise DefinitionError("\n".join(self.errors))

    def require_workflows(self) -> None:
        self.require_valid()
        if not self.workflows:
            raise UsageError(
                f"No workflows were found in {self.path}. They are functions with @workflow, in "
                "files that import headrace, or jobs in Databricks' YAML or JSON."
            )


async def load_project(
    path: Path, settings: Settings, watched: Collection[Path] = (), *, keep_going: bool = False
) -> LoadedProject:
    """`watched` are folders already known to hold arriving data."""
    if not path.exists():
        raise UsageError(f"There is no file or folder {path}.")
    if not path.is_dir() and path.suffix != ".py" and not is_document(path):
        raise UsageError(f"{path} is neither a Python file, a job file nor a folder.")
    path = path.resolve()
    root = root_of(path)
    # Jobs come first, as neither their scripts nor what lands in their folders is to be imported.
    jobs, known = LoadedJobs(), watched
    airflow = await asyncio.to_thread(AirflowProject.around, path, settings.databricks.is_given)
    if not airflow:
        jobs = await asyncio.to_thread(load_jobs, path, settings, watched)
    watched = {*watched, *data_folders(jobs.workflows, root)}
    python_files = await asyncio.to_thread(_python_files, path, settings, watched, jobs.files)
    requirements, unused = await _requirements(root, settings)
    if airflow:
        python_files = [(root / file).relative_to(airflow.root) for file in python_files]
    report = await load_in_subprocess(path, python_files, settings, watched, requirements, airflow)
    may_be_cause = report.errors and not keep_going
    (report.errors if may_be_cause else report.warnings).extend(unused)
    if report.workflows and (jobs.workflows or jobs.errors):
        watched = {*watched, *data_folders(report.workflows, root)}
        jobs = await asyncio.to_thread(load_jobs, path, settings, watched, report.workflows)
    report.workflows += jobs.workflows
    report.warnings += jobs.warnings
    for error in jobs.errors:
        report.add_error(error, jobs.spoiled.get(error, ()))
    # A broken file may be the one that watches a folder.
    folders = frozenset([*data_folders(report.workflows, root), *(known if report.errors else ())])
    while True:
        part = without_broken_files(report) if keep_going else report
        loaded = _checked_and_packed(path, settings, part, jobs, folders, requirements, airflow)
        if not keep_going:
            return dataclasses.replace(loaded, broken={})
        if loaded.broken.keys() == report.broken.keys():
            set_aside = set(loaded.errors_of_broken_files)
            errors = [each for each in loaded.errors if each not in set_aside]
            if loaded.workflows and not errors:
                return dataclasses.replace(loaded, errors=[])
            errors = [*loaded.errors_of_broken_files, *errors]  # there is nothing to go on with
            return dataclasses.replace(loaded, errors=errors, broken={})
        report.broken = dict(loaded.broken) | report.broken


def _checked_and_packed(
    path: Path,
    settings: Settings,
    report: Report,
    jobs: LoadedJobs,
    folders: frozenset[Path],
    requirements: RequirementFiles,
    airflow: AirflowProject | None,
) -> LoadedProject:
    root, of_jobs = airflow.root if airflow else root_of(path), jobs.files
    report = replace(
        report, errors=[*report.errors], warnings=[*report.warnings], broken={**report.broken}
    )
    try:
        report.workflows = share_declarations(report.workflows, report.declarations)
    except DefinitionError as conflict:
        report.errors.append(str(conflict))
    if not report.errors:
        errors, warnings = check_together(report.workflows)
        add_errors(report, errors)
        report.warnings += map(str, (*warnings, *unmatched_joins(report.workflows)))
    needed = of_jobs.shipped | _needed_by_tasks(report.workflows)
    named, bundle = {*needed, *of_jobs.documents, *of_jobs.sought}, b""
    try:
        if airflow:
            files = airflow.files(settings.include, needed, report.imported)
            named.update(files)
        else:
            files = _bundled_files(path, settings.include, folders, needed, of_jobs)
        for sync in of_jobs.syncs:
            # Python workflows are not meant for Databricks, so `sync` may well exclude them.
            in_python = {it.name for it in report.workflows} - {it.name for it in jobs.workflows}
            kept = {*needed, *(files if in_python else ())}
            files, unshipped = apply_sync(root, sync, files, kept, folders, settings)
            report.warnings += unshipped
            named.update(filter(is_document, files))
        read = set(map(Path, report.files_read))
        files, unshipped = add_files_read(
            root if airflow else path, root, files, read, folders, settings
        )
        report.warnings += unshipped
        named.update(files if is_document(path) else read.intersection(files))
        add_errors(report, _left_out(root, needed, files))
        bundle = pack(root, files, requirements)
        if calendars := {it.name: it.calendar for it, _ in report.declarations if it.calendar}:
            content = deployed_calendars.encode(calendars)
            bundle = add_file(bundle, deployed_calendars.FILE_NAME, content)
        report.warnings += _unused(settings.include, files)
    except (DefinitionError, OSError) as error:
        report.errors.append(str(error))
    mask = SecretStore(settings).mask_message  # they quote whatever the user's code raised
    problems, cautions = list(map(mask, report.errors)), list(map(mask, report.warnings))
    broken = {file: list(map(mask, errors)) for file, errors in report.broken.items()}
    named = {root / file for file in named} if airflow else named
    return LoadedProject(
        path,
        report.workflows,
        problems,
        cautions,
        folders,
        bundle,
        frozenset(named),
        broken,
        root,
        report.dialects,
    )


async def _requirements(root: Path, settings: Settings) -> tuple[RequirementFiles, list[str]]:
    """Pinned. If pyproject.toml's cannot be had, a warning, as the project may not need them."""
    store = EnvironmentStore(settings)
    if settings.requirements is not None:
        files = read_requirement_files(root, settings.requirements)
        return files and await store.pin(files), []
    try:
        if files := await requirements_of_pyproject(root, store):
            async with store.using(files := await store.pin(files), announce_build):
                pass
    except UsageError as problem:
        return {}, [
            f"The dependencies in {PYPROJECT} are not used, so tasks have only what is installed "
            f"with Headrace. If that is enough, set `requirements = []`. {problem}"
        ]
    return files, []


def _needed_by_tasks(workflows: Sequence[Workflow]) -> dict[Path, str | None]:
    """Each path that a task needs in the bundle, with the file and line of that task."""
    return {
        Path(path): node.where
        for workflow in workflows
        for node in workflow.root.all_nodes()
        if isinstance(node.body, Task)
        for path in node.body.config.get(SHIPS, ())
    }


def _python_files(
    path: Path, settings: Settings, watched: Collection[Path], of_jobs: ReferencedFiles
) -> list[Path]:
    """Chosen here, so that the subprocess needs few libraries that a project might pin."""
    if not path.is_dir():
        return [Path(path.name)] if path.suffix == ".py" else []
    try:
        files = [
            file
            for file in select_files(path, settings.include, watched)
            if file.suffix == ".py" and file not in of_jobs.code
            if not is_source_notebook(path / file)
            or DEFINES_WORKFLOW.search((path / file).read_bytes())
        ]
        return without_tests(path, files)
    except (DefinitionError, OSError):
        return []  # packing the bundle meets it too, and reports it


def _bundled_files(
    path: Path,
    include: Sequence[str],
    watched: Collection[Path],
    needed: Collection[Path],
    of_jobs: ReferencedFiles,
) -> list[Path]:
    root = root_of(path)
    files = set(select_files(path, include, watched, {*needed, *of_jobs.documents}))
    files.update(file for file in needed if is_library(file) or is_outside(file))
    # A job's code takes along the code beside it, as a single Python file does.
    beside = {file.parent: file for file in of_jobs.code if is_outside(file) or not path.is_dir()}
    neighbours = {at / each for at, file in beside.items() for each in select_files(root / file)}
    unignored = set(select_files(root, (), watched)) if neighbours - files else files
    return sorted(files | {each for each in neighbours if is_outside(each) or each in unignored})


def _left_out(
    root: Path, needed: Mapping[Path, str | None], files: Sequence[Path]
) -> list[DefinitionError]:
    problem = (
        "would not reach the runners: it is ignored, or in a hidden or watched folder. If git "
        "ignores it, repeat git's pattern in .headraceignore with a '!' in front."
    )
    return [
        DefinitionError(f"{file} {problem}", needed[file])
        for file in sorted(needed.keys() - files)
        if (root / file).is_file()
    ]


def _unused(include: Sequence[str], files: Sequence[Path]) -> list[str]:
    return [
        f"include: {pattern!r} matches no file. Hidden, ignored and watched files never go."
        for pattern in include
        if not pattern.startswith("!")
        and not any(map(GitIgnoreSpec.from_lines([pattern]).match_file, files))
    ]
