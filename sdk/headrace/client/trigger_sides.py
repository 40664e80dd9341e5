"""Says what one side of a trigger has done with its events, for `why` and the console."""

from headrace_events.messages.replies import SideState


def describe_side(side: SideState) -> list[str]:
    facts = []
    if side.passed_over:
        facts.append(f"{_events(side.passed_over)} passed over by the filter")
    if side.failed:
        facts.append(f"{_events(side.failed)} failed")
    if side.open_batches and side.next_close:
        batches = f"{side.open_batches:,} open batch{'es' * (side.open_batches != 1)}"
        due = side.next_close.isoformat(timespec="seconds")
        facts.append(f"{_events(side.in_batches)} in {batches}, due from {due}")
    if side.unmatched_keys:
        keys = f"{side.unmatched_keys:,} key{'s' * (side.unmatched_keys != 1)}"
        facts.append(f"{_events(side.unmatched)} of {keys} waiting for the other side of &")
    return facts


def _events(count: int) -> str:
    return f"{count:,} event{'s' * (count != 1)}"
