"""The workflows that are simulated, what their tasks do, and how each run ought to end."""

import json
from datetime import timedelta
from functools import cache

from msgspec.structs import replace

from headrace import (
    Asset,
    Every,
    Pool,
    RunFinished,
    branch,
    run_workflow,
    sensor,
    task,
    workflow,
)
from headrace_events.messages.attempts import Outcome, Result
from headrace_events.messages.payloads import Payload
from tests.faults.simulation import claims, rates, rules
from tests.faults.simulation.scheduler import EPOCH
from tests.support.planning import build

ITEMS = [1, 2, 3]
POOL = Pool("db", slots=2)
TICKS = [EPOCH + timedelta(seconds=second) for second in (2, 7)]
RUN_TIMEOUT = timedelta(seconds=3)


@task
def work(*inputs): ...


@branch
def choose(counts): ...


@sensor(every="1s", pool=rates.POOL)
def landed(): ...


def step(name, **options):
    return work.options(name=name, retry_delay="500ms", **options)


@workflow(on=Asset("raw"), max_concurrent_runs=2)
def ingest():
    counts = step("load", retries=1, pool=POOL).map(step("list")())
    publish = step("publish", run_if="none_failed_min_one_success", outlets=[Asset("clean")])
    choose(counts) >> [step("rebuild")(), step("append")()] >> publish()


@workflow(on=Asset("clean") & Asset("rates"), overlap="coalesce")
def report():
    step("summarise", retries=1)()


@workflow(on=Asset("raw"), max_concurrent_runs=3)
def fragile():
    doomed = step("doomed", retries=1, pool=rates.POOL)()
    doomed >> step("after")()
    [step("flaky", retries=2, pool=rates.POOL)(), doomed] >> step("sweep", run_if="all_done")()


@workflow(on=RunFinished("fragile", state="failed"))
def audit():
    landed() >> run_workflow("child", name="delegate")
    step("job", pool=POOL)()


@workflow
def child():
    step("once")()


@workflow(
    on=Every("5s"),
    catchup="all",
    start=TICKS[0],
    end=TICKS[-1],
    timeout=RUN_TIMEOUT,
    max_concurrent_runs=3,
)
def hurried():
    step("quick")()


@cache
def specs():
    return [_with_notes(build(each)) for each in (ingest, report, fragile, audit, child, hurried)]


def _with_notes(spec):
    """As an Airflow operator is, the task that defers is given its notes."""
    nodes = [
        replace(node, body=replace(node.body, keeps_notes=True)) if node.id == "job" else node
        for node in spec.root.nodes
    ]
    return replace(spec, root=replace(spec.root, nodes=tuple(nodes)))


# Who must consume each event of an asset, or each failed run of a workflow.
LISTENERS = {
    "raw": ["ingest", "fragile"],
    "clean": ["report"],
    "rates": ["report"],
    "fragile": ["audit"],
    "entry": ["ledger"],
    "placed": ["checkout"],
    "baton": ["relay"],
}
RETRIES = {"load[]": 1, "summarise": 1, "doomed": 1, "flaky": 2}
# For a run that lost no runner and was not stopped, whatever else befell it.
OUTCOMES = {
    "ingest": {"list", "load", "load[0]", "load[1]", "load[2]", "choose", "rebuild", "publish"},
    "report": {"summarise"},
    "fragile": {"flaky", "sweep"},
    "audit": {"landed", "delegate", "job"},
    "child": {"once"},
    "hurried": {"quick"},
    "ledger": {"debit", "credit"},
    "relay": claims.TASKS,
}
OUTCOMES = {name: dict.fromkeys(tasks, "success") for name, tasks in OUTCOMES.items()}
OUTCOMES |= {name: {"handle": "success"} for name in rules.WORKFLOWS}
OUTCOMES["ingest"] |= {"append": "skipped"}
OUTCOMES["fragile"] |= {"doomed": "failed", "after": "upstream_failed"}
LOADED = [0, 10, 20]


def result_of(ready):
    attempt = ready.attempt
    if attempt.node == "doomed" or (attempt.node == "flaky" and ready.number == 1):
        return Result(Outcome.FAILED, error="As it was meant to.")
    if attempt.node == "landed" and attempt.dispatch == 1:
        return Result(Outcome.RESCHEDULED, again_after=1)
    value = LOADED[attempt.indexes[0]] if attempt.indexes else ITEMS
    chosen = ("rebuild",) if attempt.node == "choose" else None
    return Result(Outcome.SUCCEEDED, Payload(json.dumps(value)), chosen=chosen)
