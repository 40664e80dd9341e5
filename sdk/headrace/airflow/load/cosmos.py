"""Finds the files that Cosmos's dbt needs, as that program reads them where no hook can see it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from headrace.airflow import internals
from headrace.kinds.dbt.project import PROJECT_FILE, files_of, installed_packages

_GIVING_A_SECRET = "and set that variable on the runners. Or use a `profile_mapping`"
_NO_PROFILES = "/"  # `files_of` takes profiles at an absolute path to be the runner's own


class _Use(NamedTuple):
    project: Any  # its folder
    profile: Any  # a ProfileConfig
    installs_packages: bool
    listings: tuple[Any, ...]  # a manifest, or the output of `dbt ls`


def dbt_files(dag: Any, root: Path) -> list[str]:
    """Relative to `root`. What lies outside it must be on the runners already."""

    def inside(path: Any) -> Path | None:
        full = Path(path).resolve() if isinstance(path, str | Path) and path else None
        return full.relative_to(root) if full and full.is_relative_to(root) else None

    files, projects = set[str](), set[tuple[Path, str, bool]]()
    for use in _uses(dag):
        files.update(file.as_posix() for file in map(inside, use.listings) if file)
        profiles = inside(getattr(use.profile, "profiles_yml_filepath", None))
        if (project := inside(use.project)) and (root / project / PROJECT_FILE).is_file():
            folder = str(profiles.parent) if profiles else _NO_PROFILES
            projects.add((project, folder, use.installs_packages))
    for project, folder, installs_packages in projects:
        files.update(files_of(root, project, folder, _GIVING_A_SECRET))
        files.update(() if installs_packages else installed_packages(root, project))
    return sorted(files)


def _uses(dag: Any) -> Iterator[_Use]:
    """By the graphs that are built as the file is imported, and by the tasks that run dbt here."""
    for each in (dag, *dag.task_group_dict.values()):
        if any(kind.__name__ == "DbtToAirflowConverter" for kind in type(each).__mro__):
            graph = each.dbt_graph
            listings = (graph.project.manifest_path, graph.render_config.dbt_ls_path)
            project = graph.render_config.project_path or graph.project.dbt_project_path
            yield _Use(project, graph.profile_config, graph.should_install_dbt_deps, listings)
    for task in dag.tasks:
        if internals.is_a(task, "AbstractDbtLocalBase"):
            get = internals.fields_of(task).get
            installs = get("install_deps", True) and not get("copy_dbt_packages")
            listings = (get("manifest_filepath"), None)
            yield _Use(get("project_dir"), get("profile_config"), bool(installs), listings)
