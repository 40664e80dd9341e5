"""A task's retries, time limit, pools and priority."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from headrace.airflow.errors import Unsupported
from headrace.airflow.internals import group_of, is_asset
from headrace.airflow.times import plain_duration
from headrace.airflow.timetables import asset_name
from headrace_model.errors import DefinitionError
from headrace_model.names import require_name
from headrace_model.policy import Limit, Policy, Retries

POOLS_FILE = "pools.json"
_LONGEST_DELAY = timedelta(hours=24)
# Airflow interrupts a task itself. One that goes on regardless is killed this much later.
_GRACE = timedelta(minutes=1)


class _Pool(msgspec.Struct):
    slots: int
    include_deferred: bool = False


class PolicyBuilder:
    def __init__(self, dag: Any, root: Path) -> None:
        self._dag = dag
        self._root = root
        self._has_weights = any(task.priority_weight != 1 for task in dag.tasks)
        self._has_maps = any(task.is_mapped or group_of(task) for task in dag.tasks)

    def of(self, task: Any) -> Policy:
        timeout = task.execution_timeout
        outlets = filter(is_asset, task.outlets)
        return Policy(
            retries=_retries(task),
            timeout=plain_duration(timeout) + _GRACE if timeout else None,
            outlets=tuple(dict.fromkeys(asset_name(each, task) for each in outlets)),
            queue=require_name("queue", task.queue),
            limits=tuple(self._limits(task)),
            priority=self._priority(task) if self._has_weights else 0,
            depends_on_past=bool(task.depends_on_past),
        )

    def _limits(self, task: Any) -> Iterator[Limit]:
        """As in Airflow, a deferred task counts only for its own limit and a pool that says so."""
        dag = self._dag
        if (pool := self._pools.get(task.pool)) is None and task.pool != "default_pool":
            raise Unsupported(
                task,
                f"The size of its pool is not known. Put {POOLS_FILE} beside the DAGs, as "
                f'`airflow pools export` writes it: {{"{task.pool}": {{"slots": 4}}}}',
            )
        if pool and pool.slots >= 0:  # -1 is Airflow's "no limit"
            if task.pool_slots > pool.slots:
                needs = f"It takes {task.pool_slots} of the {pool.slots} slots of {task.pool!r}"
                raise Unsupported(task, f"{needs}. Lower pool_slots, or give the pool more.")
            name = require_name("pool", task.pool)
            yield Limit(name, pool.slots, task.pool_slots, counts_waiting=pool.include_deferred)
        if dag.max_active_tasks < 1:
            raise Unsupported(dag, "No task could start. Raise max_active_tasks to 1 or more.")
        if self._has_maps or len(dag.task_dict) > dag.max_active_tasks:
            yield Limit(f"{dag.dag_id}:max_active_tasks", dag.max_active_tasks, per_run=True)
        if own := task.max_active_tis_per_dag:
            yield Limit(f"{dag.dag_id}:{task.task_id}", own, counts_waiting=True)

    @cached_property
    def _pools(self) -> dict[str, _Pool]:
        if not (file := self._root / POOLS_FILE).is_file():
            return {}
        try:
            return msgspec.json.decode(file.read_text("utf-8-sig"), type=dict[str, _Pool])
        except (msgspec.DecodeError, UnicodeError) as error:
            message = f"It is not what `airflow pools export` writes: {error}."
            raise DefinitionError(message, f"{POOLS_FILE}:1") from None

    @staticmethod
    def _priority(task: Any) -> int:
        """Counted from the usual weight, 1, so that a long DAG does not outrank all else."""
        rule = weight_rule_of(task)
        counts_others = rule in ("downstream", "upstream")
        others = task.get_flat_relatives(upstream=rule == "upstream") if counts_others else []
        return int(sum(each.priority_weight - 1 for each in (task, *others)))


def weight_rule_of(task: Any) -> Any:
    return getattr(task.weight_rule, "value", task.weight_rule)


def _retries(task: Any) -> Retries:
    if not task.retries:
        return Retries()
    delay, backoff = plain_duration(task.retry_delay), task.retry_exponential_backoff
    backoff = 2 if backoff is True else backoff
    if not backoff or backoff == 1:
        return Retries(task.retries, (delay,))
    cap = min(plain_duration(task.max_retry_delay or _LONGEST_DELAY), _LONGEST_DELAY)
    return Retries(task.retries, (max(delay, timedelta(seconds=1)),), backoff, cap, jitter=1)
