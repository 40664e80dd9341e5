"""The workflows that a backfill reaches, and the runs that each can be expected to have."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from graphlib import TopologicalSorter
from operator import attrgetter
from typing import TypeAlias

from headrace.client.backfill_slots import Slot
from headrace_events.installation.catalog import Definition
from headrace_events.messages.backfills import Stage
from headrace_model.partitions import parse_period, periods_updated
from headrace_model.periods import PERIOD_KINDS, Calendar, Period
from headrace_model.project_rules import Relations
from headrace_model.spec import PartnerRun, Workflow
from headrace_model.states import RunState
from headrace_model.triggers import Asset, RunEnd, Source, Trigger
from headrace_model.validation import find_cycle

_Deployed: TypeAlias = Mapping[str, Definition]
_When: TypeAlias = Period | datetime  # what a run is for
Present: TypeAlias = Mapping[str, Collection[str]]  # by asset with a period, its partitions


def dependants_of(root: str, deployed: _Deployed) -> dict[str, tuple[str, ...]]:
    """Each with the workflows whose runs can start it, and after all of those."""
    followers: dict[str, list[str]] = {}
    for name, each in deployed.items():
        if name != root and each.trigger.joins_backfills:
            for cause in each.relations.started_by:
                followers.setdefault(cause, []).append(name)
    after: dict[str, set[str]] = {root: set()}
    for upstream in (reached := [root]):
        for name in {it for each in _effects(upstream, deployed) for it in followers.get(each, ())}:
            if name not in after:
                reached.append(name)
            after.setdefault(name, set()).add(upstream)
    ordered = {name: sorted(after[name]) for name in sorted(after)}
    while cycle := find_cycle(ordered):  # through a child that has allow_cycle
        ordered[cycle[1]].remove(cycle[0])
        ordered[cycle[1]] = ordered[cycle[1]] or [root]
    names = TopologicalSorter(ordered).static_order()
    return {name: tuple(ordered[name]) for name in names if name != root}


def stages_of(
    root: str,
    after: Mapping[str, Sequence[str]],
    deployed: _Deployed,
    specs: Mapping[str, Workflow],
) -> tuple[Stage, ...]:
    """A run that waits for a later stage would wait for ever if that stage were held."""
    effects = {name: _effects(name, deployed) for name in (root, *after)}
    awaited = {}
    for name, own in effects.items():
        wanted = {it for each in own & specs.keys() for it in _awaited_by(specs[each])}
        awaited[name] = [it for it in after if it != name and not wanted.isdisjoint(effects[it])]
    not_held: list[str] = []
    if find_cycle({name: [*after.get(name, ()), *awaited[name]] for name in effects}):
        not_held = [name for each in awaited.values() for name in each]
        for name in not_held:
            not_held.extend(it for it in after.get(name, ()) if it not in not_held)
    return tuple(Stage(name, tuple(each), name not in not_held) for name, each in after.items())


def workflows_run(names: Iterable[str], deployed: _Deployed) -> set[str]:
    """Those, and the children that they may start."""
    return {each for name in names for each in _effects(name, deployed) if each in deployed}


def forecast(
    root: str,
    slots: Sequence[Slot],
    timezone: str,
    after: Mapping[str, Sequence[str]],
    deployed: _Deployed,
    present: Present,
) -> dict[str, list[Slot]]:
    """The dependants' runs, if every run succeeds and every filter takes its events."""
    if not after:
        return {}
    runs: dict[str, set[_When]] = {
        root: {parse_period(it.partition, timezone, years=True) or it.logical_time for it in slots}
    }
    for name, upstream in after.items():
        trigger = deployed[name].trigger
        sides = {}
        for leaf in trigger.leaves:
            cause = _cause_of(leaf)
            causes = (
                it for each in upstream if cause in _effects(each, deployed) for it in runs[each]
            )
            sides[leaf] = _Side(trigger, leaf, causes, present)
        runs[name] = _joined(trigger, sides)
    return {name: sorted(map(_slot_of, runs[name]), key=_order) for name in after}


class _Side:
    """What a backfill brings to one leaf of a dependant's formula."""

    def __init__(
        self, trigger: Trigger, leaf: Source, causes: Iterable[_When], present: Present
    ) -> None:
        self.calendar, self._windows = trigger.leaf_calendar(leaf), trigger.windows_of(leaf)
        self.changed, self._parts = set(causes), set[Period]()
        self._present: Collection[str] = ()
        if isinstance(leaf, Asset) and (calendar := trigger.calendar_of(leaf.name)):
            parts = {part for each in self.changed for part in _updated(calendar, each)}
            self._parts, self._present = parts, present[leaf.name]
            self.changed = {*parts}
            if windows := self._windows:
                ordered = sorted(parts, key=attrgetter("start"))  # as windows are cached
                touched = {window: None for it in ordered for window, _ in windows.holding(it)}
                self.changed = {*filter(self._is_there, touched)}

    def has(self, when: _When) -> bool:
        if when in self.changed:
            return True
        if not (self.calendar and isinstance(when, Period)):
            return False
        holder = when.within(self.calendar)
        return holder is not None and self._is_there(holder)

    def _is_there(self, period: Period) -> bool:
        parts = self._windows.parts(period) if self._windows else [period]
        return all(part in self._parts or str(part) in self._present for part in parts)


def _joined(trigger: Trigger, sides: Mapping[Source, _Side]) -> set[_When]:
    assert trigger.on
    candidates = {when for side in sides.values() for when in side.changed}
    for pair in trigger.on.joined_pairs():  # a coarse period runs each finer one that it holds
        if all(calendars := [sides[leaf].calendar for leaf in pair]):
            finer = min(filter(None, calendars), key=lambda each: PERIOD_KINDS.index(each.kind))
            changed = (when for leaf in pair for when in sides[leaf].changed)
            candidates |= {part for when in changed for part in _updated(finer, when)}
    return {
        when
        for when in candidates
        if trigger.on.holds(lambda leaf, when=when: sides[leaf].has(when))  # type: ignore[misc]
    }


def _updated(calendar: Calendar, when: _When) -> list[Period]:
    if isinstance(when, Period):
        return [when] if when.calendar == calendar else when.parts(calendar)
    return periods_updated(calendar, None, when)


def _slot_of(when: _When) -> Slot:
    return Slot(when.start, str(when)) if isinstance(when, Period) else Slot(when)


def _order(slot: Slot) -> tuple[datetime, str]:
    return slot.logical_time, slot.partition or ""


def _cause_of(leaf: Source) -> str | None:
    """What a successful run must have among its effects, to give this leaf an event."""
    if isinstance(leaf, RunEnd):
        return leaf.workflow if RunState.SUCCESS in leaf.states else None
    return f"[{leaf.name}]" if isinstance(leaf, Asset) else None


def _effects(workflow: str, deployed: _Deployed) -> set[str]:
    """It and its children, and the assets that they update, written as in `Relations`."""
    for name in (effects := [workflow]):
        relations = deployed[name].relations if name in deployed else Relations()
        effects.extend(each for each in relations.starts if each not in effects)
    return set(effects)


def _awaited_by(spec: Workflow) -> Iterator[str]:
    yield from filter(None, map(_cause_of, spec.trigger.awaits))
    yield from (it.body.workflow for it in spec.root.all_nodes() if isinstance(it.body, PartnerRun))
