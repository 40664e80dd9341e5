"""The names of signals, for messages."""

import signal

_NAMES = {each.value: each.name for each in signal.Signals}  # most real-time ones have none


def signal_name(number: int) -> str:
    return _NAMES.get(number, f"signal {number}")
