"""The notifier service: its topics, its core and its senders."""

from dataclasses import replace

from headrace.extras import importing
from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_events.processor.loop import Processor
from headrace_events.processor.service import Service
from headrace_events.system.aio import run_together
from headrace_notifier.core.lineage.declared import Options
from headrace_notifier.core.notifier import Notifier, TimerEvent
from headrace_notifier.delivery import Sender
from headrace_notifier.own_stop import notify_of_own_stop


async def _send_alerts(processor: Processor) -> None:
    await Sender(processor.installation, processor.log).run(processor)


_NOTIFIER = Service(
    name="notifier",
    changelog=topics.NOTIFIER_STATE,
    inputs=topics.INPUTS["notifier"],
    make_core=lambda step, partition: Notifier(step),
    timer_events=TimerEvent,
    broadcast=topics.DEPLOYMENTS,
    linger_seconds=0.1,
    background_task=_send_alerts,
    on_stopped=notify_of_own_stop,
)


def notifier_service(installation: Installation) -> Service:
    settings = installation.settings
    if not settings.openlineage_url:
        return _NOTIFIER
    with importing("openlineage"):
        from headrace_notifier.lineage.sender import send_lineage
        from headrace_notifier.lineage.sql_tables import tables_in

    async def send_both(processor: Processor) -> None:
        await run_together(_send_alerts(processor), send_lineage(processor))

    servers = settings.bus if "://" in settings.bus else None
    options = Options(settings.openlineage_namespace or settings.namespace, servers, tables_in)
    return replace(
        _NOTIFIER,
        make_core=lambda step, partition: Notifier(step, options),
        background_task=send_both,
    )
