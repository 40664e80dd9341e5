"""Airflow's conditions beyond the plain trigger rules, as joins."""

from collections.abc import Iterable

from headrace_model.formula import Formula, only
from headrace_model.joins import AIRFLOW_RULES, FAILURES, TAKEN, Ended, Ending, Join

# The join of a mapped group itself. Each task in it then follows its own rule.
AFTER_ALL = Join("all_done", Formula("all"), Formula("any"), waits_for_all=True)


def _any(tasks: Iterable[str], *endings: Ending) -> Formula[Ended]:
    return Formula("any", tuple(only(Ended(endings, task)) for task in tasks))


def teardown(setups: list[str]) -> Join:
    """It runs once all have ended, if one of its setups succeeded or it has none."""
    if not setups:
        return AIRFLOW_RULES["all_done"]
    runs, fails = _any(setups, Ending.SUCCESS), _any(setups, *FAILURES)
    return Join("all_done_setup_success", TAKEN & runs, TAKEN & fails, waits_for_all=True)


def requiring(join: Join, tasks: Iterable[str], started: Iterable[str] = ()) -> Join:
    """Besides the join, `tasks` must have succeeded, and `started` not be upstream_failed."""
    tasks = list(tasks)
    failed = _any(tasks, *FAILURES) | _any(started, Ending.UPSTREAM_FAILED)
    skipped = _any(tasks, Ending.SKIPPED)
    if not failed.terms:
        return join
    fails = (TAKEN & failed) | (~skipped & join.fails)
    return Join(join.name, join.runs & ~failed & ~skipped, fails, join.waits_for_all)
