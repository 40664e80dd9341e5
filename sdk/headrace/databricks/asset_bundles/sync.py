"""Reads a bundle's `sync`, which says which of its files are shipped."""

import os
from pathlib import Path

from headrace.bundles.ignores import is_pattern
from headrace.bundles.synced_files import Sync
from headrace.databricks.parsing.fields import Field


def read_sync(root: Path, bundle: Field) -> Sync:
    folder, given = Path(bundle.file).parent, bundle["sync"]

    def from_bundle(item: Field) -> str:
        """Each is written relative to its own file."""
        within = os.path.relpath(Path(item.file).parent, folder)
        return item.text().removeprefix("./") if within == "." else f"{within}/{item.text()}"

    def patterns(key: str) -> list[str]:
        for item in given[key].items():
            if not is_pattern(from_bundle(item)):
                item.error(f"{item.text()!r} is not a pattern. Write folders with '/'.")
        return [from_bundle(item) for item in given[key].items() if item]

    for item in given["paths"].items():
        if os.path.isabs(item.text()) or not os.path.exists(root / folder / from_bundle(item)):
            item.error(f"There is no {item.text()!r} to sync, relative to this file.")
    paths = [from_bundle(item) for item in given["paths"].items() if item]
    return Sync(folder, paths or ["."], patterns("include"), patterns("exclude"), given.where)
