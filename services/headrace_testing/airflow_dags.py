"""Airflow's DAGs, loaded in the test's own process."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.airflow.load.dag_files import dag_files
from headrace.airflow.run import project_modules
from headrace.bundles.selection import root_of, select_files
from headrace.extras import importing
from headrace_testing.project import Loaded


def load_dags(
    path: str | os.PathLike[str], variables: Mapping[str, Any] | None = None
) -> dict[str, Loaded]:
    """The DAGs of a file or folder, by id, to give to `run`. What a deploy refuses is raised."""
    with importing("airflow"):
        from headrace.airflow.load.loader import DagLoader
    place, dags = Path(path).resolve(strict=True), dict[str, Loaded]()
    root = root_of(place)
    files = select_files(place) if place.is_dir() else [Path(place.name)]
    loader = DagLoader(root, {name.lower(): value for name, value in (variables or {}).items()})
    with project_modules.isolated({}, root):
        for file in sorted(dag_files(root, [file for file in files if file.suffix == ".py"])):
            specs = [loader.spec_of(dag) for dag in loader.dags_in(file, afresh=True)]
            dags |= {spec.name: Loaded(spec, root, dags) for spec in specs}
    for problem in loader.problems_in_sources():
        raise problem
    return dags
