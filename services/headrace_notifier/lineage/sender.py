"""Sends a partition's backlog of events, one at a time and in order.

While the receiver is unavailable, the first event is tried again and again. An event that it
refuses is passed over, with the end that belongs to it, and is tried again in the next round. It
becomes a dead letter only if the receiver takes other events between its refusals, as one that
refuses everything is more likely broken than right.
"""

import asyncio
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

from headrace_events.processor.loop import Processor
from headrace_events.system.aio import monotonic
from headrace_events.system.threads import in_own_thread
from headrace_notifier.core.lineage.backlog import (
    EVENTS,
    AttemptName,
    LineageEvent,
    Rejected,
    RunName,
    Tried,
)
from headrace_notifier.core.outbox import key_of
from headrace_notifier.lineage.receiver import Answer, Receiver, Verdict
from headrace_notifier.requests_internals import authorities_file

FIRST_DELAY_SECONDS = 0.5
_LONGEST_DELAY_SECONDS = 60
_POST_SECONDS = 90  # for a receiver that answers a byte at a time
_PAGE = 200
_REPORT_SECONDS = 1  # what is not reported is sent again after a crash
_MOST_REFUSALS = {Verdict.INVALID: 1, Verdict.CRASHED: 10}

_Subject: TypeAlias = tuple[RunName, AttemptName | None]


@dataclass
class _Refusals:
    accepted_before: int  # how many events the receiver had accepted at the last one
    count: int = 0  # of those that followed its acceptance of another event


async def send_lineage(processor: Processor) -> None:
    settings = processor.installation.settings
    with authorities_file() as trusted, closing(Receiver(settings, trusted)) as receiver:
        await _Sender(processor, receiver).run()


class _Sender:
    def __init__(self, processor: Processor, receiver: Receiver) -> None:
        self._processor = processor
        self._receiver = receiver
        self._cursor = 0
        self._passed_over: set[_Subject] = set()  # in this round
        self._refusals: dict[_Subject, _Refusals] = {}
        self._accepted_count = 0
        self._accepted: list[int] = []
        self._rejected: list[Rejected] = []
        self._error: str | None = None
        self._reported_at = monotonic()

    async def run(self) -> None:
        delay = FIRST_DELAY_SECONDS
        while True:
            while not self._passed_over:
                delay = FIRST_DELAY_SECONDS
                await self._send_new()
            next_round = monotonic() + delay
            while monotonic() < next_round or self._page():
                await self._send_new(wait_until=next_round)
            self._cursor, self._passed_over = 0, set()
            while self._page():
                await self._send_new()
            delay = min(2 * delay, _LONGEST_DELAY_SECONDS)

    def _page(self) -> list[tuple[str, bytes]]:
        rows = self._processor.state.scan(EVENTS.prefix, EVENTS.prefix + key_of(self._cursor))
        return list(islice(rows, _PAGE))

    async def _send_new(self, wait_until: float | None = None) -> None:
        """Sends the next page, or else waits until there may be one."""
        if not (page := self._page()):
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_until and wait_until - monotonic()):
                    await self._processor.next_commit()
            return
        for key, row in page:
            number = int(key.removeprefix(EVENTS.prefix))
            await self._send(number, EVENTS.decode(row))
            self._cursor = number + 1
            if monotonic() - self._reported_at > _REPORT_SECONDS:
                await self._report()
        await self._report()

    async def _send(self, number: int, event: LineageEvent) -> None:
        if (subject := (event.run, event.attempt)) in self._passed_over:
            return
        answer = await self._post_until_answered(event)
        if answer.verdict is Verdict.ACCEPTED:
            self._accepted.append(number)
            self._accepted_count += 1
            self._refusals.pop(subject, None)
        elif self._is_refused_for_good(subject, answer.verdict):
            reason = (
                f"The OpenLineage event {event.type} of {event.job} in run {event.run.run_id} "
                f"was rejected. {answer.error}"
            )
            self._rejected.append(Rejected(number, reason, answer.json))
            if event.type != "START":
                del self._refusals[subject]
        else:
            self._passed_over.add(subject)
            self._set_error(answer.error)
            await asyncio.sleep(FIRST_DELAY_SECONDS / 10)  # in case it refuses all of them
        if not self._passed_over:
            self._set_error(None)

    def _is_refused_for_good(self, subject: _Subject, verdict: Verdict) -> bool:
        refusals = self._refusals.setdefault(subject, _Refusals(self._accepted_count))
        refusals.count += refusals.accepted_before < self._accepted_count
        refusals.accepted_before = self._accepted_count
        return refusals.count >= _MOST_REFUSALS[verdict]

    async def _post_until_answered(self, event: LineageEvent) -> Answer:
        delay = FIRST_DELAY_SECONDS
        while (answer := await self._post(event)).verdict is Verdict.UNAVAILABLE:
            self._set_error(answer.error)
            await self._report()
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY_SECONDS)
        return answer

    async def _post(self, event: LineageEvent) -> Answer:
        try:
            return await asyncio.wait_for(in_own_thread(self._receiver.post, event), _POST_SECONDS)
        except TimeoutError:
            problem = f"{self._receiver.url} did not finish its answer in {_POST_SECONDS} s."
            return Answer(Verdict.UNAVAILABLE, problem)
        except Exception as error:  # it must not stop the alerts, and its text may quote the key
            return Answer(Verdict.CRASHED, f"The OpenLineage client raised {type(error).__name__}.")

    def _set_error(self, error: str | None) -> None:
        if error and error != self._error:
            self._processor.log.warning("lineage not delivered", error=error)
        elif self._error and not error:
            self._processor.log.info("lineage is delivered again")
        self._error = error

    async def _report(self) -> None:
        tried = Tried(tuple(self._accepted), tuple(self._rejected), self._error)
        self._accepted, self._rejected, self._reported_at = [], [], monotonic()
        await self._processor.hand_over(tried)
