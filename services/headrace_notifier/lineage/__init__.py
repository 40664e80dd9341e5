"""Sends OpenLineage events. Only a notifier that has `openlineage_url` imports this."""
