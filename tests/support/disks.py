"""A small file system of a test's own, and how much of one a folder takes."""

import subprocess
from contextlib import contextmanager, suppress

import pytest

MIB = 2**20


@contextmanager
def small_disk(folder, mebibytes):
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "tmpfs", str(folder)]
    try:
        subprocess.run(command, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("This user cannot mount a tmpfs.")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", str(folder)], check=True)


def size_of(folder, pattern="*"):
    size = 0
    for file in folder.rglob(pattern):
        with suppress(FileNotFoundError):
            size += file.stat().st_size if file.is_file() else 0
    return size
