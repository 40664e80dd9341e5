"""Runs workflows inside a test: the real planner and worker code, with no bus and no clock."""
