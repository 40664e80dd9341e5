"""Assembles services into a process, for `up`, `run` and `serve`."""
