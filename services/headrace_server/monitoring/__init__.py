"""Monitoring of a serving process: health, metrics, traces and errors."""
