"""The workflow spec: the plain data that every authoring format loads into."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from headrace_model.bindings import Binding
from headrace_model.errors import NewerFormat
from headrace_model.joins import RULES, Join
from headrace_model.params import Parameter
from headrace_model.policy import Policy
from headrace_model.triggers import Source, Trigger

SPEC_FORMAT = 4  # what this version writes. It reads the earlier ones too
DONE = "done"

CallbackEvent = Literal["on_success", "on_failure", "on_retry", "on_deadline"]
Notify: TypeAlias = dict[str, tuple[str, ...]]  # event -> Apprise URLs or the names of secrets
Overlap = Literal["queue", "coalesce", "skip", "replace"]
_Item = TypeVar("_Item")


class _Body(Struct, frozen=True, omit_defaults=True, tag=str.lower):
    pass


class Task(_Body, frozen=True):
    """Work for a runner. Only the kind itself reads `config`."""

    kind: str
    config: dict[str, Any] = {}
    inputs: dict[str, Binding] = {}
    # Airflow only: it can query the planner and start child runs, as well as keep notes.
    queries_planner: bool = field(default=False, name="converses")
    # It can save notes, which its later polls, retries and repairs are given.
    keeps_notes: bool = field(default=False, name="remembers")
    preload: str | None = None  # a module that its workers are forked with


class Map(_Body, frozen=True):
    """One instance of `scope` for each item. Its result lists theirs, in order."""

    over: tuple[Binding, ...]
    scope: Scope
    combine: Literal["zip", "product"] = "zip"
    concurrency: int | None = None
    if_empty: Literal["success", "skipped"] = "success"  # Airflow's are skipped
    # Airflow only: each instance in it counts as a parent of what follows, and its result lists
    # those of its output node that are not None, however the others have ended.
    is_airflow_map: bool = field(default=False, name="counts_singly")

    def items_at(self, lists: Sequence[Sequence[_Item]], index: int) -> list[_Item]:
        """What the instance with this index takes from each of the lists."""
        if self.combine == "zip":
            return [each[index] for each in lists]
        items = []
        for each in reversed(lists):
            index, position = divmod(index, len(each))
            items.append(each[position])
        return items[::-1]


class Loop(_Body, frozen=True):
    """One pass of `scope` after another, until the node `until` in it chooses DONE."""

    scope: Scope
    until: str
    max: int


class ChildRun(_Body, frozen=True):
    workflow: str
    params: dict[str, Binding] = {}
    wait: bool = True
    logical_time: datetime | None = None  # Airflow only: if not its parent's
    fails_if_skipped: bool = False  # Databricks only


class PartnerRun(_Body, frozen=True):
    """A wait for another workflow's matching run, or for one task of it."""

    workflow: str
    task: str | None = None


class EventWait(_Body, frozen=True):
    """A wait for an event of any of `sources` that has `key`, or else the run's key."""

    sources: tuple[Source, ...]
    lookback: timedelta
    key: Binding | None = None


class Approval(_Body, frozen=True):
    """A wait for a person's yes or no. A yes picks from `choices`, and fills in `params`."""

    question: str
    choices: tuple[str, ...] = ()
    multiple: bool = False
    params: tuple[Parameter, ...] = ()
    # Airflow only.
    details: str | None = None  # Markdown
    preselected: tuple[str, ...] = ()
    assignees: tuple[str, ...] = ()  # the names of the only users and tokens that may answer
    refusal: str | None = None  # why the task did not take the last answer, and asks again
    answer_within: timedelta | None = None  # after which the task resumes with no answer


class Sleep(_Body, frozen=True):
    duration: timedelta


Wait: TypeAlias = ChildRun | PartnerRun | EventWait | Approval | Sleep
Body: TypeAlias = Task | Map | Loop | Wait


class Node(Struct, frozen=True, omit_defaults=True):
    """`id` is unique in the workflow. `shown_as` differs only inside a mapped or repeated task."""

    id: str
    body: Body
    run_if: str | Join = "all_success"
    policy: Policy = Policy()
    callbacks: dict[CallbackEvent, Task] = {}
    shown_as: str | None = None
    where: str | None = None
    notify: Notify = {}

    @property
    def name(self) -> str:
        return self.shown_as or self.id

    @property
    def join(self) -> Join:
        return RULES[self.run_if] if isinstance(self.run_if, str) else self.run_if


