"""Things that are costly to derive from state, and harmless to forget."""

from headrace_model.bounded_cache import BoundedCache
from headrace_model.graph import Graph
from headrace_model.limits import MIB


class Caches:
    def __init__(self) -> None:
        self.graphs = BoundedCache[str, Graph](250_000)  # by release, weighed in nodes
        self.map_items = BoundedCache[str, list[list[bytes]]](128 * MIB)  # of running maps
        self.result_parts = BoundedCache[str, bytes](32 * MIB)  # that every item of a map reads
