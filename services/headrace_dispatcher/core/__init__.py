"""The dispatcher's decisions, with no I/O. Start reading at dispatcher.py."""
