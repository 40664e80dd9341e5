"""The dispatcher: it gives each ready task to a runner with a free slot."""
