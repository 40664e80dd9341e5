"""Who is notified of a workflow's events, and since when."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from headrace_events.clock import Jump
from headrace_events.processor.step import Step, Table
from headrace_model.spec import Notify


class Subscribers(Struct, frozen=True):
    """Each target is dated by the deploy that added it. It is not sent earlier events."""

    since: dict[str, dict[str, dict[str, datetime]]]  # by event, then node, then target
    earliest: datetime

    def targets(self, event: str, nodes: Iterable[str], time: datetime) -> list[str]:
        by_node = self.since.get(event, {})
        dated = (each for node in nodes for each in by_node.get(node, {}).items())
        return list(dict.fromkeys(target for target, since in dated if since <= time))


SUBSCRIBERS = Table("audience", Subscribers)


def redeploy(step: Step, workflow: str, notify: dict[str, Notify], time: datetime) -> None:
    time = min(time, step.now)  # the deploying machine's clock may be ahead
    before = step.get(SUBSCRIBERS, workflow)
    since: dict[str, dict[str, dict[str, datetime]]] = {}
    for node, events in notify.items():
        for event, targets in events.items():
            known = before.since.get(event, {}).get(node, {}) if before else {}
            since.setdefault(event, {})[node] = {each: known.get(each, time) for each in targets}
    if since:
        step.put(SUBSCRIBERS, workflow, Subscribers(since, before.earliest if before else time))
    elif before:
        step.delete(SUBSCRIBERS, workflow)


def on_clock_jump(step: Step, jump: Jump) -> None:
    """A target that was added after what is now the present must not miss the events to come."""
    for workflow, old in list(step.scan(SUBSCRIBERS)):
        since = {
            event: {
                node: {target: min(time, time + jump.by) for target, time in targets.items()}
                for node, targets in nodes.items()
            }
            for event, nodes in old.since.items()
        }
        earliest = min(old.earliest, old.earliest + jump.by)
        step.put(SUBSCRIBERS, workflow, Subscribers(since, earliest))
