"""Lists the waiting partitions by the sides that they have.

The formula is then tested once for each group, and not once for each partition. A group that an
event releases is closed to newcomers, so that its partitions can start over many steps.
"""

import heapq
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.processor.step import Step, Table


class Group(Struct, frozen=True, omit_defaults=True):
    number: int
    new: tuple[str, ...]  # the sides with something that no run of the partition has seen
    present: tuple[str, ...]  # all those with something for it
    size: int = 0
    release: int | None = None  # the number of the release that closed it


GROUPS = Table("waiting-groups", tuple[Group, ...])  # workflow
MEMBERS = Table("waiting-member", bool)  # workflow/group/partition
GROUP_OF = Table("waiting-in", int)  # workflow/partition


class WaitingPartitions:
    def __init__(self, step: Step, workflow: str) -> None:
        self._step = step
        self._name = workflow

    @property
    def groups(self) -> tuple[Group, ...]:
        return self._step.get(GROUPS, self._name) or ()

    def group_of(self, partition: str) -> Group | None:
        number = self._step.get(GROUP_OF, f"{self._name}/{partition}")
        return next((each for each in self.groups if each.number == number), None)

    def members(self, groups: Iterable[Group], start: str = "") -> Iterator[str]:
        """In order, from `start` on."""
        return heapq.merge(*(self._members(group, start) for group in groups))

    def put(self, partition: str, new: Collection[str], present: Collection[str]) -> None:
        sides = tuple(sorted(new)), tuple(sorted(present)), None
        old = self.group_of(partition)
        if old and (old.new, old.present, old.release) == sides:
            return
        self.remove(partition)
        alike = (it for it in self.groups if (it.new, it.present, it.release) == sides)
        number = max((each.number for each in self.groups), default=0) + 1
        group = next(alike, None) or Group(number, *sides[:2])
        self._step.put(GROUP_OF, f"{self._name}/{partition}", group.number)
        self._step.put(MEMBERS, f"{self._name}/{group.number}/{partition}", True)
        self._save(replace(group, size=group.size + 1))

    def remove(self, partition: str) -> None:
        if group := self.group_of(partition):
            self._step.delete(GROUP_OF, f"{self._name}/{partition}")
            self._step.delete(MEMBERS, f"{self._name}/{group.number}/{partition}")
            self._save(replace(group, size=group.size - 1))

    def close(self, groups: Iterable[Group], release: int) -> None:
        for group in groups:
            self._save(replace(group, release=release))

    def _members(self, group: Group, start: str) -> Iterator[str]:
        prefix = f"{self._name}/{group.number}/"
        for key, _ in self._step.scan(MEMBERS, prefix, prefix + start):
            yield key.removeprefix(prefix)

    def _save(self, group: Group) -> None:
        others = tuple(each for each in self.groups if each.number != group.number)
        if groups := (*others, group) if group.size else others:
            self._step.put(GROUPS, self._name, groups)
        else:
            self._step.delete(GROUPS, self._name)
