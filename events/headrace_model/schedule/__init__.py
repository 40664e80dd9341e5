"""When a cron expression fires, in the Unix or the Quartz dialect, in any time zone."""

from headrace_model.schedule.schedule import Schedule

__all__ = ["Schedule"]
