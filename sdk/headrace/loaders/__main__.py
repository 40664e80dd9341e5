"""The subprocess in which a project is loaded, so that its code cannot harm the caller."""

import os
import sys
import traceback
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from headrace.authoring.workflows import WorkflowFunction
from headrace.loaders.python import import_workflows, imports_headrace
from headrace.loaders.report import Report, Request
from headrace_model.errors import DefinitionError, HeadraceError
from headrace_model.moments import tick_after
from headrace_model.spec import Workflow
from headrace_model.triggers import Cron, Files
from headrace_model.validation import validate


def load(request: Request) -> Report:
    root, report = Path(request.root), Report()
    watched = {Path(folder) for folder in request.watched}
    # Shallow files first: they name the watched folders, and what lands there is never code.
    for file in sorted(map(Path, request.files), key=lambda file: len(file.parts)):
        if not watched.isdisjoint((root / file).parents[: -len(root.parts)]):
            continue
        Path(request.report_file).write_bytes(msgspec.json.encode(Report(loading=str(file))))
        try:
            wanted = request.is_one_file or imports_headrace(root / file)
            defined = import_workflows(root, file) if wanted else []
        except BaseException as error:
            report.errors.append(_describe(error, root, file))
            continue
        for function in defined:
            try:
                watched |= _watched_folders(_add(report, function, root, file))
            except BaseException as error:
                report.errors.append(_describe(error, root, file))
    # A broken module is met again through each file that imports it.
    report.errors = list(dict.fromkeys(report.errors))
    return report


def _add(report: Report, function: WorkflowFunction, root: Path, file: Path) -> Workflow:
    spec = function.build(str(root), file.as_posix()).spec
    warnings = validate(spec)
    for source in (*spec.trigger.sources, spec.trigger.deadline):
        if isinstance(source, Cron) and tick_after(source, datetime.now(UTC)) is None:
            raise DefinitionError(f"The schedule {source.expression!r} can never fire.", spec.where)
    report.workflows.append(spec)
    report.warnings += map(str, warnings)
    return spec


def _watched_folders(spec: Workflow) -> set[Path]:
    return {Path(each.folder).resolve() for each in spec.trigger.sources if isinstance(each, Files)}


def _describe(error: BaseException, root: Path, file: Path) -> str:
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
    elif isinstance(error, ModuleNotFoundError):
        message += (
            ". Install it or add it to `requirements`, or if it is yours, import it by its path "
            "from the project folder."
        )
    own = [
        f"{Path(name).relative_to(root)}:{line or 1}"
        for name, line in places
        if Path(name).is_relative_to(root) and not _is_installed(Path(name).relative_to(root))
    ]
    return f"{own[-1] if own else file}: {message}"


def _is_installed(file: Path) -> bool:
    return "site-packages" in file.parts


if __name__ == "__main__":
    asked = msgspec.json.decode(Path(sys.argv.pop()).read_bytes(), type=Request)
    Path(asked.report_file).write_bytes(msgspec.json.encode(load(asked)))
    sys.stdout.flush()
    os._exit(0)  # without waiting for any thread that the user's code has started
