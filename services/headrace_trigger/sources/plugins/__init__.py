"""Sources that other packages add. Each is polled in a process of its own, which can be killed.

`watcher` asks, `__main__` is that process, and `batches` says how much one poll gives.
"""
