"""The embedded bus: one folder, shared safely by processes on one machine."""
