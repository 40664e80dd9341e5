"""Files at paths or URLs: copying one, and waiting for some."""
