"""Looks along a workflow's or a key's queue for the next run, past those that a pause holds.

After the resume, they are still held until the runs that the pause let pass have started.
"""

from typing import TypeVar

from msgspec.structs import replace

from headrace_planner.core.state import Admission, KeyQueue

Queue = TypeVar("Queue", Admission, KeyQueue)

_PLACES_PER_STEP = 200


def holds_triggered_runs(queue: Admission | KeyQueue, is_paused: bool) -> bool:
    return is_paused or queue.head < queue.ahead_until


def places_to_look_at(first: int, queue: Queue, is_paused: bool) -> range:
    end = queue.ahead_until if first < queue.ahead_until and not is_paused else queue.tail
    return range(first, min(end, first + _PLACES_PER_STEP))


def after_looking(queue: Queue, head: int, next_place: int, is_paused: bool) -> Queue:
    """The next look goes on from `next_place` while runs are held, and else from the head."""
    ahead_until = queue.ahead_until if next_place < queue.ahead_until else 0
    held_until = next_place if is_paused or ahead_until > head else 0
    return replace(queue, head=head, held_until=held_until, ahead_until=ahead_until)
