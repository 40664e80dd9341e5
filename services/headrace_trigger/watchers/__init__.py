"""Watchers of the outside world. They only report; the core decides what is new."""
