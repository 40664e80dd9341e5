"""Events that wait under a partition: joins and roll-ups. Start at join_runs.py."""
