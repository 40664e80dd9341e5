"""The planner: it owns runs, from admission to their end."""
