"""The description of a stateful service, from which the processor loop runs it."""

from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from structlog.typing import FilteringBoundLogger

from headrace_events.messages.base import Message
from headrace_events.processor.step import Core, Step
from headrace_events.topics import Topic

if TYPE_CHECKING:
    from headrace_events.processor.loop import Processor


@dataclass(frozen=True)
class Service:
    name: str
    changelog: Topic
    inputs: Sequence[Topic]
    make_core: Callable[[Step, int], Core]  # given the number of its partition
    timer_events: Any
    # A topic that every partition reads whole, and to its end before any other input.
    broadcast: Topic | None = None
    # The most records and changes in one transaction. More is faster, and holds others up longer.
    batch_entries: int = 2000
    # For a service that nothing waits on: how long it lets input gather between batches.
    linger_seconds: float = 0
    # Called with each committed message.
    log_message: Callable[[FilteringBoundLogger, Message], None] = lambda log, message: None
    # I/O that runs for as long as the partition is owned. It sets the processor's `is_ready`.
    background_task: Callable[["Processor"], Coroutine[Any, Any, None]] | None = None
