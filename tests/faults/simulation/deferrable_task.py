"""Plays a deferrable operator: it submits a job, waits with no slot, and resumes."""

import asyncio

import msgspec

from headrace_events.messages.attempts import Outcome, Result
from headrace_events.messages.task_queries import SaveNotes
from headrace_events.messages.work import Checkpoint, Work
from headrace_model.states import TaskState
from headrace_runner.protocol import Finished, QueryPlanner


async def play(ready, deferrals, responder, work_in_a_slot, fleet):
    random, promises = fleet.cluster.random, fleet.promises

    async def keep(notes, state):
        query = SaveNotes(notes, is_idle=state is TaskState.WAITING, status=(state, ""))
        reply = await responder.answer(ready, QueryPlanner(msgspec.json.encode(query)))
        return not reply.error

    async def trigger(deferral):
        try:
            await asyncio.sleep(random.choice((0.01, 1, 8)) * random.random() + fleet.least_wait)
        finally:
            if deferral.is_withdrawn:
                promises.on_job_killed(ready)
        return Finished(Outcome.RESCHEDULED, checkpoint=Checkpoint(b""))

    notes = msgspec.json.decode(ready.work.json, type=Work).history.notes
    if notes is None or notes.json != f"{ready.number}":
        await work_in_a_slot("execute")
    if not await keep(ready.number, TaskState.WAITING):
        return Result(Outcome.FAILED, error="It was superseded.")
    finished = await deferrals.defer(ready.attempt.id, trigger, can_move=True)
    if not finished.checkpoint:
        promises.on_wait_moved(ready)
        return Result(finished.outcome, error=finished.error)
    if not await keep(None, TaskState.RUNNING):
        return Result(Outcome.FAILED, error="It was superseded.")
    await work_in_a_slot("resume")
    return Result(Outcome.SUCCEEDED)
