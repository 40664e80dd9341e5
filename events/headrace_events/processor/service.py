"""What a stateful service is made of."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from structlog.typing import FilteringBoundLogger

from headrace_events.installation.installation import Installation
from headrace_events.messages.base import Message
from headrace_events.messages.public import Alert
from headrace_events.processor.step import Core, Step
from headrace_events.topics import Topic


@dataclass(frozen=True)
class Service:
    """The description of a stateful service, from which a Processor runs it."""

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
    writes_status: bool = False
    # Called with each committed message.
    log_message: Callable[[FilteringBoundLogger, Message], None] = lambda log, message: None
    # I/O that runs for as long as the partition is owned. It is given the Processor, and sets
    # its `is_ready`.
    background_task: Callable[[Any], Coroutine[Any, Any, None]] | None = None
    # Called, besides publishing the alert, when a partition stops as the bus is not what it was.
    on_stopped: Callable[[Installation, Alert, FilteringBoundLogger], Awaitable[None]] | None = None
