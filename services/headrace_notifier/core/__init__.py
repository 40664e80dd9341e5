"""Decides who is notified of what, and when to try again. No I/O."""
