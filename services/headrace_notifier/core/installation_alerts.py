"""Who is told of a stopped partition or a jump of the clock, which can concern any workflow."""

from collections.abc import Iterable

from headrace_events.installation.catalog import Deployed
from headrace_events.messages.public import Alert
from headrace_model.address import ROOT
from headrace_notifier.core.notification import Notification, truncated

_EVENTS = ("failure", "trigger_error")


def targets(deployed: Iterable[Deployed]) -> list[str]:
    """Each of those that hear of some workflow's failures or trigger errors, once."""
    of_workflows = [each.definition.notify.get(ROOT, {}) for each in deployed]
    return sorted({to for each in of_workflows for event in _EVENTS for to in each.get(event, ())})


def notification(alert: Alert) -> Notification:
    return Notification(alert.state, alert.time, alert.workflow, detail=truncated(alert.reason))
