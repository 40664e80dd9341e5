"""Sends one alert when a source cannot be read, and one when it recovers."""

from headrace_events.messages.public import Alert
from headrace_events.messages.trigger_inbox import SourceChecked
from headrace_events.processor.step import Step, Table
from headrace_model.names import derive_id

ERRORS = Table("source-error", str)  # workflow/source


def on_checked(step: Step, checked: SourceChecked) -> None:
    key = f"{checked.workflow}/{checked.source}"
    if step.get(ERRORS, key) == checked.error:
        return
    if checked.error:
        step.put(ERRORS, key, checked.error)
    else:
        step.delete(ERRORS, key)
    step.emit(
        Alert(
            id=derive_id(key, step.now),
            time=step.now,
            workflow=checked.workflow,
            state="trigger_error" if checked.error else "trigger_ok",
            reason=checked.error or f"The trigger {checked.source} no longer has an error.",
            triggers=(checked.source,),
        )
    )
