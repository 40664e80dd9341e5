"""A task's retries, time limit, pool and priority."""

from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from airflow.sdk import Asset
from airflow.sdk.definitions.asset import AssetRef

from headrace.airflow.graphs import group_of
from headrace.airflow.refusals import Refused
from headrace.airflow.schedules import asset_name
from headrace_model.errors import DefinitionError
from headrace_model.names import require_name
from headrace_model.policy import Policy, Pool, Retries

POOLS_FILE = "pools.json"
_USUAL_ACTIVE_TASKS = 16
_LONGEST_DELAY = timedelta(hours=24)
# Airflow interrupts a task itself. One that goes on regardless is killed this much later.
_GRACE = timedelta(minutes=1)


class _Exported(msgspec.Struct):
    slots: int


class Policies:
    def __init__(self, dag: Any, root: Path) -> None:
        self._dag = dag
        self._root = root
        self._has_weights = any(task.priority_weight != 1 for task in dag.tasks)

    def of(self, task: Any) -> Policy:
        timeout = task.execution_timeout
        outlets = [each for each in task.outlets if isinstance(each, Asset | AssetRef)]
        return Policy(
            retries=_retries(task),
            timeout=duration(timeout) + _GRACE if timeout else None,
            outlets=tuple(dict.fromkeys(asset_name(each, task) for each in outlets)),
            queue=require_name("queue", task.queue),
            pool=self._pool(task),
            priority=self._priority(task) if self._has_weights else 0,
            depends_on_past=bool(task.depends_on_past),
        )

    def _pool(self, task: Any) -> Pool | None:
        """A task is in one pool, so of several limits one must imply the rest."""
        dag, own = self._dag, task.max_active_tis_per_dag
        pools = []
        if task.pool != "default_pool":
            if task.pool not in self._sizes:
                raise Refused(
                    task,
                    f"The size of its pool is not known. Put {POOLS_FILE} beside the DAGs, as "
                    f'`airflow pools export` writes it: {{"{task.pool}": {{"slots": 4}}}}',
                )
            if task.pool_slots != 1:
                raise Refused(task, "A task takes one slot of its pool: remove pool_slots.")
            if (slots := self._sizes[task.pool].slots) >= 0:  # -1 is Airflow's "no limit"
                pools.append(Pool(require_name("pool", task.pool), slots))
        if self._needs_own_pool:
            pools.append(Pool(f"{dag.dag_id}:max_active_tasks", dag.max_active_tasks))
        if own and all(own < pool.slots for pool in pools):
            pools.append(Pool(f"{dag.dag_id}:{task.task_id}", own))
        if len(pools) > 1:
            raise Refused(
                task,
                "It can be under only one of pool, max_active_tis_per_dag and the DAG's "
                "max_active_tasks. Keep the one that matters.",
            )
        return pools[0] if pools else None

    @cached_property
    def _needs_own_pool(self) -> bool:
        """Whether one run could otherwise go past a max_active_tasks that was chosen."""
        limit, tasks = self._dag.max_active_tasks, self._dag.tasks
        if limit == _USUAL_ACTIVE_TASKS:
            return False
        sizes = [self._sizes.get(name) for name in {task.pool for task in tasks}]
        slots = [size.slots for size in sizes if size and size.slots >= 0]
        if len(slots) == len(sizes) and sum(slots) <= limit:
            return False
        if any(task.is_mapped or group_of(task) for task in tasks):
            return True
        starts = sum(not task.upstream_task_ids or task.trigger_rule == "always" for task in tasks)
        forks = sum(max(len(task.downstream_task_ids) - 1, 0) for task in tasks)
        return bool(starts + forks > limit)

    @cached_property
    def _sizes(self) -> dict[str, _Exported]:
        if not (file := self._root / POOLS_FILE).is_file():
            return {}
        try:
            return msgspec.json.decode(file.read_text("utf-8-sig"), type=dict[str, _Exported])
        except (msgspec.DecodeError, UnicodeError) as error:
            message = f"It is not what `airflow pools export` writes: {error}."
            raise DefinitionError(message, f"{POOLS_FILE}:1") from None

    @staticmethod
    def _priority(task: Any) -> int:
        """Counted from the usual weight, 1, so that a long DAG does not outrank all else."""
        rule = getattr(task.weight_rule, "value", task.weight_rule)
        counts_others = rule in ("downstream", "upstream")
        others = task.get_flat_relatives(upstream=rule == "upstream") if counts_others else []
        return int(sum(each.priority_weight - 1 for each in (task, *others)))


def _retries(task: Any) -> Retries:
    if not task.retries:
        return Retries()
    delay, backoff = duration(task.retry_delay), task.retry_exponential_backoff
    backoff = 2 if backoff is True else backoff
    if not backoff or backoff == 1:
        return Retries(task.retries, (delay,))
    cap = min(duration(task.max_retry_delay or _LONGEST_DELAY), _LONGEST_DELAY)
    return Retries(task.retries, (max(delay, timedelta(seconds=1)),), backoff, cap, jitter=1)


def duration(given: Any) -> timedelta:
    """Of seconds, or of a subclass that JSON encoders refuse."""
    return timedelta(seconds=given if isinstance(given, int | float) else given.total_seconds())
