"""Reads YAML and JSON, and reports each mistake with its file and line."""
