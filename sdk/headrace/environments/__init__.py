"""A project's Python requirements: read, pinned at deploy, and built wherever its code is run."""
