"""Every stated limit. Input past one is refused by name."""

from headrace_model.errors import BadValue

KIB = 1024
MIB = 1024 * KIB

INLINE_BYTES = 48 * KIB
VALUE_BYTES = 16 * MIB
PARAMS_BYTES = 256 * KIB
EVENT_DATA_BYTES = 256 * KIB
WEBHOOK_BYTES = 512 * KIB
BUNDLE_BYTES = 64 * MIB
ATTEMPT_LOG_BYTES = 64 * MIB
MAP_ITEMS = 100_000
WORKFLOW_TASKS = 100_000
NAME_LENGTH = 250
KEY_LENGTH = 1000
BATCH_BYTES = 16 * MIB
BATCH_EVENTS = 1_000_000
TRAILING_PERIODS = 1000
EMITS_PER_ATTEMPT = 1000
REPORT_BYTES = 4 * MIB
REPORT_ROWS = 1000
REPORTS_PER_ATTEMPT = 20


def describe_size(size: int) -> str:
    if size >= 1024 * MIB:
        return f"{size / MIB / 1024:,.1f} GiB"
    return f"{size / MIB:,.4g} MiB" if size >= MIB else f"{size / KIB:,.4g} KiB"


def require_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise BadValue(
            f"{what} is {size:,} bytes as JSON, past the limit of {describe_size(limit)}. "
            "Write the data to storage and pass its path instead."
        )
