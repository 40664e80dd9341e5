"""How a topic's lag is put into words."""

from headrace_events.messages.replies import TopicLag
from headrace_model.errors import listed

_HOT_KEYS_SHOWN = 5


def describe_lag(lag: TopicLag) -> str:
    text = f"{lag.records:,} unread {'record' if lag.records == 1 else 'records'} on {lag.source}"
    if lag.records and lag.held_because:
        return f"{text}, as {lag.held_because}"
    if keys := listed([f"{key!r:.80}" for key in lag.hot_keys], _HOT_KEYS_SHOWN):
        return f"{text}, as these keys have many runs queued: {keys}"
    return text
