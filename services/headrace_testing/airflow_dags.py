"""Airflow's DAGs, loaded in the test's own process."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.airflow.load.dag_files import DagFiles
from headrace.airflow.run import project_modules
from headrace.bundles.selection import root_of, select_files
from headrace.extras import importing
from headrace.loaders.airflow_project import AirflowProject
from headrace_events.config.loading import load_settings
from headrace_testing.project import Loaded


def load_dags(
    path: str | os.PathLike[str], variables: Mapping[str, Any] | None = None
) -> dict[str, Loaded]:
    """The DAGs of a file or folder, by id, to give to `run`. What a deploy refuses is raised."""
    with importing("airflow"):
        from headrace.airflow.load.loader import DagLoader
    place, dags = Path(path).resolve(strict=True), dict[str, Loaded]()
    airflow = AirflowProject.around(place)
    root = airflow.root if airflow else root_of(place)
    paths = [place / file for file in select_files(place)] if place.is_dir() else [place]
    files = [each.relative_to(root) for each in paths if each.suffix == ".py"]
    found = DagFiles(root, files, airflow and airflow.dags_folder, is_one_file=place.is_file())
    given = {name.lower(): value for name, value in (variables or {}).items()}
    loader = DagLoader(root, found, given, load_settings(root_of(place)).airflow_version)
    with project_modules.isolated({}, root):
        for file in sorted(found.folder_of):
            specs = [build() for build in loader.builders_in(file, afresh=True)]
            dags |= {spec.name: Loaded(spec, root, dags) for spec in specs}
    for problem in (*loader.problems_in_sources(), *loader.broken_yaml.values()):
        raise problem
    return dags
