"""Says what a formula waits for: each side, with the partitions and the periods that it lacks."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import islice

from headrace_model.errors import listed
from headrace_model.partitions import parse_period
from headrace_model.periods import Period, describe_ranges
from headrace_trigger.core.by_partition.join_sides import JoinSides
from headrace_trigger.core.by_partition.waiting_partitions import Group
from headrace_trigger.core.formulas import missing

# Of the waiting partitions, how many of the oldest are named, and as many of the recent ones.
IN_FULL = 2000
IN_BRIEF = 20
_PARTS_PER_WINDOW = 24  # a window with more counts as several
_LABELS_SHOWN = 8


def missing_inputs(
    sides: JoinSides, now: datetime, most: int = IN_FULL, *, only_ended: bool = False
) -> list[str]:
    """With `only_ended`, a roll-up's windows that are still under way are left out."""
    shared = sides.shared()
    groups: dict[str, list[Group]] = {}
    for group in sides.waiting.groups:
        if group.release is None:
            for source in set(missing(sides.formula, (shared | {*group.present}).__contains__)):
                groups.setdefault(source, []).append(group)
    if not groups:
        absent = dict.fromkeys(missing(sides.formula, shared.__contains__))
        return [_describe_next(sides, source, most) for source in absent]
    texts = {}
    for source in filter(groups.__contains__, sides.sources):
        recent = (now - timedelta(days=2)).date().isoformat()
        named = {
            partition
            for start in ("", recent)
            for partition in islice(sides.waiting.members(groups[source], start), most)
        }
        unnamed = sum(group.size for group in groups[source]) - len(named)
        if only_ended:
            named = {it for it in named if not is_under_way(sides, it, now)} or named
        texts[source] = _describe(sides, source, named, most)
        if unnamed:
            texts[source] += f", and for {unnamed:,} more"
    return list(texts.values())


def is_under_way(sides: JoinSides, partition: str, now: datetime) -> bool:
    """Whether it waits for a roll-up whose last part cannot be expected yet."""
    windows = (sides.window(source, partition) for source in sides.roll_ups)
    return any(window and window.end > now for window in windows)


def is_all_under_way(sides: JoinSides, now: datetime) -> bool:
    if not sides.roll_ups:
        return False
    oldest = list(islice(sides.waiting.members(sides.waiting.groups), IN_BRIEF))
    return bool(oldest) and all(is_under_way(sides, each, now) for each in oldest)


def _describe_next(sides: JoinSides, source: str, most: int) -> str:
    roll_up = sides.roll_ups.get(source)
    windows = list(islice(roll_up.next_windows(), most)) if roll_up else []
    return _describe_windows(sides, source, windows, most) if windows else source


def _describe(sides: JoinSides, source: str, partitions: Iterable[str], most: int) -> str:
    if source in sides.roll_ups:
        windows = set(filter(None, (sides.window(source, each) for each in partitions)))
        return _describe_windows(sides, source, windows, most) if windows else source
    periods, labels = [], []
    for partition in sorted({sides.matching.holders(it).get(source, it) for it in partitions}):
        period = sides.matching.own_period(source, partition) or parse_period(partition, "UTC")
        if period:
            periods.append(period)
        else:
            labels.append(partition)
    names = describe_ranges(periods), labels and listed(labels, _LABELS_SHOWN)
    return f"{source} for {', '.join(each for each in names if each)}"


def _describe_windows(sides: JoinSides, source: str, windows: Iterable[Period], most: int) -> str:
    roll_up, newest_first = sides.roll_ups[source], sorted(windows, key=_start, reverse=True)
    lacking: list[Period] = []
    parts_left, shown = most * _PARTS_PER_WINDOW, 0
    while shown < len(newest_first) and parts_left > 0:
        lacking += roll_up.lacking(newest_first[shown])
        parts_left -= roll_up.windows.size(newest_first[shown])
        shown += 1
    verb = "lacks" if len(newest_first) == 1 else "lack"
    text = f"{source} for {describe_ranges(newest_first)}, which {verb} {describe_ranges(lacking)}"
    return text if shown == len(newest_first) else f"{text} and earlier ones"


def _start(period: Period) -> datetime:
    return period.start
