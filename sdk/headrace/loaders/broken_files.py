"""Which files an error spoils, and what is left of a project without them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from headrace.loaders.report import Report
from headrace_model.errors import DefinitionError
from headrace_model.spec import file_of


def errors_of(broken: Mapping[str, Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(error for errors in broken.values() for error in errors))


def without_broken_files(report: Report) -> Report:
    """The other files' workflows, and the errors of the whole project."""
    set_aside = set(errors_of(report.broken))
    return replace(
        report,
        workflows=[each for each in report.workflows if each.file not in report.broken],
        errors=[each for each in report.errors if each not in set_aside],
    )


def add_errors(report: Report, errors: Sequence[DefinitionError]) -> None:
    """Each spoils the files whose workflows or tasks were made at its line."""
    if not errors:
        return
    files: dict[str | None, set[str]] = {}
    names = Counter(each.name for each in report.workflows)
    for workflow in report.workflows:
        # Of two with one name, neither wins: a stray copy must not replace the deployed one.
        rivals = _files_defining(workflow.name, report) if names[workflow.name] > 1 else ()
        files.setdefault(workflow.where, set()).update(rivals)
        for where in (workflow.where, *(node.where for node in workflow.root.all_nodes())):
            files.setdefault(where, set()).add(workflow.file)
    for error in errors:
        already_broken = report.broken.keys() & {file_of(error.where)}
        report.add_error(str(error), files.get(error.where, already_broken) if error.where else ())


def _files_defining(name: str, report: Report) -> list[str]:
    return [each.file for each in report.workflows if each.name == name]
