"""Keeps reading the triggers that a deploy drops, while unfinished runs still listen to them.

A run keeps the graph that it started with, and so its `wait_for_event` and its `cancel_on`.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from headrace.history.local_copy import History
from headrace_events import topics
from headrace_model.triggers import Source, Trigger, WithRules, leaf_name


async def with_earlier_waits(history: History, name: str, old: Trigger, new: Trigger) -> Trigger:
    if not (dropped := dropped_leaves(old, new)):
        return new
    await history.catch_up(topics.RUN_STATUS)
    earlier = [(await history.spec(each)).trigger for each in history.runs.live_versions(name)]
    in_use = {leaf_name(leaf) for each in earlier for leaf in each.listens_to}
    if not (kept := [leaf for leaf in dropped if leaf_name(leaf) in in_use]):
        return new
    awaits = (*new.awaits, *(_with_new_options(leaf, new) for leaf in kept))
    lookback = max(each.lookback for each in (new, *earlier))
    return replace(new, awaits=awaits, lookback=lookback)


def dropped_leaves(old: Trigger, new: Trigger) -> list[Source]:
    names = set(map(leaf_name, new.listens_to))
    return [leaf for leaf in old.listens_to if leaf_name(leaf) not in names]


def notice_of(name: str, kept: Sequence[Source]) -> str:
    return (
        f"Unfinished runs of {name!r} still listen to {' and '.join(map(leaf_name, kept))}. "
        "That is read until the first deploy after they have ended."
    )


def _with_new_options(leaf: Source, new: Trigger) -> Source:
    """A source is read once, so with one secret and one config."""
    same = (each for each in (*new.leaves, *new.listens_to) if str(each) == str(leaf))
    current = next(same, leaf)
    assert isinstance(leaf, WithRules)
    assert isinstance(current, WithRules)
    return replace(current, rules=leaf.rules)
