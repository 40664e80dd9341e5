"""The subprocess in which a project is loaded, so that its code cannot harm the caller."""

import os
import sys
import time
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from headrace.airflow.load.airflow_2 import advice_on
from headrace.airflow.load.dag_files import ZIPPED, DagFiles, needs_airflow
from headrace.authoring.function_matching import FunctionIndex
from headrace.authoring.triggers import DECLARED_ASSETS
from headrace.authoring.workflows import DEFINED_WORKFLOWS, WorkflowFunction
from headrace.execution.importing import forget_modules, import_file
from headrace.execution.project_files import project_modules
from headrace.extras import importing
from headrace.loaders.clock_calls import find_changing_values
from headrace.loaders.files_read import record_files_read
from headrace.loaders.hidden_helpers import hidden_helpers
from headrace.loaders.import_statements import imports_headrace
from headrace.loaders.report import Report, Request
from headrace.loaders.typos import hint_at_typo
from headrace.sources.files.watched_folders import watched_folders
from headrace.values.fitting import misfits
from headrace_model.errors import DefinitionError, HeadraceError
from headrace_model.spec import Workflow
from headrace_model.times import tick_after
from headrace_model.triggers import Cron
from headrace_model.validation import validate

if TYPE_CHECKING:
    from headrace.airflow.load.loader import DagLoader

_STARTED = datetime.now(UTC)  # before any shift of the clock


def load(request: Request) -> Report:
    root, report = Path(request.root), Report()
    watched = {Path(folder) for folder in request.watched}
    files = [Path(file) for file in request.files]
    folder = Path(request.dags_folder) if request.dags_folder else None
    try:
        airflow_files = DagFiles(root, files, folder, is_one_file=request.is_one_file)
    except DefinitionError as error:
        return Report(errors=[str(error)])
    report.warnings += airflow_files.warnings
    dag_loader = cache(partial(_dag_loader, root, airflow_files, request))
    files_read = record_files_read(root)
    # Shallow files first: they name the watched folders, and what lands there is never code.
    for file in sorted(files, key=lambda file: len(file.parts)):
        if not watched.isdisjoint((root / file).parents[: -len(root.parts)]):
            continue
        Path(request.report_file).write_bytes(msgspec.json.encode(Report(loading=str(file))))
        known, declared, modules = len(DEFINED_WORKFLOWS), len(DECLARED_ASSETS), set(sys.modules)
        builders, errors = list[Callable[[], Workflow]](), list[str]()
        try:
            if file in airflow_files and not _is_native(root / file):
                loader = dag_loader()
                builders += loader.builders_in(file)
                errors += map(str, loader.problems_in_sources())
            elif request.is_one_file or imports_headrace(root / file):
                import_file(root, file)
                report.warnings += hidden_helpers(root, file)
            builders += [
                partial(_spec_of, each, root, file, report) for each in DEFINED_WORKFLOWS[known:]
            ]
        except BaseException as error:
            problem = _describe(error, root, file, is_dag_file=file in airflow_files)
            is_of_a_name = isinstance(error, ImportError | AttributeError)
            hints = hidden_helpers(root, file) if is_of_a_name else []
            errors.append("\n".join([problem, *hints]))
        specs = []
        for build in builders:
            try:
                specs.append(_checked(report, build(), file))
            except BaseException as error:
                errors.append(_describe(error, root, file))
        watched |= watched_folders(specs)
        for problem in errors:
            report.add_error(problem, [file.as_posix()])
        if errors:
            # The files that it imported may be sound, and then load in their own turn.
            forget_modules(project_modules(root).keys() - modules)
            del DEFINED_WORKFLOWS[known:]
            while len(DECLARED_ASSETS) > declared:
                DECLARED_ASSETS.popitem()
            specs = [each for each in specs if not each.made_for]
        report.workflows += specs
    report.files_read = sorted(files_read)
    names = (vars(each).get("__file__") for each in project_modules(root).values())
    imported = set(map(Path, filter(None, names)))
    report.imported = sorted(str(each.relative_to(root)) for each in imported)
    report.declarations = [
        (declared, f"{line[0].removeprefix(f'{root}{os.sep}')}:{line[1]}" if line else None)
        for declared, line in DECLARED_ASSETS
    ]
    for spec in (each for each in report.workflows if each.keeps_own_dates):
        report.declarations += [(declared, spec.where) for declared in spec.trigger.assets]
    if DEFINED_WORKFLOWS:
        report.native = [function.name for function in DEFINED_WORKFLOWS]
        dags = {root / file for file in airflow_files.folder_of if not _is_native(root / file)}
        own = sorted(file for file in imported - dags if file.suffix == ".py")
        report.changing_values = find_changing_values(own, root)
    if dag_loader.cache_info().currsize:
        report.warnings += dict.fromkeys(dag_loader().warnings)
        for name, failure in dag_loader().broken_yaml.items():
            report.add_error(str(failure), [name])
        report.dialects = dag_loader().dialects
    if not request.is_one_file and (airflow_files.folder_of or not report.workflows):
        for archive in airflow_files.zipped():
            report.add_error(f"{archive}: {ZIPPED}", [archive.as_posix()])
    return report


