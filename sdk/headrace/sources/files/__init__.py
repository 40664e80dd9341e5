"""FileArrival: watching a folder, on disk or at a URL, for complete files."""
