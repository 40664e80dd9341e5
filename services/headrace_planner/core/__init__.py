"""The planner's decisions, with no I/O. Start reading at planner.py."""
