"""Keeps what one task changes in its process from the next task that the process runs."""
