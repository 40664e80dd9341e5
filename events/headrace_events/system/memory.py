"""How much memory processes hold, and how much their container allows.

File contents that are only cached or mapped are left out, as the kernel can drop them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from headrace_events.system import linux

_NO_LIMIT = 2**60  # cgroup v1 writes a number above this


class Cgroup(NamedTuple):
    limit_file: Path
    usage_file: Path
    droppable: tuple[str, ...]  # of the fields in memory.stat

    def limit(self) -> int | None:
        text = self.limit_file.read_text().strip()
        return int(text) if text != "max" and int(text) < _NO_LIMIT else None

    def used(self) -> int:
        fields = _numbers_in(self.usage_file.with_name("memory.stat"))
        cached = sum(fields.get(name, 0) for name in self.droppable)
        return int(self.usage_file.read_text()) - cached


def limited_cgroup(root: Path = Path("/")) -> Cgroup | None:
    """This process's own cgroup, if that limits its memory."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            mount = root / "sys/fs/cgroup" / controller
            # A container's own cgroup is often mounted at the top, under the host's name for it.
            folder = own if (own := mount / path.lstrip("/")).is_dir() else mount
            if controller == "memory":
                files = folder / "memory.limit_in_bytes", folder / "memory.usage_in_bytes"
                cgroup = Cgroup(*files, ("total_active_file", "total_inactive_file"))
            else:
                files = folder / "memory.max", folder / "memory.current"
                cgroup = Cgroup(*files, ("active_file", "inactive_file", "slab_reclaimable"))
            if cgroup.limit_file.exists() and cgroup.limit():
                return cgroup
    return None


def descendants(parents: Iterable[int]) -> dict[int, list[psutil.Process]]:
    """For each of these process ids. A process comes before its own children."""
    children_of = _listed_children if linux.lists_children() else _scan_for_children()
    trees = {parent: children_of(parent) for parent in parents}
    for tree in trees.values():
        for process in tree:  # which grows as it is read
            # One whose parent ends meanwhile can be listed again, under its new parent.
            tree += [each for each in children_of(process.pid) if each not in tree]
    return trees


def _listed_children(parent: int) -> list[psutil.Process]:
    """Unlike in a scan, the other processes on the machine cost nothing."""
    children = []
    for id in linux.children_of(parent):
        with suppress(psutil.Error):
            children.append(psutil.Process(id))
    return children


def _scan_for_children() -> Callable[[int], list[psutil.Process]]:
    children = defaultdict(list)
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            children[process.ppid()].append(process)
    return lambda parent: children.pop(parent, [])


def resident(processes: Iterable[psutil.Process]) -> int:
    """Quick, but too high: a page that several of them share is counted for each."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def held(processes: Iterable[psutil.Process]) -> int:
    """Exact, but it takes some milliseconds for each GiB. Off Linux it is `resident`."""
    total = 0
    for process in processes:
        try:
            fields = _numbers_in(Path(f"/proc/{process.pid}/smaps_rollup"))
            total += 1024 * (fields["Pss_Anon:"] + fields["Pss_Shmem:"])
        except (OSError, KeyError):
            total += resident([process])
    return total


def _numbers_in(file: Path) -> dict[str, int]:
    rows = (line.split() for line in file.read_text().splitlines())
    return {row[0]: int(row[1]) for row in rows if row[1].isdigit()}
