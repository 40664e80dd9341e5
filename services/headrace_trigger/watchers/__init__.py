"""Runs the trigger sources. A watcher only reports: the core decides what is new."""
