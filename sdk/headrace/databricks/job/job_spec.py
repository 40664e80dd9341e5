"""A job as a workflow's spec: its parameters, tasks and dependencies."""

import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cache
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from headrace.databricks.job.asset_tags import with_assets
from headrace.databricks.job.context import JobContext
from headrace.databricks.job.dynamic_values import JobSymbols, References
from headrace.databricks.job.environments import Environments
from headrace.databricks.job.notifications import notify_of, warn_after_of
from headrace.databricks.job.task_types import COMMIT, PLACEHOLDER, TaskTranslator
from headrace.databricks.job.triggers import TriggerTranslator
from headrace.databricks.parsing.fields import Field, TooLarge
from headrace.kinds.scripts.git_source import require_plain_url
from headrace_model.bindings import ALL_VALUES, Binding, Literal, Output
from headrace_model.errors import UsageError, suggest
from headrace_model.formula import Formula
from headrace_model.graph import reachable
from headrace_model.joins import DATABRICKS_RULES, Join
from headrace_model.names import require_name
from headrace_model.params import Parameter, ParamType
from headrace_model.policy import Policy, Retries
from headrace_model.spec import SPEC_FORMAT, Body, ChildRun, Edge, Map, Node, Scope, Task, Workflow

_MAX_ITEMS = 1000  # tasks, and parameters
_UNLIMITED_RETRIES = 10**9
_CONTINUOUS_RETRIES = Retries(3, (timedelta(seconds=10),), backoff=2, on_timeout=False)
_RUNS_USER_CODE = ("notebook", "script", "wheel")
_DISABLED = Task("databricks", {"step": "disabled"})
_ALL_ENDED = Join("ALL_DONE", Formula("all"), Formula("any"), waits_for_all=True)
# A disabled parent neither succeeds nor fails. How many of them make each rule skip a task:
_SKIPPED_WHEN: dict[str, Callable[[list[bool]], bool]] = {
    "ALL_SUCCESS": any,
    "ALL_FAILED": any,
    "ALL_DONE": lambda _: False,
}


