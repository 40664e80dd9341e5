"""Which files of a project are DAG files. This needs no Airflow."""

import ast
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

DAGS, PLUGINS = "dags", "plugins"
_IMPORT = re.compile(rb"^(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?(from|import) airflow\b", re.MULTILINE)
ZIPPED = "Zipped DAGs cannot run here. Unpack it, or list it in .airflowignore."
_SEARCHED_BYTES = 65536


def dag_files(root: Path, files: Sequence[Path]) -> set[Path]:
    """By Airflow's rule, the files that mention `airflow`, and `dag` or `asset`. There are none
    if no file needs Airflow."""
    mentioning = {}
    for file in files:
        with suppress(OSError):  # packing the bundle reports it
            text = (root / file).read_bytes().replace(b"\0", b"").lower()
            if b"airflow" in text and not _is_ignored(root, file):
                mentioning[file] = text
    if not any(needs_airflow(root / file) for file in mentioning):
        return set()
    beside_dags = (PLUGINS, "tests") if (root / DAGS).is_dir() else ()
    return {
        file
        for file, text in mentioning.items()
        if (b"dag" in text or b"asset" in text) and file.parts[0] not in beside_dags
    }


def zipped_dags(root: Path) -> Iterator[Path]:
    """The archives that Airflow would import from, as they have a DAG file at their top."""
    for archive in sorted((*root.glob("*.zip"), *root.glob(f"{DAGS}/*.zip"))):
        # Airflow too ignores an archive that it cannot read.
        with (
            suppress(OSError, RuntimeError, zipfile.BadZipFile),
            zipfile.ZipFile(archive) as opened,
        ):
            names = (name for name in opened.namelist() if name.endswith(".py") and "/" not in name)
            found = any(_IMPORT.search(opened.open(name).read(_SEARCHED_BYTES)) for name in names)
            if found and not _is_ignored(root, file := archive.relative_to(root)):
                yield file


def needs_airflow(file: Path) -> bool:
    """Whether importing it would fail without Airflow."""
    source = file.read_bytes()
    try:
        return _needs(ast.parse(source))
    except (SyntaxError, ValueError):  # the import reports it
        return bool(_IMPORT.search(source.replace(b"\0", b"")))


def _needs(node: ast.AST) -> bool:
    match node:
        case ast.Import(names):
            return any(each.name.partition(".")[0] == "airflow" for each in names)
        case ast.ImportFrom(module, level=0):
            return (module or "").partition(".")[0] == "airflow"
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return False
        case ast.If(test) if re.search("TYPE_CHECKING|__name__", ast.unparse(test)):
            return False
        case ast.Try(handlers=[_, *_] as handlers) if not any(map(_raises, handlers)):
            return any(map(_needs, handlers))
    return any(map(_needs, ast.iter_child_nodes(node)))


def _raises(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise)


def _is_ignored(root: Path, file: Path) -> bool:
    from pathspec import GitIgnoreSpec

    from headrace.bundles.ignores import is_pattern

    for folder in file.parents:
        if (listing := root / folder / ".airflowignore").is_file():
            lines = listing.read_text(encoding="utf-8-sig", errors="replace").splitlines()
            patterns = filter(is_pattern, (line.partition("#")[0].strip() for line in lines))
            if GitIgnoreSpec.from_lines(patterns).match_file(file.relative_to(folder)):
                return True
    return False
