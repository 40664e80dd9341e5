"""What is timed: each job, as a call of the client, a command and a page of the console."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from headrace import Client


@dataclass(frozen=True)
class Case:
    """`command` and `page` may name the estate as `e`, and what `given` made as `it`."""

    name: str  # it starts with the verb
    call: Callable | None = None  # of a client, the estate and `it`
    command: str | None = None
    page: str | None = None
    given: Callable | None = None  # of the estate. It runs before each timing
    grows: bool = False  # the job itself is ten times as large in the larger estate
    over_http: bool = True
    also: tuple[str, ...] = ()  # verbs that the call or the command is made of


def _run_of(workflow):
    return Case(
        f"start {workflow}, to its end",
        lambda c, e, _: _succeeded(c.start(workflow, wait=True)),
        f"start {workflow} --wait",
        grows=workflow != "small",
        also=("wait", "acknowledged"),
    )


def _succeeded(run):
    assert run.state == "success", run.reason


def _show(run):
    return Case(
        f"show {run}",
        lambda c, e, _: c.show(getattr(e, run)),
        f"show {{e.{run}}}",
        f"/runs/{{e.{run}}}",
        grows=run != "small",
    )


def _runs(flags, query, **filters):
    call = lambda c, e, _: c.runs(**filters)  # noqa: E731
    return Case(f"runs {flags}".strip(), call, f"runs {flags}", f"/runs?{query}")


def _page(path, grows=False):
    return Case(f"the page {path}", page=path, grows=grows)


def _failed(e):
    return e.start("flaky", "failed")


def _many_failed(e):
    if lacking := max(0, 20 * e.scale - len(e.client.runs("flaky", states=["failed"], limit=999))):
        e.start("flaky", "failed", lacking)


def _backed_up(e):
    e.client.backup(file := e.new_file())
    return file, e.new_file()


def _restore(_, e, it):
    with Client(it[1]) as empty:
        empty.restore(it[0])


def _named(make):
    def given(e):
        make(e.client, name := e.new_name())
        return name

    return given


# fmt: off
LOOKING = [
    Case("status", lambda c, e, _: c.status(), "status", "/healthz", grows=True),
    Case("doctor", lambda c, e, _: c.doctor(), "doctor", grows=True),
    Case("runners", lambda c, e, _: c.runners(), "runners", "/runners"),
    Case("queues", lambda c, e, _: c.queues(), page="/queues/default"),
    Case("workflows", lambda c, e, _: c.workflows(), "workflows", "/", grows=True),
    Case("parameters", lambda c, e, _: c.parameters("small"), page="/workflows/small/start"),
    Case("parse_params", lambda c, e, _: c.parse_params("small", {"region": "us"})),
    Case("repair_parameters", lambda c, e, _: c.repair_parameters(e.small)),
    Case("parse_run_params", lambda c, e, _: c.parse_run_params(e.small, {"region": "us"})),
    Case("assets", lambda c, e, _: c.assets(), "assets", grows=True),
    Case("awaited_assets", lambda c, e, _: c.awaited_assets(), grows=True),
    Case("partitions, all", lambda c, e, _: c.partitions("days", e.first, e.last),
         "partitions days --from {e.first} --to {e.last}", grows=True),
    # The segments that a month should have are known only from all of the asset's updates.
    Case("partitions, a month", lambda c, e, _: c.partitions("days", "2010-02", "2010-02"),
         "partitions days --from 2010-02 --to 2010-02", grows=True),
    Case("pending", lambda c, e, _: c.pending("held"), "pending held", "/workflows/held",
         grows=True),
    Case("dead_letters", lambda c, e, _: c.dead_letters(), "dead-letters", "/dead-letters",
         grows=True),
    Case("audit", lambda c, e, _: c.audit(limit=20), "audit --limit 20", "/audit"),
    Case("tokens", lambda c, e, _: c.tokens(), "token list", grows=True),
    Case("variables", lambda c, e, _: c.variables(), "variables list", grows=True),
    _runs("", ""),
    _runs("--state cancelled", "state=cancelled", states=["cancelled"]),
    _runs("--tag reports", "tag=reports", tag="reports"),
    _runs("keyed --key customer-1", "q=customer-1", workflow="keyed", key="customer-1"),
    Case("runs daily, all", lambda c, e, _: c.runs("daily", limit=10**6),
         "runs daily --limit 1000000", grows=True),
    Case("runs_between", lambda c, e, _: c.runs_between("daily", "2010-02-01", "2010-02-28")),
    Case("succeeded_with",
         lambda c, e, _: c.succeeded_with("daily", "load", [c.runs("daily", limit=1)[0].version]),
         grows=True),
    # Its dependants are sought among all workflows.
    Case("backfill of a day, as a trial",
         lambda c, e, _: c.backfill("daily", "2005-01-01", "2005-01-01", dry_run=True),
         "backfill daily --from 2005-01-01 --to 2005-01-01 --dry-run",
         "/workflows/daily/backfill?start=2005-01-01&end=2005-01-01", grows=True),
    Case("backfill_progress", lambda c, e, _: c.backfill_progress(e.backfill), grows=True),
    *map(_show, ("small", "graph", "fan", "large")),
    Case("logs", lambda c, e, _: list(c.logs(e.chatty)), "logs {e.chatty}",
         "/runs/{e.chatty}/log.txt", grows=True, also=("open_logs",)),
    Case("logs of a small run", lambda c, e, _: list(c.logs(e.small)), "logs {e.small}",
         "/runs/{e.small}/logs"),
    Case("logs of a map", lambda c, e, _: list(c.logs(e.fan)), "logs {e.fan}", grows=True),
    Case("report", lambda c, e, _: c.report(e.reporting, "tabulate"),
         "report {e.reporting} tabulate", "/runs/{e.reporting}/report?task=tabulate", grows=True),
    Case("why a run", lambda c, e, _: c.why(e.small), "why {e.small}", "/runs/{e.small}/details"),
    Case("why a task", lambda c, e, _: c.why(e.graph, "step"), "why {e.graph} step", grows=True),
    Case("why a workflow", lambda c, e, _: c.why("daily"), "why daily", "/workflows/daily"),
    Case("why a paused workflow", lambda c, e, _: c.why("held"), "why held", grows=True),
    Case("watch", lambda c, e, _: list(islice(c.watch("daily", from_start=True), 500 * e.scale)),
         grows=True),
    _page("/metrics", grows=True),
    _page("/assets", grows=True),  # unlike the verb, it lays out the lineage
    _page("/assets?at=days", grows=True),
    _page("/assets/periods?asset=days", grows=True),
    _page("/workflows/keyed/stream", grows=True),
    _page("/workflows/held/pending", grows=True),
    _page("/workflows/daily/grid"),
    _page("/workflows/daily/runs"),
    _page("/workflows/small/source"),
    _page("/workflows/graph/graph", grows=True),
    _page("/workflows/graph/grid", grows=True),
    _page("/runs/{e.graph}/timeline", grows=True),
    _page("/runs/{e.fan}/timeline", grows=True),
    _page("/runs/{e.fan}?task=step", grows=True),
    _page("/runs/{e.chatty}/log-pieces", grows=True),
    _page("/runs/{e.reporting}/reports", grows=True),
    _page("/runs/{e.large}/result.json?task=rows", grows=True),
]
DEVELOPING = [
    Case("init", command="init {it}", given=lambda e: e.new_file()),
    Case("next", command="next @daily -n {e.scale}00", grows=True),
    Case("validate", command="validate {e.project}", grows=True),
    Case("run", command="run {e.project} small", grows=True),
    Case("debug", command="debug {e.large} step {e.project}", grows=True),
    Case("deploy, unchanged", lambda c, e, _: c.deploy(e.project), "deploy {e.project}",
         grows=True, also=("submit",)),
]
ACTING = [
    Case("backup", lambda c, e, it: c.backup(it), "backup {it}", given=lambda e: e.new_file(),
         grows=True),
    Case("restore", _restore, "restore {it[0]} --bus {it[1]}", given=_backed_up, grows=True,
         over_http=False),
    Case("prune, as a trial", lambda c, e, _: c.prune("1s", dry_run=True),
         "prune --older-than 1s --dry-run", grows=True),
    Case("start", lambda c, e, _: c.why(c.start("small")), "start small"),
    *map(_run_of, ("small", "graph", "fan", "large", "typed", "cached", "chatty", "kinds")),
    Case("emit", lambda c, e, _: c.emit("unheard"), "emit unheard"),
    Case("emit a period", lambda c, e, _: c.emit("days", partition="2009-01-01"),
         "emit days --partition 2009-01-01"),
    Case("produce", lambda c, e, _: c.produce("clicks", 1), "produce clicks --data 1"),
    Case("a webhook", lambda c, e, _: e.hook(), over_http=False),
    Case("approvals", lambda c, e, it: c.approvals(it), given=lambda e: e.asked()),
    Case("parse_approval_params", lambda c, e, it: c.parse_approval_params(it, "ask", {}),
         given=lambda e: e.asked()),
    Case("approve", lambda c, e, it: c.approve(it), "approve {it}", given=lambda e: e.asked()),
    Case("cancel", lambda c, e, it: c.cancel(it), "cancel {it}", given=lambda e: e.asked()),
    Case("cancel_runs", lambda c, e, _: c.cancel_runs("asking"), "cancel --workflow asking",
         given=lambda e: e.start("asking", "running", 20 * e.scale), grows=True),
    Case("repair", lambda c, e, it: c.repair(it), "repair {it}", given=_failed),
    Case("mark", lambda c, e, it: c.mark(it, "divide", "success"), "mark {it} divide success",
         given=_failed),
    Case("rerun", lambda c, e, _: c.rerun(e.small, "step"), "rerun {e.small} step"),
    Case("repair_runs", lambda c, e, _: c.repair_runs("flaky"), "repair --workflow flaky",
         given=_many_failed, grows=True),
    Case("backfill", lambda c, e, it: c.backfill("daily", *it, concurrency=50),
         "backfill daily --from {it[0]} --to {it[1]} --concurrency 50 --no-wait",
         given=lambda e: e.new_days(), grows=True),
    Case("pause", lambda c, e, _: c.pause("small"), "pause small",
         given=lambda e: e.client.resume("small")),
    Case("discard", lambda c, e, _: c.discard("flooded"), "discard flooded --all",
         given=lambda e: e.flood(), grows=True),
    Case("resume", lambda c, e, _: c.resume("flooded"), "resume flooded",
         given=lambda e: e.flood(), grows=True),
    # The letter is sought among all that retention has kept.
    Case("replay", lambda c, e, it: c.replay(it, dismiss=True), "replay {it} --dismiss",
         given=lambda e: e.spoil(), grows=True),
    Case("replay_all", lambda c, e, _: c.replay_all("strict", dismiss=True),
         "replay --workflow strict --dismiss", given=lambda e: e.spoil(), grows=True),
    Case("set_variable", lambda c, e, _: c.set_variable("region", 1), "variables set region 1"),
    Case("delete_variable", lambda c, e, it: c.delete_variable(it), "variables delete {it}",
         given=_named(lambda c, name: c.set_variable(name, 1))),
    Case("create_token", lambda c, e, it: c.create_token(it), "token create {it}",
         given=lambda e: e.new_name()),
    Case("revoke_token", lambda c, e, it: c.revoke_token(it), "token revoke {it}",
         given=_named(lambda c, name: c.create_token(name))),
]
# fmt: on
CASES = LOOKING + DEVELOPING + ACTING
# The verbs and commands that have no case, and why.
UNTIMED = {
    "repair_bus": "it needs a damaged bus",
    "headrace up": "the part `history` times its start",
    "headrace serve": "the parts `costs` and `spread` run it",
    "headrace watch": "it never ends",
}
