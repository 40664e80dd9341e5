"""`headrace run`: one workflow, now, on an installation that is thrown away afterwards."""

import shlex
from collections.abc import Callable, Coroutine, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from headrace.client.async_client import AsyncClient
from headrace.client.deploy.draft import Draft
from headrace.client.deploy.submissions import source_of
from headrace.environments.store import store_folder
from headrace.history.documents import RunDocument
from headrace.history.local_copy import History
from headrace.loaders.project import LoadedProject
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import Installation, connect
from headrace_events.messages.runs import CancelRun
from headrace_events.system.logging import configure_logs
from headrace_events.system.temp_folders import temp_folder
from headrace_model.errors import UsageError, suggest
from headrace_model.policy import EVERY_QUEUE
from headrace_model.spec import ChildRun, EventWait, PartnerRun, Workflow
from headrace_model.triggers import Webhook
from headrace_server.wiring import RUN_ONCE_SERVICES, Services, stop_signals


def choose_workflows(loaded: LoadedProject, names: Sequence[str | None]) -> list[Workflow]:
    chosen = [choose_workflow(loaded, name) for name in names]
    _require_partners(loaded, chosen)
    return chosen


def choose_workflow(loaded: LoadedProject, name: str | None) -> Workflow:
    """None stands for the project's only workflow."""
    workflows = {each.name: each for each in loaded.workflows}
    if name is None and len(workflows) == 1 and not loaded.broken:  # it may mean a broken one
        return loaded.workflows[0]
    if name is None:
        raise UsageError(f"Say which workflow to run: {', '.join(sorted(workflows))}.")
    if name not in workflows:
        place = "in the files that load" if loaded.broken else "here"
        raise UsageError(f"There is no workflow {name!r} {place}. {suggest(name, workflows)}")
    return workflows[name]


def _require_partners(loaded: LoadedProject, started: Iterable[Workflow]) -> None:
    """With no trigger armed, a wait for a workflow that nothing starts would never end."""
    workflows = {each.name: each for each in loaded.workflows}
    reached = {each.name: each for each in started}
    waits = []
    for workflow in (queue := list(reached.values())):
        for node in workflow.root.all_nodes():
            if isinstance(node.body, PartnerRun):
                waits.append((workflow.name, node.body.workflow))
            elif isinstance(node.body, EventWait):
                _refuse_webhooks(node.name, node.body)
            elif isinstance(node.body, ChildRun):
                child = workflows.get(node.body.workflow)
                if child and child.name not in reached:
                    queue.append(reached.setdefault(child.name, child))
    for waiter, partner in waits:
        if loaded.broken and partner not in workflows:
            raise UsageError(
                f"{waiter!r} waits for a run of {partner!r}, which is in no file that loads."
            )
        if partner in workflows and partner not in reached:
            raise UsageError(
                f"{waiter!r} waits for a run of {partner!r}, and `run` arms no trigger that would "
                f"start one. To run that too, add --with {shlex.quote(partner)}."
            )


def _refuse_webhooks(task: str, wait: EventWait) -> None:
    if all(isinstance(source, Webhook) for source in wait.sources):
        raise UsageError(
            f"{task!r} waits for the {wait.sources[0]}, and `run` has no console to receive it. "
            "Use `headrace up`, or send the event in a test with headrace.testing."
        )


async def run_once(
    loaded: LoadedProject,
    settings: Settings,
    workflow: Workflow,
    partners: Sequence[Workflow],
    show_progress: Callable[[Installation, str], Coroutine[Any, Any, None]],
    **request: Any,
) -> RunDocument:
    """`show_progress` is given the run's id, and must return once the runs have ended."""
    with temp_folder() as folder, stop_signals() as signals:
        environments = store_folder(settings)
        settings = replace(
            settings,
            bus=str(folder / "bus"),
            cache_dir=str(folder),
            partitions=1,
            status_format="avro",  # nobody else reads this bus
            queues=(EVERY_QUEUE,),
            log_level="error",
        )
        # Keep using the usual cache of environments, which loading has just filled.
        store_folder(settings).symlink_to(environments)
        configure_logs(settings)
        async with (
            connect(settings, create=True) as installation,
            History.open(installation) as history,
            Services.running(installation, RUN_ONCE_SERVICES) as services,
        ):
            draft = Draft(loaded, source_of(loaded.path, None), None, arm_triggers=False)
            await draft.publish(installation, history)
            client = AsyncClient.over(installation, history)
            if partners and not request["partition"]:
                request["at"] = request["at"] or datetime.now(UTC)
            run_id = await client.start(workflow.name, **request)
            for partner in partners:
                same = {name: request[name] for name in ("at", "key", "partition")}
                await client.start(partner.name, **same)

            async def cancel_when_signalled() -> None:
                await signals.get()
                for run in await client.runs(limit=10**9):
                    await installation.publish(CancelRun(run.workflow, run.id, "Interrupted."))
                await installation.publish(CancelRun(workflow.name, run_id, "Interrupted."))
                await signals.get()

            await services.run_beside(show_progress(installation, run_id), cancel_when_signalled())
            return await client.show(run_id)
