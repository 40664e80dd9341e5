"""Reaching databases, file systems and web servers, for both tasks and triggers."""
