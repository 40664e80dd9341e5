"""Where an instance of a node sits in a run."""

from typing import NamedTuple

ROOT = ""


class Address(NamedTuple):
    """A node, with one index for each map or loop around it, outermost first."""

    node: str
    indexes: tuple[int, ...] = ()

    def frame(self, index: int) -> "Address":
        """The address of one item of this map, or one pass of this loop."""
        return Address(self.node, (*self.indexes, index))

    def label(self, name: str) -> str:
        """The display name, such as `load[3]`. It is for people, and never parsed."""
        for index in self.indexes:
            name += f"[{index}]"
        return name
