"""Rolls hourly click counts up to days, and days up to months."""

from headrace import Asset, context, task, workflow

clicks = Asset("clicks", period="hour", timezone="Europe/Paris")
daily_clicks = Asset("daily-clicks", period="day", timezone="Europe/Paris")


def total_of_parts() -> int:
    """A roll-up's events are the last version of each of its parts, in order."""
    return sum(event.data["clicks"] for event in context().events)


@task(outlets=[daily_clicks])
def add_up_hours() -> int:
    total = total_of_parts()
    context().emit(daily_clicks, data={"clicks": total})
    return total


@task
def add_up_days() -> int:
    return total_of_parts()


@task
def average_of_days() -> float:
    return total_of_parts() / len(context().events)


@workflow(on=clicks.complete("day"), max_concurrent_runs=4)
def daily() -> None:
    add_up_hours()


@workflow(on=daily_clicks.complete("month"))
def monthly() -> None:
    add_up_days()


@workflow(on=daily_clicks.trailing(7))
def weekly_average() -> None:
    average_of_days()
