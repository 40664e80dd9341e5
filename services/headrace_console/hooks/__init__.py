"""Receives webhooks. Only `route.py` imports the web framework."""
