"""What users import. A journal is a file of JSON lines that only ever grows."""

import os

from headrace.extending import Source, add_task


def append(path, entry, **options):
    """A task that adds one entry. Text with {{ }} in the entry is a template."""
    return add_task("journal", {"entry": entry}, {"path": str(path)}, called="append", **options)


def NewEntry(path, **options):
    """A trigger that fires once for each entry."""
    path = os.path.abspath(path)
    return Source("journal", path, {"path": path}, **options)
