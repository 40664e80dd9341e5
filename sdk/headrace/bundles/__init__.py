"""A project's code as runners get it: a `selection` of its files, in an `archive`."""

from headrace.bundles.archive import (
    add_file,
    has_requirement_files,
    name_in_bundle,
    names_in,
    pack,
    requirement_files_in,
    unpack,
)
from headrace.bundles.ignores import is_pattern
from headrace.bundles.selection import (
    is_document,
    is_library,
    is_outside,
    root_of,
    select_documents,
    select_files,
)

__all__ = [
    "add_file",
    "has_requirement_files",
    "is_document",
    "is_library",
    "is_outside",
    "is_pattern",
    "name_in_bundle",
    "names_in",
    "pack",
    "requirement_files_in",
    "root_of",
    "select_documents",
    "select_files",
    "unpack",
]
