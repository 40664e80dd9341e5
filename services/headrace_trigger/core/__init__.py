"""The trigger service's decisions, with no I/O. Start reading at triggers.py."""
