"""Which files of a project are DAG files. It takes no Airflow to tell."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from headrace.loaders.python import imports


def dag_files(root: Path, files: Sequence[Path]) -> set[Path]:
    """By Airflow's rule, those that mention `airflow`, and `dag` or `asset`. But none in a
    project that nowhere imports it."""
    mentioning = {}
    for file in files:
        with suppress(OSError):  # packing the bundle meets it too, and reports it
            if b"airflow" in (text := (root / file).read_bytes().replace(b"\0", b"").lower()):
                mentioning[file] = text
    if not any(_imports_airflow(root / file) for file in mentioning):
        return set()
    return {
        file
        for file, text in mentioning.items()
        if (b"dag" in text or b"asset" in text) and not _is_ignored(root, file)
    }


def _imports_airflow(file: Path) -> bool:
    try:
        return imports(file, "airflow", in_functions=False)
    except SyntaxError:  # importing it says so
        text = file.read_bytes().replace(b"\0", b"")
        return b"from airflow" in text or b"import airflow" in text


def _is_ignored(root: Path, file: Path) -> bool:
    from pathspec import GitIgnoreSpec

    from headrace.bundles import is_pattern

    for folder in file.parents:
        if (listing := root / folder / ".airflowignore").is_file():
            lines = listing.read_text(encoding="utf-8-sig", errors="replace").splitlines()
            patterns = filter(is_pattern, (line.partition("#")[0].strip() for line in lines))
            if GitIgnoreSpec.from_lines(patterns).match_file(file.relative_to(folder)):
                return True
    return False
