"""A job's or task's notifications, and its duration warning."""

import re
from datetime import timedelta
from urllib.parse import quote

from headrace.authoring.notify import task_notify
from headrace.databricks.parsing.fields import Field
from headrace.databricks.parsing.unsupported_fields import STREAMING
from headrace_events.config.databricks import DatabricksSettings
from headrace_events.config.secret_store import key_of
from headrace_model.spec import Notify

_EVENTS = {
    "on_start": "start",
    "on_success": "success",
    "on_failure": "failure",
    "on_duration_warning_threshold_exceeded": "warn_after",
}
_METRICS = (
    "RUN_DURATION_SECONDS",
    *(f"STREAMING_BACKLOG_{unit}" for unit in ("BYTES", "RECORDS", "SECONDS", "FILES")),
)
_ADDRESS = re.compile(r"[^\s@,;]+@[^\s@,;]+")
_MAIL_SECRET = "smtp"
_DEFAULT_MAIL = (
    f"Mail goes through the mailto:// URL in the notifier's secret {_MAIL_SECRET!r}, as "
    "[databricks] email names no other, to: {}."
)
_UNMAPPED_DESTINATIONS = (
    "These destinations are not in [databricks.destinations], so each is taken to be the name "
    "of a secret that holds its URL: {}."
)


def notify_of(holder: Field, settings: DatabricksSettings, *, is_job: bool) -> Notify:
    mail, hooks = holder["email_notifications"], holder["webhook_notifications"]
    notify: Notify = {}
    for key, event in _EVENTS.items():
        targets = [_mail(address, settings) for address in mail[key].items()]
        targets += [_destination(hook["id"], settings) for hook in hooks[key].items()]
        if unique := tuple(dict.fromkeys(filter(None, targets))):
            notify[event] = unique
    options = holder["notification_settings"]
    # To Databricks these are failures too, unless it is told otherwise.
    quiet_if_skipped = [each["no_alert_for_skipped_runs"].flag() for each in (mail, options)]
    also = {
        "skipped": not any(quiet_if_skipped) and is_job,
        "cancelled": not options["no_alert_for_canceled_runs"].flag() and is_job,
        "retry": not is_job and not options["alert_on_last_attempt"].flag(),
    }
    if "failure" in notify:
        notify |= {event: notify["failure"] for event, is_wanted in also.items() if is_wanted}
    return notify


def warn_after_of(holder: Field) -> timedelta | None:
    thresholds = []
    for rule in holder["health"]["rules"].items():
        rule["op"].choice(("GREATER_THAN",))
        rule["value"].required()
        metric, value = rule["metric"].choice(_METRICS), rule["value"]
        if metric == "RUN_DURATION_SECONDS":
            thresholds.append(timedelta(seconds=value.integer()))
        else:
            rule.warn(STREAMING, metric)
    return min(filter(None, thresholds), default=None)


def _mail(given: Field, settings: DatabricksSettings) -> str | None:
    if not (address := given.text().strip()):
        return None
    if not _ADDRESS.fullmatch(address):
        given.error(f"{address!r:.80} is not one e-mail address.")
        return None
    if not settings.email:
        given.warn(_DEFAULT_MAIL, address)
    server = _checked(given, settings.email or _MAIL_SECRET)
    return server and f"{server}{'&' if '?' in server else '?'}to={quote(address, safe='@')}"


def _destination(given: Field, settings: DatabricksSettings) -> str | None:
    if not (id := given.required()):
        return None
    if id not in settings.destinations:
        given.warn(_UNMAPPED_DESTINATIONS, id)
    return _checked(given, settings.destinations.get(id, key_of(id)))


def _checked(given: Field, target: str) -> str | None:
    with given.reporting():
        return task_notify(target)["failure"][0]
    return None
