"""SQLite, asyncio, threads, files and Linux, as the services use them."""
