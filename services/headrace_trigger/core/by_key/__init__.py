"""Events that wait under a key: batches, debounce and keyed joins. Start at batching.py."""
