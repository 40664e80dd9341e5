"""Decide, then commit: the one loop that drives every stateful service's pure core."""