def _dag_loader(root: Path, files: DagFiles, request: Request) -> "DagLoader":
    with importing("airflow"):
        from headrace.airflow.load.loader import DagLoader
    return DagLoader(root, files, request.variables, request.airflow_version)


def _is_native(file: Path) -> bool:
    """One that only speaks of Airflow, or imports it in a task, needs none to be loaded."""
    return not needs_airflow(file) and imports_headrace(file)


def _spec_of(function: WorkflowFunction, root: Path, file: Path, report: Report) -> Workflow:
    spec, code = function.build(str(root), file.as_posix())
    FunctionIndex(code, str(root)).write_into(spec)
    report.warnings += map(str, misfits(each.types for each in code.values() if each.types))
    return spec


def _checked(report: Report, spec: Workflow, file: Path) -> Workflow:
    warnings = validate(spec)
    for source in (*spec.trigger.sources, spec.trigger.deadline):
        if isinstance(source, Cron) and tick_after(source, _STARTED) is None:
            raise DefinitionError(f"The schedule {source.expression!r} can never fire.", spec.where)
    report.warnings += map(str, warnings)
    return spec if spec.file == file.as_posix() else replace(spec, made_for=file.as_posix())


def _describe(error: BaseException, root: Path, file: Path, *, is_dag_file: bool = False) -> str:
    """One line, which starts with the innermost place in the user's own files."""
    if isinstance(error, DefinitionError) and error.where:
        return str(error)
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    message = str(error) if isinstance(error, HeadraceError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        places.append((str(error.filename), error.lineno))
        message = f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, SystemExit):
        message = "The file exits when it is imported. Put that under `if __name__ == '__main__':`."
    elif is_dag_file and (advice := advice_on(error)):
        message = f"{' '.join(message.split()).rstrip('.')}. {advice}"
    elif isinstance(error, ModuleNotFoundError) and error.name == root.name:
        message += ". To import this folder as a package, give the project's folder as the path."
    elif isinstance(error, ModuleNotFoundError):
        message += (
            ". Install it or add it to `requirements`, or if it is yours, import it by its path "
            "from the project folder."
        )
    elif hint := hint_at_typo(error):
        message = hint
    own = [
        f"{Path(name).relative_to(root)}:{line or 1}"
        for name, line in places
        if Path(name).is_relative_to(root)
        if "site-packages" not in Path(name).relative_to(root).parts
    ]
    return f"{own[-1] if own else file}: {message}"


if __name__ == "__main__":
    request = msgspec.json.decode(Path(sys.argv.pop()).read_bytes(), type=Request)
    sys.breakpointhook = lambda *_, **__: None  # a worker loads the file too, and can stop there
    if request.clock_shift:
        import time_machine

        time_machine.travel(time.time() + request.clock_shift.total_seconds()).start()
    Path(request.report_file).write_bytes(msgspec.json.encode(load(request)))
    sys.stdout.flush()
    os._exit(0)  # without waiting for any thread that the user's code has started