class JobTranslator:
    def __init__(self, key: str, job: Field, context: JobContext) -> None:
        self._job = job
        self._context = context
        name = context.name_prefix + job["name"].text(key)
        repository = job["git_source"]["git_url"].text() if job["git_source"] else None
        self._symbols = JobSymbols(context.settings, key, name, repository)
        self._triggers = TriggerTranslator(context, self._symbols)
        self._tasks: dict[str, Field] = {}
        self._parents: dict[str, list[str]] = {}
        self._disabled: set[str] = set()
        self._git = self._read_git_source()
        self._environments = Environments(job)
        self._ancestors = cache(lambda key: reachable(key, self._parents) - {key})

    def workflow(self) -> Workflow:
        job, context = self._job, self._context
        trigger = self._triggers.read(job)
        params, late_defaults = self._read_parameters()
        self._index_tasks()
        edges = tuple(edge for key in self._tasks for edge in self._edges_into(key))
        self._find_disabled()
        nodes = [self._top_level_node(key, task) for key, task in self._tasks.items()]
        if self._git and any(_reads_commit(node) for node in Scope(tuple(nodes)).all_nodes()):
            nodes.insert(0, self._git)
        tags = context.tags | job["tags"].texts()
        workflow = Workflow(
            name=self._symbols.id,
            root=Scope(tuple(nodes), edges),
            format=SPEC_FORMAT,
            params=params,
            late_defaults=late_defaults,
            trigger=trigger,
            result_rule="leaves",
            max_concurrent_runs=job["max_concurrent_runs"].integer(
                context.max_concurrent_runs, 0, 1000
            ),
            overlap="queue" if job["queue"]["enabled"].flag(True) else "skip",
            timeout=_timeout(job),
            warn_after=warn_after_of(job),
            notify=notify_of(job, context.settings, is_job=True),
            tags=tuple(f"{name}={value}" if value else name for name, value in tags.items()),
            description=job["description"].text().strip() or self._symbols.name,
            where=job.where,
        )
        return with_assets(workflow, job["tags"], is_armed=context.pause_status == "UNPAUSED")

    def _limited_items(self, key: str) -> list[Field]:
        if len(items := self._job[key].items()) > _MAX_ITEMS:
            raise TooLarge(f"A job can have at most {_MAX_ITEMS:,} {key}.", self._job[key].where)
        return items

    def _read_parameters(self) -> tuple[tuple[Parameter, ...], dict[str, Binding]]:
        params: dict[str, Parameter] = {}
        late_defaults: dict[str, Binding] = {}
        for given in self._limited_items("parameters"):
            name, default = given["name"].required(), given["default"]
            if name in params:
                given.error(f"Two parameters are named {name!r}. Keep one.")
            with default.reporting():
                value = References(self._symbols).compile(default.text())
                if not isinstance(value, Literal):
                    late_defaults[name] = value
                text = value.value if isinstance(value, Literal) else default.text()
                params[name] = Parameter(name, ParamType("str"), text)
            self._symbols.parameters.append(name)
        return tuple(params.values()), late_defaults

    def _read_git_source(self) -> Node | None:
        if not (source := self._job["git_source"]):
            return None
        source.ignore("git_provider")  # the URL says it
        forms = {"git_branch": "refs/heads/", "git_tag": "refs/tags/", "git_commit": ""}
        refs = [start + ref for key, start in forms.items() if (ref := source[key].text().strip())]
        with source["git_url"].reporting():
            require_plain_url(source["git_url"].required())
        if len(refs) != 1 and not any(source[key].has_failed for key in forms):
            source.error("Give exactly one of git_branch, git_tag and git_commit.")
        elif (id := source["git_commit"].text()) and not re.fullmatch(r"[0-9a-fA-F]{7,64}", id):
            source["git_commit"].error(f"{id!r:.80} is not the id of a commit.")
        config = {"step": "commit", "repository": self._symbols.repository, "ref": "".join(refs)}
        policy = Policy(Retries(2), timeout=timedelta(minutes=10))
        return Node(
            COMMIT, Task("databricks", config), policy=policy, shown_as=COMMIT, where=source.where
        )

    def _index_tasks(self) -> None:
        tasks, symbols = self._limited_items("tasks"), self._symbols
        for task in tasks:
            with task["task_key"].reporting():
                if key := task["task_key"].required():
                    if first := self._tasks.get(require_name("task", key)):
                        raise UsageError(f"The task at {first.where} is also named {key!r}.")
                    self._tasks[key] = task
            if self._tasks.get(key) is not task:
                task.ignore_all()
        for key, task in self._tasks.items():
            symbols.types[key] = _type_of(task)
            if symbols.types[key] == "for_each_task":
                inner = task["for_each_task"]["task"]
                if (inner_key := inner["task_key"].text(key)) not in self._tasks:
                    symbols.loops[inner_key] = key
                self._index_notebook(inner_key, inner)
            self._index_notebook(key, task)

    def _index_notebook(self, key: str, task: Field) -> None:
        if task.has("notebook_task"):
            self._symbols.notebooks[key] = task["notebook_task"].written("notebook_path") or ""

    def _edges_into(self, key: str) -> Iterator[Edge]:
        self._parents[key] = []
        for dependency in self._tasks[key]["depends_on"].items():
            parent, given = dependency["task_key"].required(), dependency["outcome"]
            outcome = given.text().strip().lower()
            if parent not in self._tasks:
                if parent:
                    dependency.error(f"No task is named {parent!r}. {suggest(parent, self._tasks)}")
                continue
            if outcome and self._symbols.types[parent] != "condition_task":
                given.error(f"{parent!r} is not a condition_task, so it has no outcome.")
            elif outcome not in ("", "true", "false"):
                given.error(f"outcome must be true or false, not {outcome!r:.60}.")
            self._parents[key].append(parent)
            yield Edge(parent, key, (outcome,) if outcome else None)

    def _find_disabled(self) -> None:
        try:
            order = list(TopologicalSorter(self._parents).static_order())
        except CycleError:  # the validator names it
            order = list(self._tasks)
        for key in order:
            parents = [parent in self._disabled for parent in self._parents[key]]
            is_skipped = parents and _SKIPPED_WHEN.get(_rule(self._tasks[key]), all)(parents)
            if self._tasks[key]["disabled"].flag() or is_skipped:
                self._disabled.add(key)

    def _top_level_node(self, key: str, task: Field) -> Node:
        if key in self._disabled:
            task.ignore_all()
            task.warn("These tasks are disabled, or follow one that is, and are skipped: {}.", key)
            return Node(key, _DISABLED, _ALL_ENDED, where=task.where)
        references = References(self._symbols, key, key, None, lambda n: n in self._ancestors(key))
        node = replace(self._node(task, self._symbols.types[key], references), run_if=_rule(task))
        if node.run_if == "ALL_DONE" and not self._disabled.isdisjoint(self._parents[key]):
            return replace(node, run_if=_ALL_ENDED)
        return node

    def _node(self, task: Field, type: str, references: References) -> Node:
        if task["description"]:
            task["description"].warn(
                "Only a job's description is shown, not those of: {}.", references.task
            )
        body = self._body(task, type, references)
        notify = notify_of(task, self._context.settings, is_job=False)
        policy = self._policy(task, body)
        return Node(references.node, body, policy=policy, where=task.where, notify=notify)

    def _body(self, task: Field, type: str, references: References) -> Body:
        environment = self._environments.of(task)
        if type == "for_each_task" and references.loop:
            task[type].error("A for_each_task cannot be inside another.")
        elif type == "for_each_task":
            return self._for_each(task[type], references)
        elif type:
            return TaskTranslator(task, self._context, references, environment).read(type)
        return PLACEHOLDER

    def _for_each(self, given: Field, outer: References) -> Body:
        items, concurrency = _items(given["inputs"], outer), given["concurrency"].integer(1, 1, 100)
        if not (task := given["task"]):
            task.required()
            return PLACEHOLDER
        loop, key = outer.node, task["task_key"].text() or outer.node
        references = References(self._symbols, key, f"{loop}[]", loop, outer.is_upstream)
        if _rule(task) != "ALL_SUCCESS" or task["depends_on"].items():  # exports spell these out
            task.error("run_if and depends_on belong on the outer task.")
        node = replace(self._node(task, _type_of(task), references), shown_as=loop)
        scope = Scope((node,), output=Output(node.id, ALL_VALUES))
        return Map((items,), scope, concurrency=concurrency)

    def _policy(self, task: Field, body: Body) -> Policy:
        count, timeout = task["max_retries"].integer(0, -1), _timeout(task)
        delay = timedelta(milliseconds=task["min_retry_interval_millis"].integer())
        on_timeout, warn_after = task["retry_on_timeout"].flag(), warn_after_of(task)
        retries = Retries(
            _UNLIMITED_RETRIES if count < 0 else count,
            (delay,),
            on_timeout=on_timeout,
            from_start=bool(delay),
        )
        if isinstance(body, Map):
            if count or timeout:
                task.error("Put max_retries and timeout_seconds on the task inside for_each_task.")
            return Policy(warn_after=warn_after)
        if self._triggers.retries_tasks and not count:
            retries = _CONTINUOUS_RETRIES
        if isinstance(body, ChildRun):
            if timeout and retries.count:
                message = "The timeout of a task that runs a job spans all its attempts, in: {}."
                task.warn(message, task["task_key"].text())
            return Policy(retries, give_up_after=timeout, warn_after=warn_after)
        is_isolated = isinstance(body, Task) and body.kind in _RUNS_USER_CODE
        return Policy(retries, timeout, isolated=is_isolated, warn_after=warn_after)


def _type_of(task: Field) -> str:
    types = [key for key in task.names if key.endswith("_task") and task.has(key)]
    if len(types) == 1:
        return types[0]
    task.ignore(*types)
    found = f"has {' and '.join(types)}" if types else "has none"
    task["task_key"].error(
        f"A task needs exactly one type, such as notebook_task, and this {found}."
    )
    return ""


def _rule(task: Field) -> str:
    return task["run_if"].choice(DATABRICKS_RULES, "ALL_SUCCESS")


def _timeout(holder: Field) -> timedelta | None:
    return timedelta(seconds=holder["timeout_seconds"].integer()) or None


def _reads_commit(node: Node) -> bool:
    return isinstance(node.body, Task) and "commit" in node.body.inputs


def _items(inputs: Field, references: References) -> Binding:
    with inputs.reporting():
        if text := inputs.required():
            return references.compile_list(text)
    return Literal([])
