"""Ships the files that the Databricks CLI would upload for a bundle, as its `sync` says."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from headrace.bundles.data_files import room_beside, why_not_shipped
from headrace.bundles.ignores import hidden_or_ignored
from headrace.bundles.selection import is_outside, select_files
from headrace_events.config.settings import FILE_NAME, Settings
from headrace_model.errors import listed

_IS_STORAGE = re.compile(r"/(Volumes|mnt|dbfs|FileStore)\b|(?!file:)\w+:")
_IGNORED = (
    "it is hidden or ignored, or a link to such a file. To ship an ignored one, add it to "
    ".headraceignore with a '!' in front"
)


class Sync(NamedTuple):
    folder: Path  # the bundle's, in the project. The rest are relative to it
    paths: list[str]
    include: list[str]
    exclude: list[str]
    where: str

    def matching(self, patterns: list[str], files: Collection[Path]) -> set[Path]:
        spec = GitIgnoreSpec.from_lines(patterns)
        return {file for file in files if spec.match_file(os.path.relpath(file, self.folder))}


def apply_sync(
    root: Path,
    sync: Sync,
    files: Sequence[Path],
    needed: Collection[Path],
    watched: Collection[Path],
    settings: Settings,
) -> tuple[list[Path], list[str]]:
    """`files` with what `sync` adds and without what it excludes, and warnings. `needed` stay."""
    found = set(_files_under(root, sync, {*watched, *_data_folders(settings)})) - {Path(FILE_NAME)}
    named = GitIgnoreSpec.from_lines(settings.include)
    excluded = sync.matching(sync.exclude, found).difference(needed)
    shipped = [file for file in files if file not in excluded or named.match_file(file)]
    asked_for = sync.matching(sync.include, found)
    room, left_out = room_beside(root, shipped), defaultdict(list)
    sizes = {file: (root / file).stat().st_size for file in found - excluded - set(shipped)}
    is_ignored = hidden_or_ignored(root)
    for file in sorted(sizes, key=lambda file: (file not in asked_for, sizes[file], file)):
        if why := _IGNORED if is_ignored(file) else why_not_shipped(root, file, room, settings):
            left_out[why].append(str(file))
        else:
            shipped.append(file)
            room -= sizes[file]
    warnings = [
        f"{sync.where}: sync leaves out {listed(sorted(names))}, as {why}."
        for why, names in left_out.items()
    ]
    warnings += [
        f"{sync.where}: sync.include: {pattern!r} matches no file. Hidden, ignored and watched "
        "files never go. To ship an ignored one, add it to .headraceignore with a '!' in front."
        for pattern in sync.include
        if not sync.matching([pattern], asked_for)
    ]
    return sorted(shipped), warnings


def _data_folders(settings: Settings) -> set[Path]:
    """Those that stand in for a workspace's storage, and Headrace's own."""
    own = settings.databricks
    places = (
        *(local for path, local in own.paths.items() if _IS_STORAGE.match(path)),
        *(table.location for table in own.tables.values()),
        *(own.catalog, settings.bus, settings.cache_dir, settings.secrets_dir),
        settings.value_store,
    )
    return {Path(place).expanduser().resolve() for place in places if place}


def _files_under(root: Path, sync: Sync, data_folders: Collection[Path]) -> Iterator[Path]:
    in_project = select_files(root, ["*"], data_folders)
    for path in (Path(os.path.normpath(sync.folder / each)) for each in sync.paths):
        if not is_outside(path):
            yield from (file for file in in_project if file.is_relative_to(path))
        elif not (outside := (root / path).resolve()).name.startswith("."):
            folder = outside if outside.is_dir() else outside.parent
            for file in select_files(folder, ["*"], data_folders):
                if (folder / file).is_relative_to(outside):
                    yield Path(os.path.relpath(folder / file, root))
