"""The runs that a pause held start with the code that is deployed when it ends.

People pause in order to deploy a fix. The events that it held get the new code too, so the outcome
does not depend on whether an event had already become a queued run.
"""

from msgspec.structs import replace

from headrace_events.messages.runs import PauseChanged
from headrace_events.processor.step import Step
from headrace_model.errors import BadValue
from headrace_model.params import resolve_params
from headrace_planner.core import key_queues, run_events
from headrace_planner.core.run_context import RunContext, graph_of, params_still_declared
from headrace_planner.core.state import RESUMES, Resume


def on_resume(step: Step, change: PauseChanged) -> None:
    if change.release:
        step.put(RESUMES, change.workflow, Resume(_sent_at(step), change.release))


def on_queued(ctx: RunContext) -> None:
    """By when it was sent, as a later request can be read before a resume, on its other topic."""
    if ctx.run.is_queued_by_trigger:
        sent_at, resume = _sent_at(ctx.step), ctx.step.get(RESUMES, ctx.workflow)
        ctx.update_run(sent_at=max(sent_at, resume.sent_at) if resume else sent_at)


def adopt(ctx: RunContext) -> str | None:
    """For a run that leaves its queue. It gives a reason if the run cannot use the new code."""
    run, request = ctx.run, ctx.run.request
    resume = ctx.step.get(RESUMES, ctx.workflow) if run.is_queued_by_trigger else None
    if not resume or run.sent_at >= resume.sent_at:
        return None
    if resume.release.version == request.release.version:
        return None
    old, new = ctx.graph, graph_of(ctx.step, ctx.caches, resume.release)
    old_queue, new_queue = (key_queues.name_of(request, each.workflow) for each in (old, new))
    if old_queue != new_queue or old.workflow.deadlines != new.workflow.deadlines:
        return "A deploy during the pause changed how its runs are limited or timed. Repair it."
    try:
        params = resolve_params(new.workflow.params, params_still_declared(request, new))
    except BadValue as problem:
        return f"Its parameters do not fit the code that was deployed during the pause. {problem}"
    run_events.stop_listening(ctx)
    ctx.graph = new
    ctx.update_run(request=replace(ctx.run.request, release=resume.release, params=params))
    run_events.start_listening(ctx)
    return None


def _sent_at(step: Step) -> float:
    return step.origin.appended_at if step.origin else step.now.timestamp()
