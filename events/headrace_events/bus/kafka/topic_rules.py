"""How a topic is to be set up, and which departures from that are unsafe. No I/O."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from headrace_events.topics import Retention
from headrace_model.limits import MIB

TOMBSTONE_SECONDS = 7 * 86400
LEAST_TOMBSTONE_SECONDS = 86400  # Kafka's default, which some providers do not let anyone change
USUAL_REPLICAS = 3

_DAY_MS = 24 * 3600_000
_UNCLEAN = "unclean.leader.election.enable"
_NO_EXPIRY = {"retention.ms": "-1", "retention.bytes": "-1"}
# Only closed segments are trimmed or compacted, so close them often enough.
_SHORT_SEGMENTS = {"segment.ms": str(3600_000), "segment.bytes": str(128 * MIB)}
_BY_RETENTION = {
    Retention.ALL: {"cleanup.policy": "delete", **_NO_EXPIRY},
    Retention.UNTIL_CONSUMED: {"cleanup.policy": "delete", **_NO_EXPIRY, **_SHORT_SEGMENTS},
    Retention.BRIEFLY: {
        "cleanup.policy": "delete",
        "retention.ms": str(3600_000),
        **_SHORT_SEGMENTS,
    },
    Retention.A_DAY: {"cleanup.policy": "delete", "retention.ms": str(_DAY_MS), **_SHORT_SEGMENTS},
    Retention.LATEST_PER_KEY: {
        "cleanup.policy": "compact",
        "delete.retention.ms": str(TOMBSTONE_SECONDS * 1000),
        **_NO_EXPIRY,
        **_SHORT_SEGMENTS,
    },
}


class TopicDescription(NamedTuple):
    """A topic as the cluster describes it."""

    name: str
    retention: Retention
    replicas: int
    settings: Mapping[str, str]
    inherited: Collection[str] = ()  # those of the settings that are the broker's defaults


class UnsafeSetting(NamedTuple):
    topic: str
    setting: str
    found: str
    wanted: str
    risk: str
    is_tolerated: bool = False


def settings_for(retention: Retention, replicas: int) -> dict[str, str]:
    return _BY_RETENTION[retention] | {
        "max.message.bytes": "1048588",
        # Two copies of whatever is acknowledged, unless one broker's absence would then stop work.
        "min.insync.replicas": "2" if replicas >= USUAL_REPLICAS else "1",
        _UNCLEAN: "false",
    }


async def allowed_settings(
    wanted: Mapping[str, str], accepts: Callable[[dict[str, str]], Awaitable[bool]]
) -> dict[str, str] | None:
    """As many of them as a provider accepts, or None if it refuses the topic anyway.

    It is asked about each, as providers word their refusals in their own ways. A policy may
    also require a setting, so the least is not tried first.
    """
    starts = [
        {name: value for name, value in wanted.items() if name not in _SHORT_SEGMENTS},
        {"cleanup.policy": wanted["cleanup.policy"]},
    ]
    starts += [{k: v for k, v in wanted.items() if k != left_out} for left_out in wanted]
    for allowed in starts:
        if await accepts(allowed):
            for name, value in wanted.items():
                if name not in allowed and await accepts(allowed | {name: value}):
                    allowed[name] = value
            return allowed
    return None


def shown_settings(described: Mapping[str, str | None]) -> dict[str, str]:
    """A provider may give a setting no value, or a word where Kafka has a number."""
    return {
        name: value
        for name, value in described.items()
        if value and (name in ("cleanup.policy", _UNCLEAN) or re.fullmatch(r"-?\d+", value))
    }


def tombstone_seconds(settings: Mapping[str, str]) -> float:
    """How long a deletion is sure to stay on a compacted topic."""
    seconds = int(settings.get("delete.retention.ms", LEAST_TOMBSTONE_SECONDS * 1000)) / 1000
    # Redpanda shows -1 where it never removes them.
    return TOMBSTONE_SECONDS if seconds < 0 else min(seconds, TOMBSTONE_SECONDS)


def unchecked_settings(topic: TopicDescription) -> list[str]:
    """Those that are hidden, though a usual default for them would lose records."""
    is_compacted = topic.retention is Retention.LATEST_PER_KEY
    vital = "cleanup.policy" if is_compacted else "retention.ms"
    return [] if vital in topic.settings or topic.retention.expires else [vital]


def unsafe_settings(topic: TopicDescription) -> list[UnsafeSetting]:
    wanted = settings_for(topic.retention, topic.replicas)
    found = wanted | dict(topic.settings)  # a service that imitates Kafka may not show them all
    # 0.1.0 left elections to the broker's default, and its topics must open.
    tolerated = {_UNCLEAN} & set(topic.inherited)
    return [
        UnsafeSetting(topic.name, name, found[name], wanted[name], risk, name in tolerated)
        for name, risk in _risks(topic.retention, topic.replicas, found)
    ]


def _risks(
    retention: Retention, replicas: int, found: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    policies = {policy.strip() for policy in found["cleanup.policy"].split(",")}
    if retention is Retention.LATEST_PER_KEY:
        if "compact" not in policies:
            yield "cleanup.policy", "old values would never be dropped"
        if tombstone_seconds(found) < LEAST_TOMBSTONE_SECONDS:
            yield "delete.retention.ms", "a service's cache could miss a deletion"
    elif policies != {"delete"}:
        yield "cleanup.policy", "events that share a key would be lost, or never trimmed"

    if retention is Retention.BRIEFLY:
        if 0 <= int(found["retention.ms"]) < 60_000:
            yield "retention.ms", "an answer could expire before it is read"
    elif retention is Retention.A_DAY:
        if 0 <= int(found["retention.ms"]) < _DAY_MS:
            yield "retention.ms", "a repeated request could be carried out again"
    elif retention is not Retention.LATEST_PER_KEY or "delete" in policies:
        for limit in _NO_EXPIRY:
            if int(found[limit]) >= 0:
                yield limit, "records would expire while they are needed"

    # A reply is small or refers to a blob, so only the producer's batch has to fit.
    if int(found["max.message.bytes"]) < (MIB // 4 if retention is Retention.BRIEFLY else MIB):
        yield "max.message.bytes", "large records would be refused"

    in_sync = int(found["min.insync.replicas"])
    if in_sync > replicas:
        yield "min.insync.replicas", f"it has only {replicas} to keep in sync"
    elif in_sync < 2 and replicas >= USUAL_REPLICAS:
        yield "min.insync.replicas", "an acknowledged record could be lost with one broker"
    if replicas > 1 and found[_UNCLEAN].lower() == "true":
        yield _UNCLEAN, "a replica that lacks acknowledged records could become the leader"


def explain(unsafe: Collection[UnsafeSetting], servers: str) -> str:
    """For each topic, what is wrong with it and the command that fixes it."""
    lines = []
    for topic in dict.fromkeys(each.topic for each in unsafe):
        own = [each for each in unsafe if each.topic == topic]
        lines += [f"{topic} has {each.setting}={each.found}: {each.risk}." for each in own]
        lines.append(
            f"  kafka-configs.sh --bootstrap-server {servers} --alter --topic {topic} "
            f"--add-config {','.join(f'{each.setting}={each.wanted}' for each in own)}"
        )
    return "\n".join(lines)


def replicas_to_try(asked: int | None, brokers_known: int, addresses: int) -> range:
    """Replication factors, best first.

    Metadata leaves out a broker that is down, but the controller counts it and gives it replicas.
    So we ask for three, and settle for fewer only if nothing shows that the cluster has three.
    """
    if asked:
        return range(asked, asked - 1, -1)
    least = USUAL_REPLICAS if addresses >= USUAL_REPLICAS else min(brokers_known, USUAL_REPLICAS)
    return range(USUAL_REPLICAS, max(least, 1) - 1, -1)
