"""When a node runs, given how its parents ended.

Every rule of Airflow and Databricks Jobs depends only on *which* endings occur among the
parents, never on how many. So a node keeps a set and a counter, however wide its fan-in.
"""

from collections.abc import Iterator
from enum import Enum, StrEnum, auto
from functools import cached_property, lru_cache
from itertools import combinations

from msgspec import Struct

from headrace_model.formula import Formula, only
from headrace_model.states import TaskState


class Ending(StrEnum):
    """How a parent ended, as its child's join sees it."""

    SUCCESS = "success"
    FAILED = "failed"
    UPSTREAM_FAILED = "upstream_failed"
    SKIPPED = "skipped"
    UNTAKEN = "untaken"  # the parent is a branch that succeeded and chose other edges

    @staticmethod
    def of(state: TaskState) -> "Ending":
        return Ending.FAILED if state.is_failure or state is TaskState.CANCELLED else Ending(state)


class Ended(Struct, frozen=True, omit_defaults=True):
    """True if the parent `source`, or else any parent, ended in one of these ways."""

    endings: tuple[Ending, ...]
    source: str | None = None


class Join(Struct, frozen=True, omit_defaults=True, cache_hash=True, dict=True):
    """Run if `runs` holds; if not, end as upstream_failed if `fails` holds; else be skipped."""

    name: str
    runs: Formula[Ended]
    fails: Formula[Ended]
    waits_for_all: bool = False

    @cached_property
    def sources(self) -> frozenset[str]:
        """The parents that the formula names."""
        return frozenset(leaf.source for leaf in self.runs.leaves() if leaf.source)


class Verdict(Enum):
    RUN = auto()
    SKIP = auto()
    UPSTREAM_FAILED = auto()


FAILURES = (Ending.FAILED, Ending.UPSTREAM_FAILED)
# A node waits for its branch parents before any verdict, so UNTAKEN is never still to come.
_STILL_POSSIBLE = (Ending.SUCCESS, *FAILURES, Ending.SKIPPED)


@lru_cache(maxsize=4096)
def decide(
    join: Join, seen: frozenset[Ending], named: frozenset[tuple[str, Ending]], more: int
) -> Verdict | None:
    """The verdict, or None if the `more` parents yet to end could still change it."""
    if more and join.waits_for_all:
        return None
    verdicts = {_verdict(join, seen | added, named) for added in _continuations(more)}
    return verdicts.pop() if len(verdicts) == 1 else None


def _continuations(more: int) -> Iterator[frozenset[Ending]]:
    for size in range(min(more, 1), min(more, len(_STILL_POSSIBLE)) + 1):
        yield from map(frozenset, combinations(_STILL_POSSIBLE, size))


def _verdict(
    join: Join, seen: frozenset[Ending], named: frozenset[tuple[str, Ending]]
) -> Verdict | None:
    def test(leaf: Ended) -> bool | None:
        if leaf.source is None:
            return not seen.isdisjoint(leaf.endings)
        endings = {ending for source, ending in named if source == leaf.source}
        return not endings.isdisjoint(leaf.endings) if endings else None

    runs = join.runs.holds(test)
    if runs is not False:
        return Verdict.RUN if runs else None
    fails = join.fails.holds(test)
    if fails is not False:
        return Verdict.UPSTREAM_FAILED if fails else None
    return Verdict.SKIP


@lru_cache(maxsize=256)
def may_run_early(join: Join) -> bool:
    """Whether the node can start while one of its parents has not ended."""
    if join.sources:
        return True
    return any(
        decide(join, seen, frozenset(), 1) is Verdict.RUN
        for seen in (frozenset[Ending](), *_continuations(len(_STILL_POSSIBLE)))
    )


@lru_cache(maxsize=256)
def needs_parents_to_have_run(join: Join) -> bool:
    """Whether the node never runs after a parent that was itself not run."""
    return not join.sources and all(
        seen <= {Ending.SUCCESS, Ending.FAILED}
        for seen in _continuations(len(_STILL_POSSIBLE))
        if decide(join, seen, frozenset(), 0) is Verdict.RUN
    )


def _some(*endings: Ending) -> Formula[Ended]:
    return only(Ended(endings))


_ALWAYS = Formula[Ended]("all")
_NEVER = Formula[Ended]("any")
_success, _skip, _failure = _some(Ending.SUCCESS), _some(Ending.SKIPPED), _some(*FAILURES)
TAKEN = ~_some(Ending.UNTAKEN)


def _airflow(
    name: str, runs: Formula[Ended], fails: Formula[Ended] = _NEVER, *, waits: bool = False
) -> Join:
    # A branch skips the children that it did not choose, whatever their rule.
    return Join(name, TAKEN & runs, TAKEN & fails, waits)


def formula_join(condition: Formula[Ended], name: str) -> Join:
    """A user's own formula. It ends as upstream_failed if a parent it needed went wrong."""
    needed = dict.fromkeys(
        leaf.source for leaf in condition.leaves() if Ending.FAILED not in leaf.endings
    )
    went_wrong = Formula("any", tuple(only(Ended(FAILURES, source)) for source in needed))
    return _airflow(name, condition, went_wrong)


AIRFLOW_RULES = {
    join.name: join
    for join in (
        _airflow("all_success", ~_failure & ~_skip, _failure),
        _airflow("all_failed", ~_success & ~_skip),
        _airflow("all_skipped", ~_success & ~_failure),
        _airflow("all_done", _ALWAYS, waits=True),
        _airflow("all_done_min_one_success", _success & ~_skip, ~_skip),
        _airflow("one_success", _success, _failure),
        _airflow("one_failed", _failure),
        _airflow("one_done", _some(Ending.SUCCESS, Ending.FAILED)),
        _airflow("none_failed", ~_failure, _failure),
        _airflow("none_failed_min_one_success", ~_failure & _success, _failure),
        _airflow("none_skipped", ~_skip),
        _airflow("always", _ALWAYS),
    )
}

# Here an untaken edge is an excluded parent, and stops a task only under ALL_SUCCESS.
DATABRICKS_RULES = {
    name: Join(name, runs, fails, waits_for_all=True)
    for name, runs, fails in (
        ("ALL_SUCCESS", TAKEN & _success & ~_failure, _failure),
        ("AT_LEAST_ONE_SUCCESS", _success, _failure),
        ("NONE_FAILED", _success & ~_failure, _failure),
        ("ALL_DONE", _success | _failure, _NEVER),
        ("AT_LEAST_ONE_FAILED", _failure, _NEVER),
        ("ALL_FAILED", ~_some(Ending.SUCCESS, Ending.SKIPPED, Ending.UNTAKEN), _NEVER),
    )
}

RULES = AIRFLOW_RULES | DATABRICKS_RULES
