"""The runner's own process. It never imports user code."""
