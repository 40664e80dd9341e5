"""Watching tables for changes to their data.

A reader (`delta`, `iceberg`, `sql`) says where a table stands, as one of the `marks`, and whether
its rows changed since an earlier one. `progress` decides when to report that, and `watcher`
drives both.
"""

from headrace_trigger.sources.tables.watcher import watch_table

__all__ = ["watch_table"]
