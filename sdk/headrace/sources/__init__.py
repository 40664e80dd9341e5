"""The built-in trigger sources, each with its constructor and the code that reads it.

A new polled source is a module here, a line in execution/polling.py and an export from `headrace`.
"""
