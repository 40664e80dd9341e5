"""`fine & coarse`: which partition of each side a run's partition is matched with."""

from collections.abc import Iterator
from functools import lru_cache

from headrace_model.assets import Declaration
from headrace_model.formula import Formula
from headrace_model.partitions import parse_period
from headrace_model.periods import PERIOD_KINDS, Calendar, Period, PeriodKind
from headrace_model.triggers import Source, Trigger, leaf_name


class PeriodMatching:
    def __init__(self, trigger: Trigger) -> None:
        named = {leaf_name(leaf): leaf for leaf in trigger.leaves}
        self.windows = {it: w for it, leaf in named.items() if (w := trigger.windows_of(leaf))}
        self._own = {it: c for it, leaf in named.items() if (c := trigger.leaf_calendar(leaf))}
        # Joined periods of one kind coincide, but their zones may name them differently. The
        # first side's names are used.
        self._naming: dict[PeriodKind, Calendar] = {}
        for calendar in self._own.values():
            self._naming.setdefault(calendar.kind, calendar)
        self._coarser: dict[PeriodKind, set[str]] = {}  # the sides joined with a finer kind
        self._joined: set[str] = set()
        for pair in trigger.on.map(leaf_name).joined_pairs() if trigger.on else ():
            self._joined.update(pair)
            if all(each in self._own for each in pair):
                fine, coarse = sorted(pair, key=lambda it: PERIOD_KINDS.index(self._own[it].kind))
                if self._own[fine].kind != self._own[coarse].kind:
                    self._coarser.setdefault(self._own[fine].kind, set()).add(coarse)

    def period_of(self, partition: str) -> Period | None:
        return next(filter(None, (_read(partition, it) for it in self._naming.values())), None)

    def own_period(self, source: str, partition: str) -> Period | None:
        """A partition as the join names it, in the side's own calendar."""
        own = self._own.get(source)
        period = own and _read(partition, self._calendar_in_join(source))
        return own.holding(period.start, period.segment) if own and period else None

    def partition_in_join(self, source: str, partition: str) -> str:
        """From the side's own name for it."""
        own = self._own.get(source)
        if own and (joined := self._calendar_in_join(source)) != own:
            period = _read(partition, own)
            return str(joined.holding(period.start, period.segment)) if period else partition
        return partition

    def holders(self, partition: str) -> dict[str, str]:
        """For each coarser side, its partition that holds this one."""
        if not (self._coarser and (period := self.period_of(partition))):
            return {}
        return {
            source: str(self._calendar_in_join(source).holding(period.start, period.segment))
            for source in self._coarser.get(period.kind, ())
        }

    def finer(self, source: str, partition: str) -> Iterator[str]:
        """The partitions for which this is the side's holder."""
        for kind, sources in self._coarser.items():
            if source in sources and (period := self.own_period(source, partition)):
                yield from map(str, period.parts(self._naming[kind]))

    def _calendar_in_join(self, source: str) -> Calendar:
        own = self._own[source]
        return self._naming[own.kind] if source in self._joined else own


def matching_of(trigger: Trigger) -> PeriodMatching:
    return _cached(trigger.on, trigger.assets)


@lru_cache(maxsize=4096)
def _cached(on: Formula[Source] | None, assets: tuple[Declaration, ...]) -> PeriodMatching:
    return PeriodMatching(Trigger(on, assets=assets))


def _read(partition: str, calendar: Calendar) -> Period | None:
    period = parse_period(partition, calendar.timezone, years=True)
    return period if period and period.kind == calendar.kind else None
