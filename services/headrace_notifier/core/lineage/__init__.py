"""Which OpenLineage events the statuses lead to."""
