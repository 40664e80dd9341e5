"""Translates one job into the spec of a workflow."""
