"""How many partitions each topic must have, and what to say of one that differs. No I/O."""

from collections.abc import Collection

from headrace_events import topics
from headrace_events.topics import Topic


def count_of(topic: Topic, partitions: int) -> int:
    """As it is created, in an installation with this many `partitions`."""
    return partitions if topic.is_partitioned else 1


def with_later_topics(layout: dict[str, int]) -> dict[str, int]:
    return {each.name: 1 for each in topics.ADDED_LATER} | layout


def mismatched(
    layout: dict[str, int], partitions: int, among: Collection[Topic] = topics.ALL
) -> list[Topic]:
    def fits(topic: Topic) -> bool:
        found, wanted = layout.get(topic.name, 0), count_of(topic, partitions)
        return found >= wanted if topic is topics.ASSET_UPDATES else found == wanted

    return [each for each in among if not fits(each)]


def describe_mismatch(topic: Topic, layout: dict[str, int], partitions: int, address: str) -> str:
    found, wanted = layout.get(topic.name, 0), count_of(topic, partitions)
    subject = f"The topic {topic.name} at {address}"
    if not found:
        return (
            f"{subject} is missing, and with it all that it held. Restore it, or have "
            "`headrace doctor --repair` make it again."
        )
    differs = f"{subject} has {found} partitions, where the installation was made with {wanted}."
    if found < wanted:
        return f"{differs} Add the others with kafka-topics.sh --alter, then run `headrace doctor`."
    return (
        f"{differs} Only asset-updates may grow, and Kafka cannot take partitions away. Delete the "
        "topic, which loses what it holds, and run `headrace doctor --repair`. Or use a new "
        "namespace."
    )
