"""From files to specs. User code is imported only in a subprocess or a worker."""
