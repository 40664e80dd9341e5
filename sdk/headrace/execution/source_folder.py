"""Recognises a project whose packages are in `src/`."""

import re
from pathlib import Path

SOURCE = "src"
_IMPORT = re.compile(rb"^\s*(?:(?:from|import)\s+src\b|from\s+(\.+))", re.MULTILINE)


def has_source_folder(root: Path) -> bool:
    """Not if its code uses `src` itself as a package: each module would then have two names."""
    source = root / SOURCE
    if not source.is_dir():  # the usual case, which each new worker asks about
        return False
    if (source / "__init__.py").exists() or not any(source.glob("*/__init__.py")):
        return False
    for file in {*root.glob("*.py"), *root.glob("[!.]*/*.py"), *source.rglob("*.py")}:
        folders = file.relative_to(root).parts[:-1]
        for dots in _IMPORT.findall(file.read_bytes()) if file.is_file() else ():
            if not dots or (folders[:1] == (SOURCE,) and len(dots) >= len(folders)):
                return False
    return True