class Edge(Struct, frozen=True, omit_defaults=True):
    """With `outcomes`, a branch edge: it is taken if its source chooses any one of them."""

    source: str  # inside an Airflow map, it may be a parent of the map
    target: str
    outcomes: tuple[str, ...] | None = None
    parts: tuple[str, ...] = ()  # Airflow only: if the source is a map, the nodes in it that count
    # False only for Airflow's setups and short circuits: the source is waited for, but counts
    # only as a branch or where the join names it.
    is_parent: bool = True


class Scope(Struct, frozen=True, omit_defaults=True):
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...] = ()
    output: Binding | None = None

    def all_nodes(self) -> Iterator[Node]:
        """The nodes of this scope, each followed by those inside it."""
        for node in self.nodes:
            yield node
            if isinstance(node.body, Map | Loop):
                yield from node.body.scope.all_nodes()

    def with_each_node(self, change: Callable[[Node], Node]) -> Scope:
        """`change` is given the nodes inside a map or loop, and not the map or loop itself."""
        nodes = (
            replace(node, body=replace(body, scope=body.scope.with_each_node(change)))
            if isinstance(body := node.body, Map | Loop)
            else change(node)
            for node in self.nodes
        )
        return replace(self, nodes=tuple(nodes))


class RunDeadline(Struct, frozen=True, omit_defaults=True):
    """When a run should have succeeded. By default it counts from when the run was requested."""

    after: timedelta
    from_logical_time: bool = False
    from_time: datetime | None = None


class Workflow(Struct, frozen=True, omit_defaults=True):
    name: str
    root: Scope
    format: int
    params: tuple[Parameter, ...] = ()
    trigger: Trigger = Trigger()
    # Which failures fail the run. Airflow and Databricks look only at tasks with no children.
    result_rule: Literal["any_failure", "leaves"] = "any_failure"
    max_concurrent_runs: int | None = 1  # None, for no limit, only in a workflow with keys
    max_runs_per_key: int | None = None  # set in every workflow with keys, and in no other
    overlap: Overlap = "queue"
    timeout: timedelta | None = None
    warn_after: timedelta | None = None
    notify: Notify = {}
    callbacks: dict[CallbackEvent, Task] = {}
    tags: tuple[str, ...] = ()
    description: str | None = None
    where: str | None = None
    queues_manual_runs: bool = False  # Airflow only: `overlap` spares runs with no events
    leaves: tuple[str, ...] = ()  # Airflow only: the tasks that decide the run's result
    deadlines: tuple[RunDeadline, ...] = ()  # Airflow only: each one missed calls `on_deadline`
    # Databricks only: defaults with references in them, which are filled in as a run starts.
    late_defaults: dict[str, Binding] = {}
    made_for: str | None = None  # the file that called a factory, if `where` is in that factory

    @property
    def file(self) -> str:
        """The file that is loaded to get it."""
        return self.made_for or file_of(self.where)

    @property
    def keeps_own_dates(self) -> bool:
        """An Airflow DAG or a Databricks job, whose runs are dated as in its own system."""
        return self.result_rule == "leaves"

    def runs_per_key(self, key: str | None, *, is_child: bool) -> int | None:
        """The limit on a run's key, if any. In a workflow with keys, no key counts as one key."""
        # A parent may start many children at once, in a workflow that knows nothing of keys.
        return self.max_runs_per_key or (1 if key is not None and not is_child else None)


def file_of(where: str | None) -> str:
    return (where or "").rpartition(":")[0]


class _Versioned(Struct):
    format: int


class _ResultRule(Struct):
    result_rule: str | None = None


def keeps_own_dates(json: bytes) -> bool:
    """As `Workflow.keeps_own_dates`, without decoding the graph."""
    spec = msgspec.json.decode(json, type=_ResultRule | None)
    return bool(spec and spec.result_rule == "leaves")


def decode_spec(json: bytes) -> Workflow:
    if msgspec.json.decode(json, type=_Versioned).format > SPEC_FORMAT:
        raise NewerFormat("A workflow was deployed by a newer Headrace. Upgrade.")
    return msgspec.json.decode(json, type=Workflow)
